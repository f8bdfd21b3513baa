"""`%pip`: each project installs into a virtual environment of its own, layered over the kernel's Python."""

import os
import site
import sys
import zlib
from contextlib import suppress
from pathlib import Path

from ..skills.install import INTERPRETER
from . import interpreter, layers
from .environment import first_package_folder
from .isolation import Copy


class ProjectPackages:
    def __init__(self) -> None:
        self._prefix: Path | None = None
        self._below: list[str] = []

    def attach(self, folder: str, copy: Copy | None) -> None:
        """A copy sees the project's packages, and installs into a further layer."""
        name = f"{INTERPRETER}-{zlib.crc32(os.fsencode(sys.prefix)):08x}"
        for parent in [Path(folder), *([copy.layers_folder] if copy else [])]:
            self._prefix, self._below = parent / name, layers.package_folders()
            sys.path.insert(first_package_folder(), str(self._prefix / layers.SITE))
            self.refresh()
        if not interpreter.borrowed or (copy and not copy.holds(sys.prefix)):
            # So that `{sys.executable} -m pip` means the same as `%pip`.
            with suppress(OSError):
                sys.executable = self.python()

    def python(self) -> str:
        """The environment's interpreter. It is made on first use."""
        if not self._prefix:
            return sys.executable
        if not self._prefix.exists():
            layers.create(self._prefix, self._below)
        return str(self._prefix / "bin/python")

    def refresh(self) -> None:
        """Processes the `.pth` files that an install has added."""
        with suppress(OSError):
            if self._prefix and os.listdir(self._prefix / layers.SITE) != [layers.BASE_FILE]:
                site.addsitedir(str(self._prefix / layers.SITE))


PROJECT_PACKAGES = ProjectPackages()
