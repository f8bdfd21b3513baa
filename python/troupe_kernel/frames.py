"""Length-prefixed JSON. The frames are defined in `transport/protocol/src/kernel.rs`."""

import json
import socket
import struct
from collections.abc import Iterator
from typing import Any

VERSION = 1
FRAME_BYTES = 32 * 1024 * 1024
HEADER = struct.Struct(">I")

Frame = dict[str, Any]

_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


def encode(frame: Frame) -> bytes:
    body = _to_json(frame).encode("utf-8", "replace")
    if len(body) > FRAME_BYTES:
        raise RuntimeError(
            f"{len(body)} bytes is past the limit of {FRAME_BYTES} for one call; put the data in a file"
        )
    return HEADER.pack(len(body)) + body


def decode(body: bytes | bytearray) -> Frame:
    frame: Frame = _from_json(body.decode())
    return frame


def batches(channel: socket.socket) -> Iterator[list[Frame]]:
    """The frames that have arrived together, until the other side closes."""
    buffer = bytearray()
    while chunk := channel.recv(64 * 1024):
        buffer += chunk
        batch = []
        while len(buffer) >= HEADER.size and len(buffer) >= (
            end := HEADER.size + HEADER.unpack_from(buffer)[0]
        ):
            batch.append(decode(buffer[HEADER.size : end]))
            del buffer[:end]
        if batch:
            yield batch
