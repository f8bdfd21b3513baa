"""What goes wrong. Each fault heals itself before its thread ends."""

import signal
import threading
import time
from contextlib import nullcontext, suppress

from rig import Node

from . import client, processes
from .client import Refused
from .model import Model
from .plan import NODE_FAULTS, Action
from .restores import Restores
from .work import Work

# How long a fault waits for the cell that it means to hit. That of a node has a time to keep.
AIM, NODE_AIM = 20, 2


class Faults:
    def __init__(self, work: Work, model: Model) -> None:
        self._work, self._model, self._ledger = work, model, work.ledger
        self.restores = Restores(work.ledger)
        self._turns = {name: threading.Lock() for name in work.nodes}

    def do(self, action: Action) -> None:
        if action.kind.startswith("model_"):
            self._model.fail(action.kind.removeprefix("model_"), action.seconds)
        elif action.kind in NODE_FAULTS:
            with self.restores.turn() if action.kind == "restore_node" else nullcontext():
                self._busy_kernel(action, NODE_AIM)
                with self._turns[action.node]:
                    self._ledger.note("fault", kind=action.kind, node=action.node, seconds=action.seconds)
                    self._hit_node(self._work.nodes[action.node], action)
                    self._ledger.note("healed", node=action.node)
        elif self._hit_agent(action):
            self._ledger.note("fault", kind=action.kind, agent=action.agent)

    def _hit_node(self, node: Node, action: Action) -> None:
        process = node.process
        if process is None or process.poll() is not None:
            raise RuntimeError(f"node {node.name} has ended by itself")
        match action.kind:
            case "freeze_node":
                processes.strike(processes.node_of(process.pid), action.seconds)
            case "kill_node":
                processes.strike(processes.node_of(process.pid))
            case "restart_node":
                with suppress(OSError, Refused):
                    client.once(node, type="restart")
            case "restore_node":
                self.restores.restore(node, action.seconds / 2)
            case _:
                process.send_signal(signal.SIGKILL if action.kind == "kill_keeper" else signal.SIGTERM)
                process.wait(client.PATIENCE)
                time.sleep(action.seconds)
                node.serve()

    def _hit_agent(self, action: Action) -> bool:
        kernel = self._busy_kernel(action, AIM)
        if action.kind == "crash_worker":
            with suppress(OSError, Refused):
                return bool(client.once(self._work.nodes[action.via], type="kill_worker", agent=action.agent))
            return False
        if kernel is None:
            return False
        if action.kind == "kill_template":
            return processes.strike(int(processes.status(kernel).get("PPid", 0)))
        return processes.strike(kernel, action.seconds if action.kind == "freeze_kernel" else None)

    def _busy_kernel(self, action: Action, patience: float) -> int | None:
        """Sets the agent to a slow cell, and returns its kernel once that runs."""
        self._work.send(action, action.token, [{"do": "nap", "seconds": 1.5, "mark": action.token}])
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            with suppress(OSError, ValueError):
                return int(self._ledger.mark(action.token).read_text())
            time.sleep(0.1)
        return None
