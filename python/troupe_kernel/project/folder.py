"""The kernel's working folder. If it is deleted and created again, the kernel enters the new one."""

import functools
import importlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any


class Folder:
    def __init__(self) -> None:
        # The agent's own folder, with no link in its path. Cells may go elsewhere.
        self.start = ""
        self._path = ""
        self._inode = (0, 0)

    def install(self) -> None:
        """Wraps `os.chdir` to record each path at once, since the same cell may then replace the folder."""
        change = os.chdir

        @functools.wraps(change)
        def chdir(path: Any) -> None:
            change(path)
            with suppress(OSError):
                self._path, self._inode = os.getcwd(), _inode(".")

        os.chdir = chdir

    def enter(self, path: str) -> None:
        os.chdir(path)
        os.environ["PWD"] = path
        self.start = self.start or os.getcwd()

    def enter_again_if_replaced(self) -> str | None:
        """Before a cell. Returns a notice for the model."""
        with suppress(OSError):
            if (inode := _inode(".")) != self._inode:
                self._path, self._inode = os.getcwd(), inode
            elif _inode(self._path) != self._inode:
                os.chdir(self._path)
                importlib.invalidate_caches()
                return f"The working folder {self._path} was replaced, so this cell ran in the new one."
        return None

    def portable(self, path: str) -> str:
        """Relative to the agent's folder if both are in one project, so that it holds after a move."""
        start = Path(self.start)
        top = next((folder for folder in (start, *start.parents) if os.path.exists(folder / ".git")), start)
        real = Path(os.path.realpath(path))
        return os.path.relpath(real, start) if real.is_relative_to(top) else str(real)

    def resolve(self, portable: str) -> str:
        return os.path.normpath(os.path.join(self.start, portable))


FOLDER = Folder()


def _inode(path: str) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_dev, found.st_ino
