"""Writes `variables.json`, from which the model is reminded of its variables after a compaction."""

import json
import os
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

FORMAT = 1
LISTED_NAMES = 2_000
NAME_CHARS = 80


class Names:
    def __init__(self, session_dir: Path) -> None:
        self._path = session_dir / "variables.json"
        self._written: list[tuple[str, str]] | None = None if os.path.exists(self._path) else []

    def note(self, variables: dict[str, Any]) -> None:
        """Newest first and modules last, since the prompt may have no room for them all."""
        names = list(reversed(variables))
        names.sort(key=lambda name: type(variables[name]) is ModuleType)
        # A failure leaves the model with an older list, which is no reason to fail its cell.
        with suppress(Exception):
            listed = [(name, type(variables[name]).__name__) for name in names[:LISTED_NAMES]]
            if listed != self._written:
                short = [[part[:NAME_CHARS] for part in pair] for pair in listed]
                text = json.dumps({"format": FORMAT, "variables": short}, ensure_ascii=False)
                temporary = self._path.with_suffix(".tmp")
                temporary.write_text(text, encoding="utf-8", errors="replace")
                temporary.replace(self._path)
                self._written = listed
