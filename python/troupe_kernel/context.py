"""The `context` variable: a file's text, or a value that a parent has handed to its child."""

import codecs
import os
import uuid
from pathlib import Path
from typing import Any

from .snapshot import loading, store
from .snapshot.pickling import ValuePickler

CONTEXT_BYTES = 1024 * 1024 * 1024

# UTF-32 first, because its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def write(value: object, session_dir: Path) -> Path:
    """Puts the value into `outgoing/`. Functions from cells take along the globals that they use."""
    path = session_dir / "outgoing" / f"{uuid.uuid4().hex}.pickle"
    path.parent.mkdir(exist_ok=True)
    try:
        with store.Writer(path, secrets={}) as writer:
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
        values, lost = loading.load(store.Stored(path), careful)
        namespace.update(values)
    except (OSError, MemoryError, store.Unreadable) as error:
        lost = {"context": str(error) or type(error).__name__}
    return [f"The variable `context` could not be loaded: {reason}." for reason in lost.values()]


def decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    return data.decode(encoding, "replace")
