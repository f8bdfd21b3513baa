"""Runs code that may crash or hang, such as a value's own `__reduce__` or `__setstate__`."""

import gc
import json
import mmap
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from .. import system

STALL_VARIABLE = "TROUPE_SNAPSHOT_STALL_SECONDS"
STALL_SECONDS = 10.0

_stall_seconds = 0.0


@dataclass
class Crash:
    """`place` is the last one that the work had named."""

    place: int | None
    cause: str


def progress() -> None:
    if _stall_seconds:
        signal.setitimer(signal.ITIMER_REAL, _stall_seconds)


def pause() -> None:
    """Until the next `progress`, for a step that only the disk can slow."""
    if _stall_seconds:
        signal.setitimer(signal.ITIMER_REAL, 0)


class _ImportWatcher:
    """Each import counts as progress, so that a large library may take its time."""

    @staticmethod
    def find_spec(*_: object) -> None:
        progress()


@contextmanager
def deadly_stalls() -> Iterator[None]:
    """The process dies if the block goes too long without `progress`. Not even a C call can prevent that."""
    global _stall_seconds
    _stall_seconds = _configured_stall()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    watcher = _ImportWatcher()
    sys.meta_path.insert(0, watcher)
    progress()
    try:
        yield
    finally:
        _stall_seconds = 0.0
        signal.setitimer(signal.ITIMER_REAL, 0)
        with suppress(ValueError):
            sys.meta_path.remove(watcher)


def in_throwaway_process(work: Callable[[Callable[[int], None]], Any]) -> Any:
    """What `work` returns, by way of JSON, or a `Crash`. It is given a function to say where it is."""
    with mmap.mmap(-1, 8) as shared:

        def mark(place: int) -> None:
            shared[:] = (place + 1).to_bytes(8, "big")

        read_end, write_end = os.pipe()
        with open(read_end, "rb") as answers, open(write_end, "wb") as answer:
            pid = os.fork()
            if not pid:
                try:
                    # A finalizer would act on files and connections that are still the kernel's.
                    gc.disable()
                    answer.write(json.dumps(_outcome(lambda: work(mark))).encode())
                    answer.close()
                finally:
                    os._exit(0)
            answer.close()
            text = answers.read()
        _, status = os.waitpid(pid, 0)
        place = int.from_bytes(shared[:], "big") - 1
    try:
        outcome = json.loads(text)
    except ValueError:
        outcome = {"cause": _describe_death(status)}
    return outcome["value"] if "value" in outcome else Crash(place if place >= 0 else None, outcome["cause"])


def _outcome(work: Callable[[], Any]) -> dict[str, Any]:
    try:
        with deadly_stalls():
            return {"value": work()}
    except BaseException as error:
        return {"cause": describe(error)}


def _describe_death(status: int) -> str:
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGALRM:
        return f"it hung for {_configured_stall():g} s"
    return f"the process {system.describe_exit(status)}"


def describe(error: BaseException) -> str:
    with suppress(Exception):
        return f"{type(error).__name__}: {error}"[:300]
    return type(error).__name__


def _configured_stall() -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(os.environ.get(STALL_VARIABLE, ""))) < 1e6:
            return seconds
    return STALL_SECONDS
