"""Three nodes, and a plan played on them."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from rig import Node, Rig, until

from . import client, leaks, letters, plan, processes
from .faults import Faults
from .ledger import Ledger
from .model import REQUEST_TIMEOUT, Model
from .plan import Action, Plan
from .verdict import Evidence, is_settled
from .work import Work

# Short times, so that minutes hold many sleeps, compactions and takeovers. `[harness]` stays last.
CONFIG = f"""context_window = 8000
[runtime]
max_rlm_depth = 2
[repl]
idle_seconds = 3
[cluster]
failover_after_seconds = {plan.LEASE}
[harness.llm]
request_timeout = {REQUEST_TIMEOUT}
[harness.retry]
initial_delay_ms = 200
[harness.circuit_breaker]
reset_timeout_seconds = 2
[harness]
"""
# A slow machine takes longer over the plan, rather than falling ever further behind.
ACTIONS_AT_ONCE = 300


def eventually(look: Callable[[], Iterable[str]]) -> list[str]:
    """The complaints that outlast the client's patience."""
    deadline = time.monotonic() + client.PATIENCE
    while (complaints := list(look())) and time.monotonic() < deadline:
        time.sleep(1)
    return complaints


class Stage:
    def __init__(self, rig: Rig, model: Model, ledger: Ledger) -> None:
        self.ledger, self._binary = ledger, rig.binary
        self.nodes = {name: self._prepare(rig.node(name, CONFIG)) for name in plan.NODES}
        self.samples: list[leaks.Sample] = []
        self._work = Work(self.nodes, ledger)
        self._faults = Faults(self._work, model)

    def _prepare(self, node: Node) -> Node:
        temporary = node.home.parent / "tmp"
        temporary.mkdir()
        (node.work / "notes.txt").write_text("Something for the workspaces to hold.\n")
        node.environment |= {
            "SOAK_FOLDER": str(self.ledger.folder),
            "PYTHONPATH": str(Path(__file__).resolve().parent.parent),
            "TMPDIR": str(temporary),
        }
        return node

    def pids(self) -> dict[str, int]:
        return {
            name: processes.node_of(node.process.pid) for name, node in self.nodes.items() if node.process
        }

    def populate(self, script: Plan) -> None:
        first, *others = self.nodes.values()
        first.serve("--listen", "127.0.0.1:0")
        for node in others:
            node.serve("--listen", "127.0.0.1:0", "--join", first.run("node", "invite"))
        for node in self.nodes.values():
            self._await_voters(node)
        earlier = None
        for root in (member for member in script.cast if member.parent is None):
            node, prompt = self.nodes[root.node], letters.write(root.name, script.births(root.name))
            self.ledger.note("offered", token=root.name, mode="task", by="spawn")
            new = {"name": root.name, "prompt": prompt, "cwd": str(node.work), "replicated": root.replicated}
            client.command(node, type="start", root=new)
            self.ledger.note("acknowledged", token=root.name, to=[root.name])
            # Two families at a time, so that the start is neither slow nor a stampede.
            if earlier:
                client.ask(self.nodes[earlier.node], type="wait", agent=earlier.name)
            earlier = root

    def _await_voters(self, node: Node) -> None:
        def are_seated() -> bool:
            rows = client.ask(node, type="nodes")[-1]["nodes"]
            return sum(row["voter"] and row["status"] == "up" for row in rows) == len(self.nodes)

        until("the voters are seated", are_seated)

    def play(self, script: Plan) -> None:
        """Returns when every action is over, and so every fault healed."""
        room, began, sampled = threading.Semaphore(ACTIONS_AT_ONCE), time.monotonic(), 0.0
        for action in script.actions:
            time.sleep(max(0, began + action.at - time.monotonic()))
            room.acquire()
            threading.Thread(target=self._do, args=(action, room), daemon=True).start()
            if action.at >= sampled + 1:
                sampled = action.at
                self.samples.append(leaks.Sample.of(self.pids()[script.elder]))
                processes.reap_orphans(self._binary)
        for _ in range(ACTIONS_AT_ONCE):
            room.acquire()

    def _do(self, action: Action, room: threading.Semaphore) -> None:
        try:
            with self._faults.restores.held_off(action.kind):
                (self._work if action.kind in plan.WORK else self._faults).do(action)
        except Exception as error:
            what = f"{action.kind} {action.token} of {action.agent} through {action.via}"
            self.ledger.note("broke", what=what, why=repr(error))
        finally:
            room.release()

    def unrest(self) -> Iterable[str]:
        """What is still under way. A family cannot know of a user's mail that waits on another node."""
        evidence = Evidence(self.ledger.read(), {}, {})
        heard = {token for line in evidence.noted("request") for token in line["heard"]}
        yield from (f"{token} has yet to be heard" for _, token in evidence.owed() if token not in heard)
        for node in self.nodes.values():
            timers = client.ask(node, type="schedules", all=True)[-1]["timers"]
            yield from (f"timer {timer['id']} goes on" for timer in timers if timer["status"] == "active")
            for row in client.agents(node):
                if not is_settled(row) or row["kernel"] == "live":
                    yield f"{row['name']} is {row['status']} for {node.name}, its kernel {row['kernel']}"

    def evidence(self) -> Evidence:
        listings = {name: client.agents(node) for name, node in self.nodes.items()}
        transcripts = dict(self._work.transcripts)
        for name, rows in listings.items():
            for row in (row for row in rows if row["node"] == name):
                transcripts[row["name"]] = client.transcript(self.nodes[name], row["id"])
        return Evidence(self.ledger.read(), transcripts, listings)

    def call_janitors(self) -> None:
        """They come hourly, or when their settings change."""
        for node in self.nodes.values():
            with (node.home / "config.toml").open("a") as config:
                config.write("snapshot_ttl_seconds = 4\n")
            client.agents(node)

    def strays(self) -> Iterable[str]:
        processes.reap_orphans(self._binary)
        return leaks.stray_processes(list(self.pids().values()))

    def close(self) -> list[str]:
        """Kills the nodes, and returns what outlives them."""
        for node in self.nodes.values():
            node.kill()
        strays = eventually(self.strays)
        for pid in processes.descendants(os.getpid()):
            processes.strike(pid)
        return strays
