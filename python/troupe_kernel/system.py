"""What depends on the operating system: finding processes, and making sure that they end."""

import fcntl
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

LINUX = sys.platform == "linux"

# Each process is tagged with the kernel and cell that started it, so it can be found after it detaches. On
# Linux the tag is its soft limit on file locks, which is not enforced. Every descendant inherits it, even
# with an empty environment. `actors/kernel/src/system.rs` reads it too.
RLIMIT_LOCKS = 10
_FIRST_TAG = 1 << 62
_CELL_BITS = 32
_TAGS_WITH_LIMIT = LINUX and not 0 <= resource.getrlimit(RLIMIT_LOCKS)[1] < _FIRST_TAG * 3 // 2
# On other systems the tag is these two variables.
KERNEL_VARIABLE = "TROUPE_KERNEL_PID"
CELL_VARIABLE = "TROUPE_CELL"

_PR_SET_CHILD_SUBREAPER = 36
_F_SETSIG = 10
_KILL_ROUNDS = 20
_HAS_CHILDREN_FILES = os.path.exists(f"/proc/self/task/{os.getpid()}/children")

_death_pipe = -1


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant that loses its own."""
    if LINUX:
        with suppress(ImportError, OSError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def watch_template(death_pipe: int) -> None:
    """In a fork: takes the pipe whose other end only the template holds."""
    global _death_pipe
    _death_pipe = death_pipe
    die_with_template(group=os.getpid())


def die_with_template(group: int) -> None:
    """Has the system kill this process group when the template dies, even during a long C call."""
    if LINUX:
        with suppress(OSError):
            fcntl.fcntl(_death_pipe, fcntl.F_SETOWN, -group)
            fcntl.fcntl(_death_pipe, _F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(_death_pipe, fcntl.F_SETFL, os.O_ASYNC)


def is_template_gone() -> bool:
    pipe = select.poll()
    pipe.register(_death_pipe, select.POLLIN)
    return bool(pipe.poll(0))


def volunteer_for_oom_kill() -> None:
    """When memory runs out, Linux then ends this process or one of its own before the node."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def open_descriptors() -> list[int]:
    return [int(name) for name in os.listdir("/proc/self/fd" if LINUX else "/dev/fd")]


def describe_exit(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL, which is also how the system ends a process when memory runs out)"
    return f"died of signal {-code} ({signal.strsignal(-code)})"


class Processes:
    """A look at the process tree. Zombies do not count."""

    def __init__(self) -> None:
        self._parents = None if _HAS_CHILDREN_FILES else _all_parents()

    def children(self, parent: int) -> list[int]:
        if self._parents is not None:
            return [pid for pid, its_parent in self._parents.items() if its_parent == parent]
        with suppress(OSError):
            tasks = os.listdir(f"/proc/{parent}/task")
            return [
                int(pid) for task in tasks for pid in _read(f"/proc/{parent}/task/{task}/children").split()
            ]
        return []

    def with_descendants(self, roots: Iterable[int]) -> list[int]:
        found = list(roots)
        for pid in found:
            found += self.children(pid)
        return [pid for pid in found if self._parents is not None or _stat(pid)[0] != b"Z"]

    def orphans(self, template: int) -> list[int]:
        """Where the processes that have lost their parent end up."""
        return self.children(template if LINUX else 1)


def own_descendants() -> list[int]:
    processes = Processes()
    return processes.with_descendants(processes.children(os.getpid()))


def sync(path: str | os.PathLike[str]) -> None:
    """Flushes a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def tag(kernel: int, cell: int = 0) -> None:
    """Tags this process and all that it starts from now on."""
    if _TAGS_WITH_LIMIT:
        # A cell may have lowered the hard limit.
        with suppress(ValueError, OSError):
            resource.setrlimit(RLIMIT_LOCKS, (_tag(kernel, cell), resource.getrlimit(RLIMIT_LOCKS)[1]))
    else:
        os.environ[CELL_VARIABLE] = f"{kernel}-{cell}"


def belongs_to(kernel: int, pid: int) -> bool:
    with suppress(OSError):
        if os.getpgid(pid) == kernel:
            return True
        if _TAGS_WITH_LIMIT and (found := _tag_of(pid)) >= _FIRST_TAG:
            return found >> _CELL_BITS == _tag(kernel, 0) >> _CELL_BITS
        return _has_variable(pid, KERNEL_VARIABLE, str(kernel))
    return False


def started_by_cell(cell: int) -> list[int]:
    """In a kernel: the live processes that one of its cells has started, and their descendants."""
    processes, kernel = Processes(), os.getpid()

    def is_tagged(pid: int) -> bool:
        if _TAGS_WITH_LIMIT:
            return _tag_of(pid) == _tag(kernel, cell)
        return _has_variable(pid, CELL_VARIABLE, f"{kernel}-{cell}")

    candidates = processes.children(kernel) + processes.orphans(os.getppid())
    return processes.with_descendants(pid for pid in candidates if pid != kernel and is_tagged(pid))


def _tag(kernel: int, cell: int) -> int:
    return _FIRST_TAG | kernel << _CELL_BITS | cell % (1 << _CELL_BITS)


def _tag_of(pid: int) -> int:
    """Every other kernel is a candidate, so this must be cheap."""
    if sys.platform == "linux":
        with suppress(OSError):
            return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    return 0


def _has_variable(pid: int, name: str, value: str) -> bool:
    """Whether the process was started with that in its environment."""
    entries = (
        _read(f"/proc/{pid}/environ").split(b"\0") if LINUX else _ps("-Eww", "-ocommand=", f"-p{pid}").split()
    )
    return f"{name}={value}".encode() in entries


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def end_all(find: Callable[[], list[int]], grace_seconds: float) -> None:
    """Kills those that have not ended by themselves within the grace."""
    deadline = time.monotonic() + grace_seconds
    while find() and time.monotonic() < deadline:
        time.sleep(0.01)
    kill_all(find)


def kill_all(find: Callable[[], list[int]]) -> None:
    """Searches again after each round, since a process may fork as it is killed."""
    killed: set[int] = set()
    for _ in range(_KILL_ROUNDS):
        found = set(find()) - killed
        if not found:
            return
        signal_all(found, signal.SIGKILL)
        killed |= found


def _all_parents() -> dict[int, int]:
    if LINUX:
        rows = [(name.encode(), *_stat(int(name))) for name in os.listdir("/proc") if name.isdigit()]
    else:
        rows = [(*line.split(),) for line in _ps("-A", "-opid=,stat=,ppid=,ucomm=").splitlines()]
    return {int(row[0]): int(row[2]) for row in rows if not row[1].startswith(b"Z") and row[-1] != b"ps"}


def _stat(pid: int) -> list[bytes]:
    """The state and the parent. A process that is gone looks like a zombie."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[:2] or [b"Z", b"0"]


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""


def _ps(*options: str) -> bytes:
    return subprocess.run(["/bin/ps", *options], capture_output=True, check=False).stdout
