"""The kernel's event loop, which runs the cells that await, and their tasks between cells.

asyncio is a third of what a kernel would import, in time and in memory. So the loop is made when something
first imports it, and the rest of the driver imports it only where a loop is running.
"""

import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .import_hook import after_import

if TYPE_CHECKING:
    import asyncio


class EventLoop:
    """Built in the template. Only `wake` may be called outside the main thread."""

    def __init__(self) -> None:
        self.current: asyncio.AbstractEventLoop | None = None
        self._is_in_kernel = False
        self._is_done: Callable[[], bool] = lambda: False
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        after_import("asyncio", self._adapt)

    def warm_up(self) -> None:
        if asyncio := sys.modules.get("asyncio"):
            with closing(asyncio.new_event_loop()) as loop:
                loop.run_until_complete(asyncio.sleep(0))

    def enter_kernel(self) -> None:
        self._is_in_kernel = True
        self.restore()

    def restore(self) -> None:
        """A cell may have closed the loop, and `asyncio.run` leaves the thread without one."""
        if "asyncio" in sys.modules:
            self.get()

    def get(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        if not self.current or self.current.is_closed():
            self.current = asyncio.new_event_loop()
            self.current.set_exception_handler(_report_unless_interrupted)
            # This may be a signal handler that has broken into the wait without a loop.
            self._wake_ups.put(None)
        asyncio.set_event_loop(self.current)
        return self.current

    def run_until(self, is_done: Callable[[], bool]) -> None:
        """`is_done` is asked again after each `wake`."""
        self._is_done, pid = is_done, os.getpid()
        # A task may fork, and the child must not go on as the kernel.
        while not is_done() and os.getpid() == pid:
            # A background task or a signal handler may raise one of these. Only it should end.
            with suppress(KeyboardInterrupt, SystemExit):
                if self.current:
                    self.current.run_forever()
                else:
                    self._wake_ups.get()
        self._is_done = lambda: False

    def wake(self) -> None:
        if not self.current:
            self._wake_ups.put(None)
        # The main thread may have made the loop just now. A closed one is replaced before the next wait.
        if loop := self.current:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(lambda: self._is_done() and loop.stop())

    def _adapt(self, module: ModuleType) -> None:
        """As in a notebook, `asyncio.create_task` works in a cell that has no `await`."""
        standard = module.create_task

        @functools.wraps(standard)
        def create_task(coro: Coroutine[Any, Any, Any], **options: Any) -> Any:
            if module._get_running_loop() is None and _is_main_thread():
                return self.get().create_task(coro, **options)
            return standard(coro, **options)

        # A snapshot stores it by this name.
        create_task.__module__ = "asyncio"
        vars(module)["create_task"] = create_task
        if self._is_in_kernel and _is_main_thread():
            self.get()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _report_unless_interrupted(loop: "asyncio.AbstractEventLoop", details: dict[str, Any]) -> None:
    """A task that an interrupt has ended would be reported in whichever later cell collects it."""
    if not isinstance(details.get("exception"), KeyboardInterrupt):
        loop.default_exception_handler(details)
