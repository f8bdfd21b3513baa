"""Makes a virtual environment that sees another Python's packages, and installs only into itself.

Another Python runs this file as a script, so it needs nothing but the standard library.
"""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}/site-packages"
# Adds the base Python's packages, so pip sees them as installed but does not change them.
BASE_FILE = "zz-kernel.pth"


def package_folders() -> list[str]:
    return [entry for entry in sys.path if entry.endswith("-packages")]


def create(prefix: Path, below: list[str], with_scripts: bool = False) -> None:
    """Creates the environment atomically."""
    import venv

    prefix.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = tempfile.mkdtemp(prefix=".draft-", dir=prefix.parent)
    try:
        venv.create(temporary, symlinks=True)
        lines = (f"import site; site.addsitedir({entry!a})\n" for entry in below)
        Path(temporary, SITE, BASE_FILE).write_text("".join(lines))
        if with_scripts:
            _copy_scripts(Path(temporary, "bin"), prefix / "bin/python")
        os.rename(temporary, prefix)
    except OSError:
        shutil.rmtree(temporary, ignore_errors=True)
        # Another kernel may have been quicker.
        if not prefix.exists():
            raise


def _copy_scripts(folder: Path, python: Path) -> None:
    """Copies scripts such as `pip` and `pytest`, with their first line changed to run `python`."""
    import shlex

    # Both a shell and Python can read this, and unlike `#!` it takes a path of any length, with spaces.
    start = os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n")
    for script in Path(sysconfig.get_path("scripts")).iterdir():
        with suppress(OSError), script.open("rb") as source:
            first = source.readline(4096)
            if first.startswith(b"#!") and b"python" in first:
                with (folder / script.name).open("xb") as target:
                    target.write(start + source.read())
                (folder / script.name).chmod(0o755)


if __name__ == "__main__":
    create(Path(sys.argv[1]), package_folders(), with_scripts=True)
