"""The hardware that a run had, and the memory of processes on it."""

import os
import platform
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

PROC = Path("/proc")


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def _field(path: Path, name: str) -> str:
    """Empty if the file or the field is missing, as it is for a process that has just ended."""
    try:
        found = re.search(rf"^{name}\s*:\s*(.*)", path.read_text(), re.MULTILINE)
    except OSError:
        return ""
    return found[1] if found else ""


def _file_system(folder: Path) -> str:
    if not PROC.exists():
        return "unknown"
    mounts = {fields[1]: fields[2] for fields in map(str.split, (PROC / "mounts").read_text().splitlines())}
    kind = mounts[max((point for point in mounts if folder.is_relative_to(point)), key=len)]
    return f"{kind}, where a commit costs nothing: set TMPDIR to a disk" if kind == "tmpfs" else kind


def describe(binary: Path) -> dict[str, str]:
    if PROC.exists():
        processor = _field(PROC / "cpuinfo", "model name") or platform.machine()
    else:
        processor = _output("sysctl", "-n", "machdep.cpu.brand_string")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    homes = Path(tempfile.gettempdir()).resolve()
    return {
        "binary": f"{_output(binary, '--version')}, {binary}",
        "hardware": f"{cores} cores of {processor}, {memory:.0f} GiB",
        "system": f"{platform.system()} {platform.release()}, Python {platform.python_version()}",
        "homes": f"{homes} on {_file_system(homes)}",
        "load": f"{os.getloadavg()[0]:.2f} at the start",
    }


def _parents() -> dict[int, int]:
    pairs = map(str.split, _output("ps", "-A", "-o", "pid=", "-o", "ppid=").splitlines())
    return {int(pid): int(parent) for pid, parent in pairs}


def parent(pid: int) -> int:
    return _parents()[pid]


def descendants(*roots: int) -> list[int]:
    """The roots too."""
    children = defaultdict(list)
    for pid, above in _parents().items():
        children[above].append(pid)
    found = list(roots)
    for pid in found:
        found += children[pid]
    return list(set(found))


def resident_mib(pid: int) -> float:
    return int(_output("ps", "-o", "rss=", "-p", str(pid)) or 0) / 1024


def proportional_mib(pids: list[int]) -> float:
    """PSS, which counts a shared page once. Without /proc it is the sum of resident sizes, which is more."""
    if not PROC.exists():
        return sum(map(resident_mib, pids))
    sizes = (_field(PROC / str(pid) / "smaps_rollup", "Pss") for pid in pids)
    return sum(int(size.split()[0]) for size in sizes if size) / 1024


def _threads(pids: list[int]) -> list[Path]:
    return [thread for pid in pids for thread in (PROC / str(pid) / "task").iterdir()]


def wake_ups(pids: list[int]) -> int:
    """How often the threads that these processes now have went to sleep. It needs /proc."""
    return sum(int(_field(thread / "status", "voluntary_ctxt_switches") or 0) for thread in _threads(pids))


def processor_seconds(pids: list[int]) -> float:
    """To the nanosecond, and with the threads that have ended. Only Linux has these clocks."""
    # The id that clock_getcpuclockid gives.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
