"""Gives a fork of the template the environment of a process that was started in the project."""

import os
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress

from .. import system

# No user is at the terminal, so programs must not prompt, page or open an editor.
_UNATTENDED = {
    "EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",
}
# These outrank `EDITOR` or `git -c core.editor=...`, so they would override a command's own choice.
_OTHER_EDITORS = ("VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR")
# Unless the command names an editor, git keeps the message that it proposes, as `rebase --continue` needs.
_GIT_EDITOR = 'f() { e=${VISUAL:-${EDITOR:-false}}; [ "$e" = false ] || eval "$e" \'"$@"\'; }; f'


class Environment:
    def __init__(self) -> None:
        self._given = dict(os.environ)
        # The entries of `sys.path` that come from the environment.
        self.import_path: list[str] = []

    def apply(self, variables: Mapping[str, str]) -> set[str]:
        """Returns the names that differ from last time. Only those change, so what cells have set stays."""
        given = {
            "MPLBACKEND": "Agg",
            **{name: value for name, value in variables.items() if name not in (*_OTHER_EDITORS, "PWD")},
            **_UNATTENDED,
            **_with_git_setting(variables, "core.editor", _GIT_EDITOR),
            system.KERNEL_VARIABLE: str(os.getpid()),
        }
        changed = {name for name in {*given, *self._given} if given.get(name) != self._given.get(name)}
        for name in changed:
            # No process can have such a variable: its name holds `=`, or it holds a NUL.
            with suppress(ValueError, OSError):
                if name in given:
                    os.environ[name] = given[name]
                else:
                    os.environ.pop(name, None)
        self._given = given
        time.tzset()
        if not changed.isdisjoint(("TMPDIR", "TEMP", "TMP")):
            tempfile.tempdir = None
        sys.dont_write_bytecode = bool(given.get("PYTHONDONTWRITEBYTECODE"))
        self._set_import_path(["", *filter(None, given.get("PYTHONPATH", "").split(os.pathsep))])
        return changed

    def _set_import_path(self, entries: list[str]) -> None:
        for entry in self.import_path:
            with suppress(ValueError):
                sys.path.remove(entry)
        # After the standard library, so that a project's `json.py` replaces nothing.
        place = first_package_folder()
        sys.path[place:place] = self.import_path = entries


def first_package_folder() -> int:
    """Where the installed packages begin in `sys.path`."""
    places = (place for place, entry in enumerate(sys.path) if str(entry).endswith("-packages"))
    return next(places, len(sys.path))


def _with_git_setting(variables: Mapping[str, str], key: str, value: str) -> dict[str, str]:
    """A setting given this way outranks git's files, and yields to `git -c`."""
    count = variables.get("GIT_CONFIG_COUNT", "")
    index = int(count) if count.isdecimal() else 0
    return {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": key,
        f"GIT_CONFIG_VALUE_{index}": value,
    }
