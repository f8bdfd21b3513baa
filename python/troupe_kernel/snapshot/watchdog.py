"""Runs code that may crash or hang, such as a value's own `__reduce__` or `__setstate__`."""

import gc
import json
import mmap
import os
import signal
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from .. import system

STALL_VARIABLE = "TROUPE_SNAPSHOT_STALL_SECONDS"
STALL_SECONDS = 10.0
# A stall with more than this share of idle time is a wait, and not an endless loop.
_IDLE_SHARE = 0.95

# What a throwaway process leaves for its parent: a place, and the id of a type.
_NUMBER = struct.Struct("=q")

_stall_seconds = 0.0
_shared: mmap.mmap | None = None


@dataclass
class Crash:
    """How a throwaway process died. `place` is the last position that it reported."""

    place: int | None
    cause: str
    # The id of the last type that it reported, if it hung while idle and not while computing.
    waited_on: int | None


def progress() -> None:
    if _stall_seconds:
        signal.setitimer(signal.ITIMER_REAL, _stall_seconds)


def note_type(kind: type) -> None:
    if _shared:
        _NUMBER.pack_into(_shared, _NUMBER.size, id(kind))


def pause() -> None:
    """Stops the stall timer until the next `progress`, for a step that only waits on the disk."""
    if _stall_seconds:
        signal.setitimer(signal.ITIMER_REAL, 0)


class _ImportWatcher:
    """Each import counts as progress, so that a large library may take its time."""

    @staticmethod
    def find_spec(*_: object) -> None:
        progress()


@contextmanager
def die_on_stall() -> Iterator[None]:
    """The process dies if the block goes too long without `progress`. Not even a C call can prevent that."""
    global _stall_seconds
    _stall_seconds = configured_stall()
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
    """Returns `work`'s result, through JSON, or a `Crash`. `work` gets a function to report its place."""
    global _shared
    began = time.monotonic()
    with mmap.mmap(-1, 2 * _NUMBER.size) as shared:

        def mark(place: int) -> None:
            _NUMBER.pack_into(shared, 0, place + 1)

        read_end, write_end = os.pipe()
        with open(read_end, "rb") as answers, open(write_end, "wb") as answer:
            pid = os.fork()
            if not pid:
                try:
                    # A finalizer would act on files and connections that are still the kernel's.
                    gc.disable()
                    _shared = shared
                    answer.write(json.dumps(_outcome(lambda: work(mark))).encode())
                    answer.close()
                finally:
                    os._exit(0)
            answer.close()
            text = answers.read()
        _, status, usage = os.wait4(pid, 0)
        (after_place,), (type_id,) = _NUMBER.iter_unpack(shared[:])
    has_stalled = os.waitstatus_to_exitcode(status) == -signal.SIGALRM
    try:
        outcome = json.loads(text)
    except ValueError:
        hung = f"it hung for {configured_stall():g} s"
        outcome = {"cause": hung if has_stalled else f"the process {system.describe_exit(status)}"}
    if "value" in outcome:
        return outcome["value"]
    idle = time.monotonic() - began - usage.ru_utime - usage.ru_stime
    was_waiting = has_stalled and idle > configured_stall() * _IDLE_SHARE
    return Crash(after_place - 1 if after_place else None, outcome["cause"], type_id if was_waiting else None)


def _outcome(work: Callable[[], Any]) -> dict[str, Any]:
    try:
        with die_on_stall():
            return {"value": work()}
    except BaseException as error:
        return {"cause": describe(error)}


def describe(error: BaseException) -> str:
    with suppress(Exception):
        return f"{type(error).__name__}: {error}"[:300]
    return type(error).__name__


def configured_stall() -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(os.environ.get(STALL_VARIABLE, ""))) < 1e6:
            return seconds
    return STALL_SECONDS
