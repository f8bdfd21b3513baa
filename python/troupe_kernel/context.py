"""The `context` variable: a file's text, or a value that a parent has handed to its child."""

import json
import os
from pathlib import Path
from typing import Any

from .snapshot import loading, store
from .snapshot.pickling import ValuePickler

CONTEXT_BYTES = 1024 * 1024 * 1024

# The variables whose values stay out of the file. The child fills them in from its own environment.
secret_names: list[str] = []


def write(value: object, session_dir: Path) -> Path:
    """Puts the value into `outgoing/`. Functions from cells take along the globals that they use."""
    path = session_dir / "outgoing" / f"{os.urandom(16).hex()}.pickle"
    path.parent.mkdir(exist_ok=True)
    try:
        with store.Writer(path, store.secrets_named(secret_names)) as writer:
            ValuePickler(writer).dump({"context": value})
            writer.finish({})
        if (size := os.path.getsize(path)) > CONTEXT_BYTES:
            raise RuntimeError(
                f"context is {size} bytes, past the limit of {CONTEXT_BYTES}; pass a file's path"
            )
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def load(path: Path, format: str, namespace: dict[str, Any], careful: bool) -> list[str]:
    """Returns remarks for the model."""
    try:
        if format == "text":
            namespace["context"] = decode(path.read_bytes())
            return []
        values, lost = loading.load(stored := store.Stored(path), careful)
        namespace.update(values)
        if stored.unfilled:
            return [f"`context` holds asterisks in place of a secret: {', '.join(sorted(stored.unfilled))}."]
    except (OSError, MemoryError, store.Unreadable) as error:
        lost = {"context": str(error) or type(error).__name__}
    return [f"The variable `context` could not be loaded: {reason}." for reason in lost.values()]


def decode(data: bytes) -> str:
    """For files that the node has checked and stored. They start with a byte-order mark, or are UTF-8."""
    return data.decode(json.detect_encoding(data), "replace")
