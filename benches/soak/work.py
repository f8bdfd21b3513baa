"""What the users do. Each action has a thread of its own, and notes what it was promised."""

import time
from contextlib import suppress

from rig import Node

from . import client, letters
from .client import Refused
from .ledger import Json, Ledger
from .plan import Action

INTERVAL = 2
UTC = {"name": "UTC", "offset": 0, "changes": []}


class Work:
    def __init__(self, nodes: dict[str, Node], ledger: Ledger) -> None:
        self.nodes, self.ledger = nodes, ledger
        # Of the agents that were deleted, as they were just before.
        self.transcripts: dict[str, list[Json]] = {}

    def do(self, action: Action) -> None:
        node = self.nodes[action.via]
        match action.kind:
            case "user_mail":
                for number in range(3):
                    self.send(action, f"{action.token}.{number}", [])
            case "spawn":
                self.send(action, action.token, action.orders)
                self._see_off(node, action)
            case "compact" if not action.orders:
                client.command(node, type="command", agent=action.agent, line="/compact")
            case "exec":
                # It is never safe to repeat, and any fault may cut it short.
                with suppress(OSError, Refused):
                    code = letters.code(action.token, action.orders)
                    client.once(node, type="exec", agent=action.agent, code=code)
            case "move":
                self._move(node, action)
            case "schedule":
                self._schedule(node, action, f"in {round(action.seconds)}s")
                self.ledger.note("timer", token=action.token, kind="schedule", least=1, most=1)
            case "repeating_schedule":
                timer = self._schedule(node, action, f"every {INTERVAL}s")
                time.sleep(action.seconds)
                runs = client.command(node, type="cancel_schedule", id=timer)["timers"][0]["run_count"]
                # Cancelling withdraws a tick that still waits.
                self.ledger.note("timer", token=action.token, kind=action.kind, least=runs - 1, most=runs)
            case "user_heartbeat":
                self._heartbeat(node, action)
            case _:
                self.send(action, action.token, action.orders)

    def send(self, action: Action, token: str, orders: list[Json]) -> None:
        self.ledger.note("offered", token=token, mode=action.mode, by=f"user at {action.via}")
        receipts = client.command(
            self.nodes[action.via],
            type="send",
            agent=action.agent,
            text=letters.write(token, orders),
            mode=action.mode,
            all=action.kind == "user_broadcast",
        )["receipts"]
        taken = [receipt["receiver"] for receipt in receipts if receipt["deliveryStatus"] != "failed"]
        self.ledger.note("acknowledged", token=token, to=taken)

    def _see_off(self, node: Node, action: Action) -> None:
        """Deletes a short-lived child once it has answered. One that is slow to be born stays."""
        name = action.orders[0]["name"]
        time.sleep(action.seconds + 2)
        try:
            client.ask(node, type="wait", agent=name)
        except Refused as refusal:
            if refusal.kind == "not_found":
                return
            raise
        self.transcripts[name] = client.transcript(node, name)
        self.ledger.note("deleted", agent=name)
        try:
            client.command(node, type="control", agent=name, control={"action": "delete"})
        except Refused as refusal:
            # An earlier attempt did it, and its reply was lost.
            if refusal.kind != "not_found":
                raise

    def _move(self, node: Node, action: Action) -> None:
        try:
            before = client.ask(node, type="find", agent=action.agent)[-1]["agent"]["node"]
            to = action.node if action.node != before else min(self.nodes.keys() - {before})
            client.ask(node, type="move", agent=action.agent, to=to)
        except Refused as refusal:
            self.ledger.note("stayed", agent=action.agent, why=str(refusal))
        else:
            self.ledger.note("moved", agent=action.agent, to=to)

    def _schedule(self, node: Node, action: Action, when: str) -> str:
        prompt = letters.write(action.token, action.orders)
        schedule = {"when": when, "prompt": prompt, "mode": action.mode, "zone": UTC}
        added = client.command(node, type="add_schedule", agent=action.agent, schedule=schedule)
        return str(added["timers"][0]["id"])

    def _heartbeat(self, node: Node, action: Action) -> None:
        began, flag = time.monotonic(), "--follow-up " * (action.mode == "follow_up")
        line = f"/heartbeat every {INTERVAL}s {flag}{letters.write(action.token)}"
        client.command(node, type="command", agent=action.agent, line=line)
        time.sleep(action.seconds)
        try:
            client.command(node, type="command", agent=action.agent, line="/heartbeat clear")
        except Refused as refusal:
            # An agent has one, so another action may have replaced and cleared it.
            if "no heartbeat" not in str(refusal):
                raise
        most = int((time.monotonic() - began) / INTERVAL)
        self.ledger.note("timer", token=action.token, kind=action.kind, least=0, most=most)
