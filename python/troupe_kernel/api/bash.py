"""Runs a shell command as a job, beside your cells: `job = bash("make test")`."""

import os
import re
import sys

from troupe_kernel import checks, jobs
from troupe_kernel.modules import make_callable

__all__ = ["run"]

# The system refuses an argument of 128 KiB.
_COMMAND_BYTES = 100_000


def run(
    command: str,
    timeout: float | None = None,
    cwd: "str | os.PathLike[str] | None" = None,
    *,
    wake_on: "str | re.Pattern[str] | None" = None,
    service: bool = False,
) -> jobs.Job:
    """Starts `command` in your present folder and environment, and returns at once.

    `await job` gives `exit_code`, `output` and `duration`. If you do not await it, end your turn: a notice
    with its exit code and its last lines wakes you. So does the first line that matches `wake_on`, a regular
    expression with no look-around or back-reference. After `timeout` seconds the job is ended.

    You have not finished while a job runs, unless it has `service=True`, as a server should. A job goes on
    if your kernel is replaced. It has `id`, `pid`, `command`, `running`, `poll()`, `tail(n=50)`, `output()`
    and `kill()`. Its output is as a cell would print it, without escape codes and with secrets blanked.
    """
    if len(checks.text("command", command).encode(errors="replace")) > _COMMAND_BYTES or "\0" in command:
        raise ValueError(f"a command can have {_COMMAND_BYTES} bytes, and no NUL; run it from a file")
    if not isinstance(service, bool):
        raise TypeError(f"service must be True or False, not {type(service).__name__}")
    folder = os.path.abspath(os.path.expanduser(os.curdir if cwd is None else cwd))
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"cwd is {folder}, which is not a folder")
    return jobs.start(
        command,
        kind="service" if service else "task",
        cwd=folder,
        environment=dict(os.environ),
        timeout=checks.optional_seconds("timeout", timeout),
        wake_on=_pattern(wake_on),
    )


def _pattern(wake_on: "str | re.Pattern[str] | None") -> str | None:
    if not isinstance(wake_on, re.Pattern):
        return checks.optional_text("wake_on", wake_on)
    flags = "".join(letter for letter, flag in (("i", re.I), ("x", re.X)) if wake_on.flags & flag)
    return (f"(?{flags})" if flags else "") + checks.text("wake_on", wake_on.pattern)


# For `from bash import bash`.
bash = sys.modules[__name__]
make_callable(bash, run)
