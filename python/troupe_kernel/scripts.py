"""Runs a gate or a set-up script, in a kernel that the node starts for it alone."""

import shutil
import signal
import subprocess

from . import system

# A longer wait overflows the system's timers.
_LONGEST_SECONDS = 10**9


def run(arguments: list[list[int]], timeout_millis: int) -> None:
    """Prints the script's output, and then a line that says how it ended."""
    system.adopt_orphans()
    # Scripts clean up with `kill 0`. A handler, unlike an ignored signal, is not inherited.
    signal.signal(signal.SIGTERM, lambda *_: None)
    shell, *rest = map(bytes, arguments)
    script = subprocess.Popen([shutil.which(shell) or b"/bin/sh", *rest], stdin=subprocess.DEVNULL)
    try:
        code = script.wait(min(timeout_millis / 1000, _LONGEST_SECONDS))
        how = f"exited with status {code}" if code >= 0 else f"died of signal {-code}"
    except subprocess.TimeoutExpired:
        how = f"timed out after {timeout_millis} ms, and was ended with its processes"
    # Kill first, so that nothing the script started can print after the last line.
    system.kill_all(system.own_descendants)
    print(f"\n{how}")
