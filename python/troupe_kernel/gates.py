"""Runs one gate, in a kernel made for it alone. The other side is `runtime/src/agents/gates.rs`."""

import os
import shutil
import signal
import subprocess

from . import system

# A longer wait overflows the system's timers.
_LONGEST_SECONDS = 10**9


def run(command: bytes, timeout_millis: int) -> None:
    """Prints the gate's output, and then a line that says how it ended."""
    system.adopt_orphans()
    # Scripts clean up with `kill 0`. A handler, unlike an ignored signal, is not inherited.
    signal.signal(signal.SIGTERM, lambda *_: None)
    gate = subprocess.Popen(
        [shutil.which("bash") or "/bin/sh", "-c", "--", command], stdin=subprocess.DEVNULL
    )
    try:
        code = gate.wait(min(timeout_millis / 1000, _LONGEST_SECONDS))
        how = f"exited with status {code}" if code >= 0 else f"died of signal {-code}"
    except subprocess.TimeoutExpired:
        how = f"timed out after {timeout_millis} ms, and was ended with its processes"
    # First, so that nothing of the gate's can print after the last line.
    system.kill_all(_descendants)
    print(f"\n{how}")


def _descendants() -> list[int]:
    processes = system.Processes()
    return processes.with_descendants(processes.children(os.getpid()))
