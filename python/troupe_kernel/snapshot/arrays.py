"""Pickles views, such as numpy slices, so that they still share memory after a restore.

The functions that rebuild them are named in stored files: never rename one.
"""

import array as arrays
import gc
import mmap
import os
import sys
from types import MappingProxyType, ModuleType
from typing import Any

from ..project.folder import FOLDER

_DICT_VIEWS = {type({}.keys()): dict.keys, type({}.values()): dict.values, type({}.items()): dict.items}


class Views:
    """Use one for each pickler."""

    def __init__(self) -> None:
        self._numpy: Any = sys.modules.get("numpy")
        self._pandas: Any = sys.modules.get("pandas")
        # By id, the arrays to save as copies after all.
        self._copies: dict[int, object] = {}

    def reduce(self, value: Any) -> Any:
        """None for any other value."""
        kind = type(value)
        if kind in _DICT_VIEWS:
            return _DICT_VIEWS[kind], (gc.get_referents(value)[0],)
        if (
            kind is MappingProxyType
            and type(shown := gc.get_referents(value)[0]) is dict
            and "__doc__" not in shown
        ):
            return _proxy, (shown,)
        if kind is memoryview:
            return _reduce_memoryview(value)
        if self._numpy and issubclass(kind, self._numpy.ndarray):
            return self._reduce_array(value)
        if self._pandas and kind.__module__.startswith("pandas") and _copies_on_write(self._pandas):
            self._save_as_copies(value)
        return None

    def _reduce_array(self, array: Any) -> Any:
        numpy, root = self._numpy, array
        while isinstance(below := _below(root), numpy.ndarray):
            root = below
        if not (_is_plain(array) and _is_plain(root)):
            if type(array).__name__ == "MaskedArray" and _is_plain(root):
                return _masked, (array.view(numpy.ndarray), array.mask, array.fill_value, array.hardmask)
            if isinstance(below, mmap.mmap):
                raise TypeError("this kind of array cannot be tied to its mapped file again; map it again")
            return None
        if isinstance(below, mmap.mmap):
            if root is array:
                return _reduce_mapping(array)
        elif id(array) in self._copies or not array.size or (array.dtype.hasobject and array.dtype != object):
            return None
        elif root is array and type(below) in (bytearray, arrays.array):
            root = numpy.frombuffer(below, "u1")
            return _view, (below, *_window(array, root))
        if not _in_memory_order(root).flags.c_contiguous:
            return None
        if root is not array:
            return _view, (root, *_window(array, root))
        if array.flags.c_contiguous or array.flags.f_contiguous:
            return None
        # numpy would bring it back in another layout, and its views count on this one.
        ordered = _in_memory_order(array)
        self._copies[id(ordered)] = ordered
        return _view, (ordered, *_window(array, array))

    def _save_as_copies(self, frame: object) -> None:
        """Saves a frame's arrays as copies, since a pickle lacks the reference counts for copy-on-write."""
        parts, seen = [frame], {id(frame)}
        for part in parts:
            for inner in gc.get_referents(part):
                if isinstance(inner, self._numpy.ndarray):
                    self._copies[id(inner)] = inner
                elif id(inner) not in seen and (
                    type(inner) in (tuple, dict) or type(inner).__module__.startswith("pandas")
                ):
                    seen.add(id(inner))
                    parts.append(inner)


def _copies_on_write(pandas: ModuleType) -> bool:
    major = int(pandas.__version__.partition(".")[0])
    return major >= 3 or (major == 2 and pandas.options.mode.copy_on_write is True)


def _is_plain(array: object) -> bool:
    """Whether it is one of numpy's array types that hold nothing but their elements."""
    kind = type(array)
    is_numpys = kind.__module__.partition(".")[0] == "numpy"
    return is_numpys and kind.__name__ in ("ndarray", "memmap", "recarray", "matrix")


def _masked(data: Any, mask: Any, fill_value: Any, hard_mask: bool) -> Any:
    import numpy

    return numpy.ma.MaskedArray(data, mask, copy=False, fill_value=fill_value, hard_mask=hard_mask)


def _below(array: Any) -> Any:
    """The object that owns the array's memory. `as_strided` puts a helper object in between."""
    base = array.base
    if type(base) is memoryview:
        return base.obj
    return base.base if type(base).__name__ == "DummyArray" else base


def _in_memory_order(array: Any) -> Any:
    return array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def _window(array: Any, root: Any) -> tuple[Any, ...]:
    offset = array.__array_interface__["data"][0] - root.__array_interface__["data"][0]
    return type(array), array.shape, array.dtype, offset, array.strides, array.flags.writeable


def _view(
    root: Any, kind: type, shape: tuple[int, ...], dtype: Any, offset: int, strides: Any, is_writable: bool
) -> Any:
    import numpy

    memory = root if not isinstance(root, numpy.ndarray) or root.flags.forc else _in_memory_order(root)
    view: Any = numpy.ndarray.__new__(kind, shape, dtype, memory, offset, strides)
    if kind is numpy.memmap and type(root) is numpy.memmap:
        # It takes the file's name and mode from there, and the mapping that `flush` needs.
        view.__array_finalize__(root)
    if not is_writable:
        view.flags.writeable = False
    return view


def _reduce_mapping(array: Any) -> Any:
    if not getattr(array, "filename", None):
        raise TypeError("it maps memory or a file that has no name; map it again")
    if array.mode == "c":
        raise TypeError("it is a private mapping of a file, whose changes exist only in memory; map it again")
    # "w+" would empty the file.
    mode, order = "r" if array.mode == "r" else "r+", "C" if array.flags.c_contiguous else "F"
    path = FOLDER.portable(os.fspath(array.filename))
    return _map, (path, array.dtype, mode, array.offset, array.shape, order, array.offset + array.nbytes)


def _map(path: str, dtype: Any, mode: Any, offset: int, shape: tuple[int, ...], order: Any, end: int) -> Any:
    import numpy

    path = FOLDER.resolve(path)
    # numpy would pad it with zeros.
    if os.path.getsize(path) < end:
        raise ValueError(f"the mapped file {path} has become shorter")
    return numpy.memmap(path, dtype, mode, offset, shape, order)


def _reduce_memoryview(view: memoryview) -> Any:
    owner = view.obj
    if type(owner) is bytes and view.c_contiguous and view.nbytes:
        return _memoryview, (view.tobytes(), 0, view.nbytes, view.format, view.shape)
    if type(owner) is bytes:
        return None
    if view.readonly or not view.c_contiguous or not view.nbytes:
        raise TypeError("this memoryview cannot be tied to its memory again; make it again")
    start = _address(view) - _address(owner)
    return _memoryview, (owner, start, view.nbytes, view.format, view.shape)


def _address(memory: Any) -> int:
    import ctypes

    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _memoryview(owner: Any, start: int, length: int, format: Any, shape: tuple[int, ...]) -> Any:
    return memoryview(owner).cast("B")[start : start + length].cast(format, shape)


def _proxy(shown: dict[Any, Any]) -> Any:
    return MappingProxyType(shown)
