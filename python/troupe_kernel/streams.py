"""Keeps standard output and standard error working, whatever an earlier cell did to them."""

import io
import sys
from contextlib import suppress
from typing import Any

_DESCRIPTORS = {"stdout": 1, "stderr": 2}


class Streams:
    def __init__(self) -> None:
        # New streams, because the template's have cached that their descriptors are seekable.
        self._real = {name: _open(name) for name in _DESCRIPTORS}
        # A cell's own wrapper around a real stream would close that stream when it is collected.
        self._wrappers: list[object] = []

    def restore(self) -> None:
        for name in _DESCRIPTORS:
            current = getattr(sys, name, None)
            if current is not self._real[name] and _descriptor_of(current) in _DESCRIPTORS.values():
                self._wrappers.append(current)
            # A cell has closed or detached it.
            if _descriptor_of(self._real[name]) is None:
                with suppress(OSError):
                    self._real[name] = _open(name)
            setattr(sys, name, self._real[name])

    def flush(self) -> None:
        for name in _DESCRIPTORS:
            with suppress(Exception):
                getattr(sys, name).flush()


def _open(name: str) -> io.TextIOWrapper:
    file = io.FileIO(_DESCRIPTORS[name], "w", closefd=False)
    file.name = f"<{name}>"
    stream = io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)
    vars(stream)["mode"] = "w"
    setattr(sys, f"__{name}__", stream)
    setattr(sys, name, stream)
    return stream


def _descriptor_of(stream: Any) -> int | None:
    with suppress(Exception):
        return int(stream.fileno())
    return None
