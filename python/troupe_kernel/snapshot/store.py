"""The file format of snapshots and contexts, and the generations in a `snapshots/` folder.

    "TROUPE-VARS" | format version (u32) | pickle | JSON details | their length (u64) | SHA-256 of all that

Secrets from the environment are blanked in the pickle. The details say where, and reading fills them in.
Providers' keys are blanked for good, since no kernel is given them.
"""

import bisect
import hashlib
import io
import json
import os
import re
import struct
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import system
from . import keys, watchdog

FORMAT = 1
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# The name under which a blanked provider's key is listed in `unfilled`.
PROVIDER_KEY = "key of a provider"

_MAGIC = b"TROUPE-VARS"
_HEAD = struct.Struct(f">{len(_MAGIC)}sI")
_LENGTH = struct.Struct(">Q")
_DIGEST_BYTES = 32
_CHUNK_BYTES = 1024 * 1024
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
    def __init__(self, path: Path, secrets: dict[str, bytes]) -> None:
        self._file = open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")  # noqa: SIM115
        self._secrets = secrets
        self.held_key = False
        self._blanks: list[tuple[int, int, str, int]] = []
        self._digest = hashlib.sha256()
        self._offset = -_HEAD.size
        self.failure: OSError | None = None
        self._append(_HEAD.pack(_MAGIC, FORMAT))

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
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
        self._append(data.raw() if hasattr(data, "raw") else data)

    def finish(self, details: dict[str, Any], durable: bool = False) -> None:
        own = {"python": PYTHON, "blanks": sorted(self._blanks), "held_key": self.held_key}
        encoded = json.dumps({**details, **own}).encode()
        self._append(encoded + _LENGTH.pack(len(encoded)))
        self._file.write(self._digest.digest())
        self._file.flush()
        if durable:
            watchdog.pause()
            os.fsync(self._file.fileno())

    def _append(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _CHUNK_BYTES):
            chunk = view[start : start + _CHUNK_BYTES]
            self._digest.update(chunk)
            try:
                self._file.write(chunk)
            except OSError as error:
                self.failure = error
                raise
            watchdog.progress()
        self._offset += len(view)


class Stored:
    """A file whose checksum has been verified."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size - _DIGEST_BYTES
            if size < _HEAD.size + _LENGTH.size:
                raise Damaged("it is cut short")
            magic, version = _HEAD.unpack(file.read(_HEAD.size))
            if magic == _MAGIC and version > FORMAT:
                raise Unreadable(f"it has format {version}, from a newer Troupe; upgrade to read it")
            file.seek(0)
            digest = hashlib.sha256()
            while chunk := file.read(min(_CHUNK_BYTES, size - file.tell())):
                digest.update(chunk)
                watchdog.progress()
            if magic != _MAGIC or file.read() != digest.digest():
                raise Damaged("its checksum is wrong")
            file.seek(size - _LENGTH.size)
            (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
            file.seek(size - _LENGTH.size - length)
            self.details: dict[str, Any] = json.loads(file.read(length))
        self._secret_places = []
        self.unfilled = {PROVIDER_KEY} if self.details.get("held_key") else set()
        secrets = {name: os.fsencode(value) for name, value in os.environ.items()}
        for place, length, name, hint in self.details["blanks"]:
            secret = secrets.get(name, b"")
            if (len(secret), _hint(secret)) == (length, hint):
                self._secret_places.append((place + _HEAD.size, secret))
            else:
                self.unfilled.add(name)

    def open_pickle(self) -> io.BufferedReader:
        file = _SecretReader(self.path)
        file.secret_places = self._secret_places
        file.seek(_HEAD.size)
        return io.BufferedReader(file, 64 * 1024)


class _SecretReader(io.FileIO):
    """Puts the secrets back as it reads."""

    # In the order of their places.
    secret_places: list[tuple[int, bytes]]

    def readinto(self, buffer: Any) -> int:
        watchdog.progress()
        view, start = memoryview(buffer)[:_CHUNK_BYTES], self.tell()
        count = super().readinto(view) or 0
        # Secrets never overlap, so at most one that begins before `start` can reach into this read.
        low = max(bisect.bisect_left(self.secret_places, (start,)) - 1, 0)
        high = bisect.bisect_left(self.secret_places, (start + count,))
        for place, secret in self.secret_places[low:high]:
            first, last = max(place, start), min(place + len(secret), start + count)
            if first < last:
                view[first - start : last - start] = secret[first - place : last - place]
        return count


def _hint(secret: bytes) -> int:
    """Enough to notice that a secret has changed, and too little to guess it from."""
    return zlib.crc32(secret) & 0xFFFF


class Folder:
    """Files are named GENERATION.snapshot, or .tmp while written, .damaged, or .kept after a poor restore."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        # Parents are not created, so a deleted session folder stays deleted.
        with suppress(FileExistsError):
            os.mkdir(self.path, 0o700)

    def file(self, generation: int, kind: str) -> Path:
        return self.path / f"{generation:012}.{kind}"

    def generations(self, kind: str | None = "snapshot") -> list[int]:
        """Newest first."""
        names = (name.partition(".") for name in os.listdir(self.path))
        return sorted(
            (int(stem) for stem, _, end in names if stem.isdigit() and kind in (None, end)), reverse=True
        )

    def publish(self, generation: int, durable: bool) -> None:
        """Makes the temporary file the newest snapshot, and keeps one older snapshot."""
        os.rename(self.file(generation, "tmp"), self.file(generation, "snapshot"))
        if durable:
            system.sync(self.path)
        for old in self.generations()[2:]:
            self.file(old, "snapshot").unlink(missing_ok=True)

    def remove_temp_files(self, up_to: int) -> None:
        for generation in self.generations("tmp"):
            if generation <= up_to:
                self.file(generation, "tmp").unlink(missing_ok=True)

    def keep(self, generation: int) -> Path:
        """Keeps a snapshot under a name that later saves do not delete."""
        original, kept = self.file(generation, "snapshot"), self.file(generation, "kept")
        if not kept.exists():
            try:
                os.link(original, kept)
            except OSError:
                original.rename(kept)
        return kept
