"""The latest real result of each tool for each set of arguments, as files in the session folder."""

import hashlib
import io
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..host import HOST
from ..snapshot import store
from ..snapshot.pickling import ValuePickler
from . import values

RESULT_BYTES = 8 * 1024 * 1024
ALL_BYTES = 64 * 1024 * 1024
RESULTS = 1_000


class Miss(Exception):
    pass


class Entry:
    """Made before the tool runs, which may change its arguments."""

    def __init__(self, tool: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._path: Path | None = None
        with suppress(Exception):
            self._path = HOST.session_dir / "tool-cache" / _digest((tool, args, kwargs)).hex()

    def put(self, value: object) -> None:
        """A result that cannot be kept is still the call's result, so this never raises."""
        if self._path is None:
            return
        temporary = self._path.with_name(f"{os.urandom(16).hex()}.tmp")
        with suppress(Exception):
            try:
                self._path.parent.mkdir(mode=0o700, exist_ok=True)
                values.write(temporary, value, RESULT_BYTES, at=time.time())
                temporary.replace(self._path)
            finally:
                temporary.unlink(missing_ok=True)
            _FREE_SPACE.take(self._path)

    def get(self, life: float) -> tuple[Any, float]:
        """The result, and its age in seconds."""
        if self._path is None:
            raise Miss("the arguments cannot be pickled, so they cannot be compared")
        if not self._path.exists():
            raise Miss("there is no earlier result for these arguments")
        stored = store.Stored(self._path)
        if not 0 <= (age := time.time() - stored.details["at"]) < life:
            raise Miss(f"the last result is past its life of {life:g} s")
        return values.read(stored), age


def _digest(value: Any) -> bytes:
    """Equal values get equal digests. Their pickles may differ, since those depend on order and identity."""
    kind = type(value)
    if isinstance(value, dict):
        parts = sorted(_digest(item) for item in value.items())
    elif kind in (set, frozenset):
        parts = sorted(map(_digest, value))
    elif kind in (list, tuple):
        parts = list(map(_digest, value))
    elif value is None or kind in (bool, int, float, str, bytes):
        parts = [ascii(value).encode()]
    elif hasattr(kind, "__dataclass_fields__"):
        parts = [_digest({name: getattr(value, name) for name in kind.__dataclass_fields__})]
    else:
        ValuePickler(file := io.BytesIO()).dump(value)
        parts = [file.getvalue()]
    name = "dict" if isinstance(value, dict) else kind.__qualname__
    return hashlib.sha256(b"\0".join([name.encode(), *parts])).digest()


class _FreeSpace:
    """Tracks the cache's free space. When it runs out, the oldest results go until a tenth is free."""

    results = 0
    size = 0

    def take(self, added: Path) -> None:
        self.results -= 1
        self.size -= added.stat().st_size
        if self.results >= 0 and self.size >= 0:
            return
        with os.scandir(added.parent) as entries:
            newest_first = sorted(entries, key=lambda entry: -entry.stat().st_mtime_ns)
        self.results, self.size = RESULTS, ALL_BYTES
        for entry in newest_first:
            size = entry.stat().st_size
            if self.results > RESULTS // 10 and self.size - size >= ALL_BYTES // 10:
                self.results, self.size = self.results - 1, self.size - size
            else:
                os.unlink(entry.path)


_FREE_SPACE = _FreeSpace()
