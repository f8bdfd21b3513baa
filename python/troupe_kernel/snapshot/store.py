"""The file format of snapshots and contexts.

    "TROUPE-VARS" | format version (u32) | pickle | JSON details | their length (u64) | SHA-256 of all that

The details list the chunks that hold the start of a long pickle, and the file holds the rest. They also hold
the headers of the pickle's frames, which come every 64 KiB and would make every chunk after an insertion
differ. Format 1 has neither.

Secrets from the environment are blanked in the pickle. The details say where, and reading fills them in.
Providers' keys are blanked for good, since no kernel is given them.
"""

import bisect
import hashlib
import io
import json
import os
import pickle
import re
import struct
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import keys, watchdog
from .chunks import BadChunk, Chunk, ChunkStore, Splitter

FORMAT = 2
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# The name under which a blanked provider's key is listed in `unfilled`.
PROVIDER_KEY = "key of a provider"

_MAGIC = b"TROUPE-VARS"
_HEAD = struct.Struct(f">{len(_MAGIC)}sI")
_LENGTH = struct.Struct(">Q")
_DIGEST_BYTES = 32
_FRAME = struct.Struct("<cQ")
_PIECE_BYTES = 1024 * 1024
# Shorter secrets are not blanked, since they are often plain words such as "postgres".
_SHORTEST_SECRET = 12


class Unreadable(Exception):
    pass


class Damaged(Unreadable):
    pass


def secrets_named(names: list[str]) -> dict[str, bytes]:
    """Longest first, so that one which contains another is still found whole."""
    values = [(name, os.fsencode(os.environ.get(name, ""))) for name in names]
    values.sort(key=lambda pair: -len(pair[1]))
    return {name: value for name, value in values if len(value) >= _SHORTEST_SECRET}


class Writer:
    """With no `chunks`, the whole pickle goes into the one file."""

    def __init__(self, path: Path, secrets: dict[str, bytes], chunks: ChunkStore | None = None) -> None:
        self._file = open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")  # noqa: SIM115
        self._secrets = secrets
        self._store = chunks
        self._splitter = Splitter()
        self._chunks: list[Chunk] = []
        self._frames: list[tuple[int, int]] = []
        self.held_key = False
        self._blanks: list[tuple[int, int, str, int]] = []
        self._digest = hashlib.sha256()
        self._offset = 0
        self.failure: OSError | None = None
        self._append(_HEAD.pack(_MAGIC, FORMAT))

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        if self._store:
            self._store.abandon()
        with suppress(OSError):
            self._file.close()

    def write(self, data: Any) -> None:
        """The pickler never splits a string between two writes."""
        if isinstance(data, bytes | bytearray):
            for name, secret in self._secrets.items():
                if secret in data:
                    places = [self._offset + found.start() for found in re.finditer(re.escape(secret), data)]
                    self._blanks += [(place, len(secret), name, _hint(secret)) for place in places]
                    data = data.replace(secret, b"*" * len(secret))
            for fingerprint in keys.fingerprints():
                if key := fingerprint.key_in(data):
                    data, self.held_key = data.replace(key, b"*" * len(key)), True
        view = memoryview(data.raw() if hasattr(data, "raw") else data)
        start = 0
        # Other data that starts this way is harmless, since reading puts these bytes back.
        if len(view) >= _FRAME.size and bytes(view[:1]) == pickle.FRAME:
            self._frames.append((self._offset, _FRAME.unpack_from(view)[1]))
            start = _FRAME.size
        self._offset += len(view)
        try:
            for place in range(start, len(view), _PIECE_BYTES):
                self._add(view[place : place + _PIECE_BYTES])
                watchdog.progress()
        except OSError as error:
            self.failure = error
            raise

    def finish(self, details: dict[str, Any], durable: bool = False) -> None:
        if self._store:
            self._chunks += map(self._store.add, self._splitter.finish())
            self._append(self._splitter.rest)
        own = {"python": PYTHON, "blanks": sorted(self._blanks), "held_key": self.held_key}
        encoded = json.dumps({**details, **own, "chunks": self._chunks, "frames": self._frames}).encode()
        self._append(encoded + _LENGTH.pack(len(encoded)))
        self._file.write(self._digest.digest())
        self._file.flush()
        watchdog.pause()
        if self._store:
            self._store.commit()
        if durable:
            os.fsync(self._file.fileno())

    def _add(self, piece: memoryview) -> None:
        if self._store:
            self._chunks += map(self._store.add, self._splitter.feed(piece))
        else:
            self._append(piece)

    def _append(self, data: bytes | bytearray | memoryview) -> None:
        self._digest.update(data)
        self._file.write(data)


class Stored:
    """A file whose checksums have been verified."""

    def __init__(self, path: Path, chunks: ChunkStore | None = None) -> None:
        self.path, self._store = path, chunks
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size - _DIGEST_BYTES
            if size < _HEAD.size + _LENGTH.size:
                raise Damaged("it is cut short")
            magic, version = _HEAD.unpack(file.read(_HEAD.size))
            if magic == _MAGIC and version > FORMAT:
                raise Unreadable(f"it has format {version}, from a newer Troupe; upgrade to read it")
            file.seek(0)
            digest = hashlib.sha256()
            while piece := file.read(min(_PIECE_BYTES, size - file.tell())):
                digest.update(piece)
                watchdog.progress()
            if magic != _MAGIC or file.read() != digest.digest():
                raise Damaged("its checksum is wrong")
        self.details = read_details(path)
        self._chunks: list[Chunk] = self.details.get("chunks", [])
        try:
            if chunks:
                chunks.verify(self._chunks)
        except BadChunk as error:
            raise Damaged(str(error)) from None
        self._secret_places = []
        self.unfilled = {PROVIDER_KEY} if self.details.get("held_key") else set()
        secrets = {name: os.fsencode(value) for name, value in os.environ.items()}
        for place, length, name, hint in self.details["blanks"]:
            secret = secrets.get(name, b"")
            if (len(secret), _hint(secret)) == (length, hint):
                self._secret_places.append((place, secret))
            else:
                self.unfilled.add(name)

    def open_pickle(self) -> io.BufferedReader:
        pieces = _with_frames(self._pieces(), self.details.get("frames", []))
        return io.BufferedReader(_PickleReader(pieces, self._secret_places), 64 * 1024)

    def _pieces(self) -> Iterator[bytes]:
        if self._store:
            yield from map(self._store.read, self._chunks)
        with open(self.path, "rb") as file:
            file.seek(_HEAD.size)
            # The details follow the pickle, but the unpickler stops before them.
            while piece := file.read(_PIECE_BYTES):
                yield piece


def read_details(path: Path) -> dict[str, Any]:
    """Without checking the file. Raises ValueError if they are damaged."""
    with open(path, "rb") as file:
        end = file.seek(max(0, os.fstat(file.fileno()).st_size - _DIGEST_BYTES - _LENGTH.size))
        if (length := int.from_bytes(file.read(_LENGTH.size), "big")) > end:
            raise ValueError("the details are longer than the file")
        file.seek(end - length)
        details: dict[str, Any] = json.loads(file.read(length))
    return details


def _with_frames(pieces: Iterator[bytes], frames: list[tuple[int, int]]) -> Iterator[bytes | memoryview]:
    """Puts the headers of the pickle's frames back at their offsets."""
    waiting, offset = deque(frames), 0
    for whole in pieces:
        piece = memoryview(whole)
        while waiting and (before := waiting[0][0] - offset) <= len(piece):
            yield piece[:before]
            yield _FRAME.pack(pickle.FRAME, waiting.popleft()[1])
            piece, offset = piece[before:], offset + before + _FRAME.size
        yield piece
        offset += len(piece)


class _PickleReader(io.RawIOBase):
    """Puts the secrets back as it reads. They are in the order of their places."""

    def __init__(self, pieces: Iterator[bytes | memoryview], secret_places: list[tuple[int, bytes]]) -> None:
        self._pieces, self._secret_places = filter(None, pieces), secret_places
        self._piece, self._offset = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        watchdog.progress()
        piece, view = self._piece or memoryview(next(self._pieces, b"")), memoryview(buffer)
        start, count = self._offset, min(len(piece), len(view))
        view[:count], self._piece, self._offset = piece[:count], piece[count:], start + count
        # Secrets never overlap, so at most one that begins before `start` can reach into this read.
        low = max(bisect.bisect_left(self._secret_places, (start,)) - 1, 0)
        high = bisect.bisect_left(self._secret_places, (start + count,))
        for place, secret in self._secret_places[low:high]:
            first, last = max(place, start), min(place + len(secret), start + count)
            if first < last:
                view[first - start : last - start] = secret[first - place : last - place]
        return count


def _hint(secret: bytes) -> int:
    """Enough to notice that a secret has changed, and too little to guess it from."""
    return zlib.crc32(secret) & 0xFFFF
