"""Confines this process, and all that it will start, to the paths that the node has listed.

The other side is `actors/kernel/src/sandbox`. Nothing here can be undone.
"""

import os
import resource
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress

from .frames import Frame
from .system import RLIMIT_LOCKS

# Some Pythons are built without it, and serve well enough outside a sandbox.
with suppress(ImportError):
    import ctypes

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_OLDEST_LANDLOCK = 3

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE, _CONNECT = 1 << 14, 1 << 16
# Every Landlock right from EXECUTE through TRUNCATE.
_BASIC_RIGHTS = (1 << 15) - 1
_READING = _EXECUTE | _READ_FILE | _READ_DIR
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONNECT
_SCOPE_SOCKETS_AND_SIGNALS = 0b11
_SCOPES_SINCE, _CONNECT_SINCE = 6, 9

_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
# Root keeps these, to use other users' files where Landlock allows: CHOWN, DAC_OVERRIDE, FOWNER, FSETID.
_KEPT_CAPABILITIES = 0b11011

_MOST_LOCKS = 2**63 - 1

_SHARED_MEMORY = "/dev/shm"
_CLONE_NEWNS = 0x20000
_MS_NOSUID_NODEV, _MS_REC_SLAVE = 0b110, 1 << 14 | 1 << 19


def enter(sandbox: Frame) -> None:
    """Raises OSError if any part of the sandbox cannot be enforced."""
    if "ctypes" not in globals():
        raise OSError("this Python has no ctypes module")
    if len(os.listdir("/proc/self/task")) > 1:
        raise OSError("this Python starts a thread of its own, which Landlock would not bind")
    libc = ctypes.CDLL(None, use_errno=True)
    readable, writable = sandbox["readable"], sandbox["writable"]
    if not any(path.startswith(_SHARED_MEMORY + "/") for path in readable + writable):
        _try_private_memory(libc)
    _mark_sandboxed()
    _call(libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _restrict(libc, readable, writable)
    _drop_capabilities(libc)
    with suppress(OSError):
        os.makedirs(sandbox["temporary"], mode=0o700, exist_ok=True)


def environment(sandbox: Frame, given: dict[str, str]) -> dict[str, str]:
    """Sends tools to folders that they can write."""
    temporary: str = sandbox["temporary"]
    cache = os.path.join(temporary, "cache")
    return {
        **{name: value for name, value in given.items() if name != "SSH_AUTH_SOCK"},
        **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), temporary),
        "XDG_CACHE_HOME": cache,
        "npm_config_cache": os.path.join(cache, "npm"),
        "MPLCONFIGDIR": os.path.join(cache, "matplotlib"),
    }


def _restrict(libc: "ctypes.CDLL", readable: list[str], writable: list[str]) -> None:
    version = _call(libc.syscall, _CREATE_RULESET, 0, 0, _ASK_VERSION)
    if version < _OLDEST_LANDLOCK:
        raise OSError("it needs Linux 6.2 or newer")
    handled = _BASIC_RIGHTS | (_CONNECT if version >= _CONNECT_SINCE else 0)
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if version >= _SCOPES_SINCE else 0
    attributes = struct.pack("=QQQ", handled, 0, scopes)
    ruleset = _call(libc.syscall, _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        _allow(libc, ruleset, readable, _READING)
        _allow(libc, ruleset, writable, handled & ~_MAKE_DEVICES)
        _call(libc.syscall, _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(libc: "ctypes.CDLL", ruleset: int, paths: Iterable[str], rights: int) -> None:
    for path in paths:
        # A path that is gone or rejects its rule stays forbidden. A symlink is not followed.
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
                rule = struct.pack("=Qi", rights if is_folder else rights & _FILE_RIGHTS, descriptor)
                _call(libc.syscall, _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            finally:
                os.close(descriptor)


def _mark_sandboxed() -> None:
    """Marks the process as sandboxed, by lowering an unenforced limit that no descendant can raise.

    The node checks that limit for each client: see `transport/net/src/local/sandboxed.rs`.
    """
    soft, hard = resource.getrlimit(RLIMIT_LOCKS)
    if hard == 0:
        raise OSError("the hard limit on file locks (`ulimit -Hx`) is 0")
    lower = (hard if 0 < hard < _MOST_LOCKS else _MOST_LOCKS) - 1
    resource.setrlimit(RLIMIT_LOCKS, (soft if 0 <= soft < lower else lower, lower))


def _try_private_memory(libc: "ctypes.CDLL") -> None:
    """Mounts a private /dev/shm. Only root can, and only root could damage other users' files there."""
    with suppress(OSError):
        _call(libc.unshare, _CLONE_NEWNS)
        _call(libc.mount, 0, b"/", 0, _MS_REC_SLAVE, 0)
        _call(libc.mount, b"tmpfs", _SHARED_MEMORY.encode(), b"tmpfs", _MS_NOSUID_NODEV, 0)


def _drop_capabilities(libc: "ctypes.CDLL") -> None:
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION, 0))
    sets = ctypes.create_string_buffer(24)
    _call(libc.capget, header, sets)
    effective, permitted = (held & _KEPT_CAPABILITIES for held in struct.unpack_from("=II", sets))
    _call(libc.capset, header, struct.pack("=6I", effective, permitted, 0, 0, 0, 0))


def _call(function: "ctypes._NamedFuncPointer", *arguments: object) -> int:
    result: int = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
