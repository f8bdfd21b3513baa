"""Stores a pickle as chunks that are named for their content, so that a save writes only what has changed.

The names are those that moves and failover give their own chunks. A chunk that the agent's context file
already holds is not stored again.
"""

import functools
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .. import system
from . import watchdog

_SHORTEST, _LONGEST = 128 * 1024, 512 * 1024
_SEARCH_STEP = 16 * 1024
# Any odd number of 16 bytes, and any two bytes, would do. Changing them makes the next save write it all.
_MULTIPLIER = 0x9E3779B97F4A7C15F39CC0605CEDC835
_BOUNDARY = b"\x5a\xc3"
_WINDOW = 32
_CONTEXT_INDEX = "context.index"

# A chunk's name and length, and its offset if it is in the context file.
Chunk = tuple[str, int, int | None]


class BadChunk(Exception):
    pass


class Splitter:
    """Cuts a stream where its content says, so that an insertion changes only the chunks around it."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, data: bytes | memoryview) -> Iterator[bytearray]:
        self.rest += data
        while len(self.rest) >= _LONGEST:
            yield self._take(self._boundary() or _LONGEST)

    def finish(self) -> Iterator[bytearray]:
        """Leaves in `rest` what comes after the last boundary."""
        while length := self._boundary():
            yield self._take(length)

    def _take(self, length: int) -> bytearray:
        chunk = self.rest[:length]
        del self.rest[:length]
        return chunk

    def _boundary(self) -> int | None:
        """A kernel may run on any Python, so this cannot use a compiled chunker.

        One multiplication does a rolling hash's work: each byte of the product depends on the 16 before it.
        """
        for start in range(_SHORTEST, min(len(self.rest), _LONGEST), _SEARCH_STEP):
            block = self.rest[start - _WINDOW : start + _SEARCH_STEP]
            product = int.from_bytes(block, "little") * _MULTIPLIER
            found = product.to_bytes(len(block) + _WINDOW, "little").find(_BOUNDARY, _WINDOW, len(block))
            if found >= 0:
                return start - _WINDOW + found
        return None


class ChunkStore:
    """The `chunks/` folder of one agent. A chunk appears there only once it is whole on disk."""

    def __init__(self, snapshots: Path, context: Path | None) -> None:
        self._folder = snapshots / "chunks"
        self._index_file = snapshots / _CONTEXT_INDEX
        self._context = context
        self._unsynced: set[str] = set()

    def exists(self) -> bool:
        return self._folder.exists()

    def add(self, data: bytearray) -> Chunk:
        """The chunk counts only after `commit`."""
        name = _name(data)
        if (offset := self._context_index.get(name)) is not None:
            return name, len(data), offset
        if name not in self._unsynced and _size(self._folder / name) != len(data):
            with suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)
            self._unsynced.add(name)
            with open(self._folder / f"{name}.tmp", "wb", opener=_private) as file:
                file.write(data)
        return name, len(data), None

    def commit(self) -> None:
        """Syncing after all the writes costs far less than syncing after each."""
        for name in self._unsynced:
            system.sync(self._folder / f"{name}.tmp")
        for name in self._unsynced:
            os.rename(self._folder / f"{name}.tmp", self._folder / name)
        if self._unsynced:
            system.sync(self._folder)
        self._unsynced.clear()

    def abandon(self) -> None:
        while self._unsynced:
            with suppress(OSError):
                os.unlink(self._folder / f"{self._unsynced.pop()}.tmp")

    def read(self, chunk: Chunk) -> bytes:
        """Empty if it is missing."""
        watchdog.progress()
        name, length, offset = chunk
        path = self._folder / name if offset is None else self._context
        try:
            with open(path or "", "rb") as file:
                file.seek(offset or 0)
                return file.read(length)
        except FileNotFoundError:
            return b""

    def verify(self, chunks: list[Chunk]) -> None:
        """Removes those that are damaged, so that no later save counts on them."""
        damaged = [chunk for chunk in chunks if _name(self.read(chunk)) != chunk[0]]
        for name, _, offset in damaged:
            with suppress(OSError):
                os.unlink(self._folder / name if offset is None else self._index_file)
        if damaged:
            raise BadChunk(f"its chunk {damaged[0][0]} is missing or has changed")

    def keep_only(self, names: set[str]) -> None:
        for name in set(os.listdir(self._folder)) - names:
            os.unlink(self._folder / name)

    @functools.cached_property
    def _context_index(self) -> dict[str, int]:
        """Where each chunk of the context file starts. That file never changes."""
        index: dict[str, int] = {}
        if not self._context:
            return index
        with suppress(OSError, ValueError):
            return dict(json.loads(self._index_file.read_bytes()))
        with suppress(OSError), open(self._context, "rb") as file:
            splitter, offset = Splitter(), 0
            while data := file.read(_LONGEST):
                watchdog.progress()
                for chunk in splitter.feed(data):
                    index[_name(chunk)], offset = offset, offset + len(chunk)
            for chunk in splitter.finish():
                index[_name(chunk)], offset = offset, offset + len(chunk)
            self._index_file.write_text(json.dumps(index))
        return index


def _name(data: bytes | bytearray) -> str:
    return hashlib.sha256(data).hexdigest()[:40]


def _size(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return os.path.getsize(path)
    return None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
