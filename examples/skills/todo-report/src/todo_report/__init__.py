"""Finds the comments that mark unfinished work."""

import subprocess
from collections.abc import Sequence


def run(folder: str = ".", markers: Sequence[str] = ("TODO", "FIXME")) -> list[dict[str, str | int]]:
    """Returns `path`, `line` and `text` for each line with a marker, except in ignored files."""
    words = [part for marker in markers for part in ("-e", marker)]
    command = ["git", "grep", "--untracked", "--no-color", "--no-column", "-IFwnz", *words]
    grep = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    # Status 1 means that nothing was found.
    if grep.returncode > 1:
        raise RuntimeError(f"cannot search {folder}: {grep.stderr.strip()}")
    rows = (row.split("\0", 2) for row in grep.stdout.split("\n") if row.count("\0") >= 2)
    return [{"path": path, "line": int(line), "text": text.strip()} for path, line, text in rows]
