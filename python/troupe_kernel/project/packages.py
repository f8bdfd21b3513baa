"""`%pip`: each project installs into a virtual environment of its own, layered over the kernel's Python."""

import os
import shutil
import site
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from ..skills.install import INTERPRETER
from . import interpreter
from .environment import first_package_folder

_SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}/site-packages"
# Through it pip counts the kernel's packages as installed, and as outside its reach.
_BASE_FILE = "zz-kernel.pth"


class ProjectPackages:
    def __init__(self) -> None:
        self._prefix: Path | None = None
        self._base: list[str] = []

    def attach(self, folder: str) -> None:
        self._prefix = Path(folder, f"{INTERPRETER}-{zlib.crc32(os.fsencode(sys.prefix)):08x}")
        self._base = [entry for entry in sys.path if entry.endswith("-packages")]
        sys.path.insert(first_package_folder(), str(self._prefix / _SITE))
        self.refresh()
        if not interpreter.borrowed:
            # So that `{sys.executable} -m pip` means the same as `%pip`.
            with suppress(OSError):
                sys.executable = self.python()

    def python(self) -> str:
        """The environment's interpreter. It is made on first use."""
        if not self._prefix:
            return sys.executable
        if not self._prefix.exists():
            self._create(self._prefix)
        return str(self._prefix / "bin/python")

    def refresh(self) -> None:
        """Takes up the `.pth` files that an install has left."""
        with suppress(OSError):
            if self._prefix and os.listdir(self._prefix / _SITE) != [_BASE_FILE]:
                site.addsitedir(str(self._prefix / _SITE))

    def _create(self, prefix: Path) -> None:
        import venv

        prefix.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = tempfile.mkdtemp(prefix=".draft-", dir=prefix.parent)
        try:
            venv.create(draft, symlinks=True)
            lines = (f"import site; site.addsitedir({entry!a})\n" for entry in self._base)
            Path(draft, _SITE, _BASE_FILE).write_text("".join(lines))
            os.rename(draft, prefix)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            # Another kernel may have been quicker.
            if not prefix.exists():
                raise


PROJECT_PACKAGES = ProjectPackages()
