"""The soak's own descendants, through Linux's /proc. No other process is looked at or signalled."""

import ctypes
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """What a dead node leaves behind stays a descendant, where it can be counted."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt orphans")


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return found


def descendants(pid: int) -> list[int]:
    return [each for child in children(pid) for each in (child, *descendants(child))]


def status(pid: int) -> dict[str, str]:
    """Empty for a process that is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return {}
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_alive(pid: int) -> bool:
    return not status(pid).get("State", "Z").startswith("Z")


def templates(keeper: int) -> list[int]:
    return [pid for pid in children(keeper) if status(pid).get("Name", "").startswith("python")]


def node_of(keeper: int) -> int:
    """0 while it has none."""
    return next((pid for pid in children(keeper) if pid not in templates(keeper)), 0)


def reap_orphans(binary: Path) -> None:
    """Not the nodes and commands, which `subprocess` waits for. They alone run the binary."""
    for pid in children(os.getpid()):
        with suppress(OSError):
            if not binary.name.startswith(status(pid).get("Name", "")):
                os.waitpid(pid, os.WNOHANG)


def strike(pid: int, frozen_for: float | None = None) -> bool:
    """Kills or freezes a descendant. The descriptor keeps a reused number from being hit."""
    try:
        handle = os.pidfd_open(pid)
    except OSError:
        return False
    try:
        if pid not in descendants(os.getpid()):
            return False
        signal.pidfd_send_signal(handle, signal.SIGKILL if frozen_for is None else signal.SIGSTOP)
        if frozen_for is not None:
            time.sleep(frozen_for)
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGCONT)
    except ProcessLookupError:
        return False
    finally:
        os.close(handle)
    return True
