"""What the users, the model and the cells did, in one file that no node knows of."""

import json
import os
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Ledger:
    """Every process appends whole lines, so the file's order is the order in which things happened."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "ledger.jsonl"

    def note(self, event: str, **fields: Any) -> None:
        line = json.dumps({"event": event, "at": round(time.time(), 3), **fields})
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, f"{line}\n".encode())
        finally:
            os.close(descriptor)

    def read(self) -> list[Json]:
        with self.path.open() as lines:
            return [json.loads(line) for line in lines if line.endswith("\n")]

    def mark(self, name: str) -> Path:
        """Where a cell says that it is running, and in which process."""
        return self.folder / "marks" / name
