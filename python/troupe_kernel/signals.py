"""Interrupts and timed saves. Both arrive as signals, and wait until it is safe to break in."""

import inspect
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING

from . import system
from .channel import start_thread

if TYPE_CHECKING:
    import asyncio

CELL_FILE_PREFIX = "<cell "
DRIVER_FOLDER = os.path.dirname(__file__) + os.sep

# Asks the main thread to do a pending save or interrupt. SIGURG is ignored by default and rarely used.
WAKE_SIGNAL = signal.SIGURG

_RETRY_SECONDS = 0.005
# How long the processes of an interrupted cell get to clean up.
_GRACE_SECONDS = 0.5
_UNINTERRUPTIBLE = tuple(
    DRIVER_FOLDER + name for name in ("channel.py", "import_hook.py", "signals.py", "snapshot" + os.sep)
)
_EXECUTOR_FILE = os.path.join("concurrent", "futures", "thread.py")


@dataclass
class Cell:
    number: int
    code: str
    # The variables are first kept under this name, for an undo.
    checkpoint: int | None = None
    task: "asyncio.Task[BaseException | None] | None" = None
    interrupted: bool = False
    interrupt_owed: bool = False


class Signals:
    def __init__(self, save: Callable[[], None], is_asked: Callable[[], bool]) -> None:
        self.cell: Cell | None = None
        self._save = save
        self._is_asked = is_asked
        self._save_owed = False
        self._forking = False
        self._main_thread = threading.get_ident()
        os.register_at_fork(before=self._before_fork, after_in_parent=self._after_fork, after_in_child=_reset)
        self._install()

    def begin(self, cell: Cell) -> None:
        # The last cell may have replaced the handlers. This also consumes any late SIGINT for that cell.
        self._install()
        system.tag(os.getpid(), cell.number)
        self.cell = cell

    def end(self, cell: Cell) -> None:
        self.cell = None
        # Processes that background tasks start between cells belong to no cell.
        system.tag(os.getpid())
        if cell.interrupted:
            system.end_all(lambda: system.started_by_cell(cell.number), _GRACE_SECONDS)

    def signal_processes(self, number: int) -> None:
        """Signals what the running cell has started. From any thread, since the cell may be waiting in C."""
        if cell := self.cell:
            cell.interrupted = True
            system.signal_all(system.started_by_cell(cell.number), number)

    def _install(self) -> None:
        signal.signal(signal.SIGINT, self._on_interrupt)
        signal.signal(WAKE_SIGNAL, self._handle_pending)

    def request_save(self) -> None:
        """From any thread."""
        self._save_owed = True
        signal.pthread_kill(self._main_thread, WAKE_SIGNAL)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self.cell:
            self.cell.interrupted = self.cell.interrupt_owed = True
            self._handle_pending(number, frame)
        elif self._is_asked() and not _is_uninterruptible(frame) and any(map(_is_user_code, _stack(frame))):
            # A background task is blocking the loop, so the cell cannot start.
            raise KeyboardInterrupt

    def _handle_pending(self, _: int, frame: FrameType | None) -> None:
        stack = list(_stack(frame))
        cell = self.cell
        if not self._forking and not _is_uninterruptible(frame):
            if self._save_owed and not any(map(_holds_fork_lock, stack)):
                self._save_owed = False
                self._save()
            if cell and cell.interrupt_owed:
                self._interrupt(cell, stack)
        if self._save_owed or (cell and cell.interrupt_owed):
            start_thread(self._retry)

    def _interrupt(self, cell: Cell, stack: list[FrameType]) -> None:
        in_user_code = any(map(_is_user_code, stack))
        if cell.task and not cell.task.done():
            import asyncio

            loop = cell.task.get_loop()
            if not (in_user_code and asyncio.current_task(loop) is cell.task):
                loop.call_soon_threadsafe(cell.task.cancel)
            cell.interrupt_owed = False
        if in_user_code:
            cell.interrupt_owed = False
            if self._save_owed:
                start_thread(self._retry)
            raise KeyboardInterrupt

    def _retry(self) -> None:
        time.sleep(_RETRY_SECONDS)
        signal.pthread_kill(self._main_thread, WAKE_SIGNAL)

    def _before_fork(self) -> None:
        self._forking = True

    def _after_fork(self) -> None:
        self._forking = False


def _reset() -> None:
    """A process that a cell forks is an ordinary Python process."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(WAKE_SIGNAL, signal.SIG_DFL)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_uninterruptible(frame: FrameType | None) -> bool:
    return any(caller.f_code.co_filename.startswith(_UNINTERRUPTIBLE) for caller in _stack(frame))


def _is_user_code(frame: FrameType) -> bool:
    """A cell, a function from one, or a task that a library runs for one."""
    code = frame.f_code
    if code.co_filename.startswith(CELL_FILE_PREFIX):
        return True
    return bool(code.co_flags & inspect.CO_COROUTINE) and not code.co_filename.startswith(DRIVER_FOLDER)


def _holds_fork_lock(frame: FrameType) -> bool:
    """`ThreadPoolExecutor.submit` holds a lock that `os.fork` takes, so a fork from there would deadlock."""
    return frame.f_code.co_name == "submit" and frame.f_code.co_filename.endswith(_EXECUTOR_FILE)
