"""The handle to a job. The keeper runs the job, so the handle holds nothing that a snapshot cannot.

`Job` is named in stored files: never rename it.
"""

import importlib
import signal
from collections.abc import Generator
from typing import Any

from . import checks
from .frames import Frame
from .host import HOST, JOB_CALL, Call, call_blocking
from .records import Record

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT)


class Job:
    """A shell command that runs beside your cells. Await it for `exit_code`, `output` and `duration`."""

    def __init__(self, id: str, pid: int, command: str) -> None:
        self.id, self.pid, self.command = id, pid, command
        self._end: Frame | None = None

    @property
    def running(self) -> bool:
        self._end = self._end or _ask("poll", job=self.id)
        return self._end is None

    def poll(self) -> Record | None:
        """The result, or None while it runs."""
        return None if self.running else self._result()

    def output(self) -> str:
        """All that it has printed so far. A log past 16 MiB is cut in the middle."""
        path = HOST.session_dir / "jobs" / f"{self.id}.log"
        try:
            return path.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            return f"[the log {path} cannot be read: {error.strerror}]"

    def tail(self, n: int = 50) -> str:
        """Its last `n` lines."""
        count = checks.count("n", n)
        return "\n".join(self.output().removesuffix("\n").rsplit("\n", count)[-count:]) if count else ""

    def kill(self, sig: int = signal.SIGTERM, grace: float = 5.0) -> None:
        """Signals its processes. After SIGTERM or SIGINT, those left in `grace` seconds are killed.

        You get no notice of a job that you have ended.
        """
        number, seconds = signal.Signals(sig), checks.optional_seconds("grace", grace)
        is_ending = number in _ENDING_SIGNALS
        if is_ending and self.running:
            call_blocking("take_job", job=self.id)
        _ask("signal", job=self.id, signal=number, grace=seconds if is_ending else None)

    def __await__(self) -> Generator[Any, None, Record]:
        return self._wait().__await__()

    async def _wait(self) -> Record:
        waiting = _begin("wait", job=self.id)
        try:
            await waiting.wait()
            self._end = self._end or waiting.value()
            # Blocking, because a cancellation here would lose both the result and the notice.
            call_blocking("take_job", job=self.id)
        finally:
            # The keeper holds the job's end back from the node until this.
            HOST.abandon(waiting, even_if_answered=True)
        return self._result()

    def _result(self) -> Record:
        assert self._end
        # The command may have installed or written modules.
        importlib.invalidate_caches()
        end = self._end
        result = Record(exit_code=end["exit_code"], output=self.output(), duration=end["millis"] / 1000)
        if end["cause"]:
            result["cause"] = end["cause"]
        return result

    def __repr__(self) -> str:
        state = "running" if self.running or not self._end else f"exit code {self._end['exit_code']}"
        return f"<job {self.id}, {state}: {self.command[:80]!r}>"


def start(command: str, **options: Any) -> Job:
    started = _ask("start", command=command, **options)
    return Job(started["id"], started["pid"], command)


def _begin(method: str, **arguments: Any) -> Call:
    return HOST.begin(method, arguments, JOB_CALL)


def _ask(method: str, **arguments: Any) -> Any:
    return _begin(method, **arguments).blocking_value()
