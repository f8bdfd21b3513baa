"""The kernel's socket to its keeper. Any thread may write to it; one thread of its own reads.

No signal handler raises into the code of this file, so a frame is never left half written.
"""

import _thread
import os
import signal
import socket
from collections import deque
from collections.abc import Callable
from typing import NoReturn

from . import frames
from .frames import Frame


class Channel:
    def __init__(self, keeper: socket.socket) -> None:
        self._keeper = keeper
        self._batches = frames.batches(keeper)
        self._outbox: deque[bytes] = deque()
        self._writing = _thread.RLock()
        self._in_write = False

    def first_frame(self) -> Frame:
        return (next(self._batches, None) or end_group())[0]

    def listen(self, on_frames: Callable[[list[Frame]], None]) -> None:
        """From now on `on_frames` is called on the reading thread."""
        start_thread(lambda: self._read(on_frames))

    def send(self, frame: Frame) -> None:
        self.queue(frame)
        self.flush()

    def queue(self, frame: Frame) -> None:
        self._outbox.append(frames.encode(frame))
        if len(self._outbox) >= _FRAMES_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        with self._writing:
            # A finalizer may send during a write. The outer call's loop will then send its frame.
            if self._in_write:
                return
            self._in_write = True
            try:
                while self._outbox:
                    self._keeper.sendall(b"".join([self._outbox.popleft() for _ in range(len(self._outbox))]))
            except OSError:
                end_group()
            finally:
                self._in_write = False

    def _read(self, on_frames: Callable[[list[Frame]], None]) -> None:
        try:
            for batch in self._batches:
                on_frames(batch)
        finally:
            end_group()


def start_thread(work: Callable[[], None]) -> None:
    """Starts a thread that takes no signals and that `threading` does not list."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    try:
        _thread.start_new_thread(work, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def end_group() -> NoReturn:
    """Kills the process group. Finalizers must not run: they would delete files that saved variables use."""
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


# A burst of calls is flushed in batches of this size, so the keeper can start on the first ones.
_FRAMES_PER_WRITE = 64
_HANDLED = (signal.SIGINT, signal.SIGURG, signal.SIGALRM)
