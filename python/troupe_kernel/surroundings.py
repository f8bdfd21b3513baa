"""Turns a fork of the template into a process that looks as if it had been started in the project."""

import os
import sys
import sysconfig
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress

from . import system

# Nobody is there to answer, so whatever would ask fails at once.
UNATTENDED = {
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_SEQUENCE_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",
}

_PACKAGES = sysconfig.get_path("purelib")


def enter(cwd: str, environment: Mapping[str, str]) -> None:
    os.chdir(cwd)
    wanted = {
        "MPLBACKEND": "Agg",
        **environment,
        **UNATTENDED,
        "PWD": cwd,
        system.KERNEL_MARK: str(os.getpid()),
    }
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    for name, value in wanted.items():
        # No process can have such a variable: its name holds `=`, or it holds a NUL.
        with suppress(ValueError, OSError):
            os.environ[name] = value
    time.tzset()
    tempfile.tempdir = None
    sys.argv = [""]
    sys.dont_write_bytecode = bool(environment.get("PYTHONDONTWRITEBYTECODE"))
    # After the standard library, so that a project's `json.py` replaces nothing.
    place = sys.path.index(_PACKAGES) if _PACKAGES in sys.path else len(sys.path)
    sys.path[place:place] = ["", *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
