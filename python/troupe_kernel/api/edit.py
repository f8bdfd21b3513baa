"""Replaces one exact match in a file: `await edit(path="a.py", old_str="x = 1", new_str="x = 2")`."""

import os
import sys
from pathlib import Path

from troupe_kernel import checks, editing
from troupe_kernel.modules import make_callable

__all__ = ["run"]


async def run(path: "str | os.PathLike[str]", old_str: str, new_str: str) -> None:
    """Puts `new_str` in the place of `old_str`, and prints the diff.

    `old_str` must occur exactly once, spaces included. Otherwise it raises ValueError and changes nothing.
    Write line ends as "\\n", whatever the file has. The file keeps its line ends, encoding and mode.
    """
    old, new = checks.text("old_str", old_str), checks.text("new_str", new_str)
    print(editing.replace(Path(path).expanduser(), old, new))


# For `from edit import edit`.
edit = sys.modules[__name__]
make_callable(edit, run)
