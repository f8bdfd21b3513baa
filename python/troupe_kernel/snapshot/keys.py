"""Recognizes providers' keys by fingerprint. The node sends only a key's first bytes, length and hash."""

import functools
import hashlib
import json
import os
from dataclasses import dataclass

from . import watchdog

_FINGERPRINTS_VARIABLE = "TROUPE_KEY_MARKS"


@dataclass(frozen=True)
class Fingerprint:
    start: bytes
    length: int
    digest: bytes

    def key_in(self, data: bytes | bytearray) -> bytes | None:
        place = data.find(self.start)
        while place >= 0:
            candidate = data[place : place + self.length]
            if hashlib.sha256(candidate).digest() == self.digest:
                return bytes(candidate)
            watchdog.progress()
            place = data.find(self.start, place + 1)
        return None


@functools.cache
def fingerprints() -> list[Fingerprint]:
    """The first call removes them from the environment."""
    sent = json.loads(os.environ.pop(_FINGERPRINTS_VARIABLE, "[]"))
    return [
        Fingerprint(bytes.fromhex(start), length, bytes.fromhex(digest)) for start, length, digest in sent
    ]
