"""Replaces one exact match in a file: `await edit(path="a.py", old_str="x = 1", new_str="x = 2")`."""

import os
import sys
from pathlib import Path

from troupe_kernel import checks, editing
from troupe_kernel.modules import make_callable
from troupe_kernel.records import Done

__all__ = ["run"]


def run(path: "str | os.PathLike[str]", old_str: str, new_str: str, replace_all: bool = False) -> Done:
    """Puts `new_str` in the place of `old_str`, and prints the diff. It works with or without `await`.

    `old_str` must occur exactly once, spaces included, or with `replace_all` at least once. Otherwise it
    raises ValueError and changes nothing. Write line ends as "\\n", whatever the file has. The file keeps its
    mode, and every byte outside the match.
    """
    old, new = checks.text("old_str", old_str), checks.text("new_str", new_str)
    if not isinstance(replace_all, bool):
        raise TypeError(f"replace_all must be True or False, not {type(replace_all).__name__}")
    print(editing.replace(Path(path).expanduser(), old, new, replace_all))
    return Done()


# For `from edit import edit`.
edit = sys.modules[__name__]
make_callable(edit, run)
