"""Restoring a node from a backup that is some seconds old."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rig import Node

from .ledger import Ledger

# A restore would lose the whole agent that one of these puts on the node, or bring back what one has removed.
EXCLUDED = ("move", "spawn", "repeating_schedule", "user_heartbeat")


class Restores:
    """A restore runs alone among the excluded actions, and goes before those that come later."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._entry, self._change, self._running = (
            ledger,
            threading.Lock(),
            threading.Condition(),
            0,
        )

    @contextmanager
    def held_off(self, kind: str) -> Iterator[None]:
        count = int(kind in EXCLUDED)
        if count:
            with self._entry, self._change:
                self._running += count
        try:
            yield
        finally:
            with self._change:
                self._running -= count
                self._change.notify_all()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._entry:
            with self._change:
                self._change.wait_for(lambda: not self._running)
            yield

    def restore(self, node: Node, seconds: float) -> None:
        """What the node does in these seconds is lost."""
        backup, old, since = node.home.with_name("backup"), node.home.with_name("old"), time.time()
        node.run("backup", str(backup))
        time.sleep(seconds)
        node.kill()
        self._ledger.note("restored", node=node.name, since=since)
        node.home.rename(old)
        node.run("restore", str(backup))
        # The logs of the whole run are its evidence.
        for log in ("serve.log", "logs"):
            if (old / log).exists():
                (old / log).replace(node.home / log)
        node.serve()
        shutil.rmtree(old, ignore_errors=True)
