"""Values that need their library's threads to be saved. A fork has none, so the kernel reduces them first."""

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ..channel import start_thread
from . import watchdog
from .pickling import PROTOCOL

_KNOWN = {"polars": ("DataFrame", "Series", "LazyFrame", "Expr")}

# By the value's id: the value, which keeps that id taken, and what its `__reduce_ex__` gave.
Reductions = dict[int, tuple[object, Any]]


class ThreadedTypes:
    def __init__(self) -> None:
        self._learned: set[type] = set()
        # Types that hung even in the kernel, and are not tried again.
        self._hanging: set[type] = set()

    def learn(self, type_ids: Iterable[int]) -> bool:
        """Records the types on which a saver hung. Returns whether any is new, and so worth a retry."""
        wanted = set(type_ids)
        kinds = {kind for kind in _all_types() if id(kind) in wanted} if wanted else set()
        new = kinds - self._learned - self._hanging
        self._learned |= new
        return bool(new)

    def reduce_instances(self, values: Iterable[object], report: Callable[[], None]) -> Reductions:
        """Calls `report` now and then."""
        known = (getattr(sys.modules.get(module), name, None) for module in _KNOWN for name in _KNOWN[module])
        bases = {*filter(None, known), *self._learned}
        kinds = {kind for base in bases for kind in _all_types(base)} - self._hanging
        if not kinds:
            return {}
        # An instance refers to its class, so this finds those inside other values too.
        waiting = [value for value in (*values, *gc.get_referrers(*kinds)) if type(value) in kinds]
        reductions: Reductions = {}
        while waiting:
            if stuck := _reduce_on_a_thread(waiting, reductions, report):
                self._hanging.add(stuck)
                waiting = [value for value in waiting if type(value) is not stuck]
        return reductions


def _reduce_on_a_thread(
    waiting: list[Any], reductions: Reductions, report: Callable[[], None]
) -> type | None:
    """Empties `waiting`. If a value hangs, abandons the thread and returns that value's type."""
    done, abandoned = threading.Event(), threading.Event()

    def work() -> None:
        while waiting and not abandoned.is_set():
            value = waiting[-1]
            # The fork meets the same error, and reports it under the value's name.
            with suppress(BaseException):
                if id(value) not in reductions:
                    reductions[id(value)] = (value, value.__reduce_ex__(PROTOCOL))
            waiting.pop()
        done.set()

    start_thread(work)
    left, since = len(waiting), time.monotonic()
    while not done.wait(0.05):
        report()
        if len(waiting) != left:
            left, since = len(waiting), time.monotonic()
        elif time.monotonic() > since + watchdog.configured_stall():
            abandoned.set()
            return next(map(type, waiting[-1:]), None)
    return None


def _all_types(base: type = object) -> set[type]:
    found, waiting = {base}, [base]
    while waiting:
        new: set[type] = set(type.__subclasses__(waiting.pop())) - found
        found |= new
        waiting += new
    return found
