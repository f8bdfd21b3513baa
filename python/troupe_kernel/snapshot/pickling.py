"""How values are written. The functions that rebuild them are named in stored files: never rename one."""

import functools
import importlib
import io
import linecache
import os
import pickle
import re
import sys
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from . import ownership, watchdog
from .arrays import Views

PROTOCOL = 5
_FUNCTION_ATTRIBUTES = (
    "__annotations__",
    "__defaults__",
    "__dict__",
    "__doc__",
    "__kwdefaults__",
    "__module__",
    "__qualname__",
)
_CACHED_FUNCTION = type(functools.lru_cache(len))


class ValuePickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """cloudpickle, less what is unsafe to restore, plus what it lacks."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is os.environ or value is os.environb:
            return getattr, (os, "environ" if value is os.environ else "environb")
        if issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO):
            for name in ("stdin", "stdout", "stderr"):
                if value is getattr(sys, f"__{name}__"):
                    return getattr, (sys, name)
            raise TypeError("a file object cannot be saved or passed on; keep its path instead")
        if issubclass(kind, ModuleType) and id(sys.modules.get(value.__name__)) == id(value):
            return _import, (value.__name__, _submodules(value))
        if kind is _CACHED_FUNCTION and value.__module__ == "__main__":
            return _cache_function, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if kind is re.Match:
            return _reduce_match(value)
        if issubclass(kind, BaseException) and _has_its_own_arguments(kind):
            return _make_exception, (kind, value.args), vars(value) or None
        return super().reducer_override(value)


class NamespacePickler(ValuePickler):
    """Functions from cells stay bound to the live globals, instead of taking a copy of them."""

    def __init__(self, file: Any, namespace: dict[str, Any]) -> None:
        super().__init__(file)
        self._namespace = namespace
        # True while only modules and built-in data have been seen. Those are certain to load again.
        self.plain = True

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if not issubclass(kind, ModuleType) and value is not _import:
            self.plain = False
        if kind is FunctionType and value.__globals__ is self._namespace:
            source = linecache.cache.get(value.__code__.co_filename)
            state = {name: getattr(value, name) for name in _FUNCTION_ATTRIBUTES}
            arguments = (value.__code__, value.__name__, value.__closure__, source)
            return _make_function, arguments, state, None, None, _function_setstate
        if kind is CellType:
            # An empty cell has no contents to read.
            with suppress(ValueError):
                return _make_cell, (), (value.cell_contents,), None, None, _cell_setstate
            return _make_cell, ()
        return super().reducer_override(value)


class SnapshotPickler(NamespacePickler):
    """Also preserves sharing: between a view and its memory, and between an object and its module."""

    def __init__(
        self, file: Any, namespace: dict[str, Any], reductions: dict[int, tuple[object, Any]]
    ) -> None:
        self._owned = ownership.index(namespace)
        # The owned object whose contents come next.
        self._contents: object = None
        self._views = Views()
        self._reductions = reductions
        super().__init__(file, namespace)

    def persistent_id(self, value: object) -> ownership.Owned | None:
        """The only hook that pickle calls for dicts and lists too."""
        owned = self._owned.get(id(value))
        if owned and value is self._contents:
            self._contents = owned = None
        return owned

    def reducer_override(self, value: Any) -> Any:
        watchdog.note_type(type(value))
        if type(value) is ownership.Owned:
            with_contents = value.module != "sys" and self._can_pickle(value.value)
            self._contents = value.value if with_contents else None
            reduced = ownership.reduce(value, with_contents)
        elif id(value) in self._reductions:
            reduced = self._reductions[id(value)][1]
        elif not (reduced := self._views.reduce(value)):
            return super().reducer_override(value)
        self.plain = False
        return reduced

    def _can_pickle(self, value: object) -> bool:
        try:
            _Trial(self._namespace, self._reductions).dump(value)
        except Exception:
            return False
        return True


class _Trial(NamespacePickler):
    def __init__(self, namespace: dict[str, Any], reductions: dict[int, tuple[object, Any]]) -> None:
        super().__init__(Discard(), namespace)
        self._reductions = reductions

    def reducer_override(self, value: Any) -> Any:
        watchdog.note_type(type(value))
        prepared = self._reductions.get(id(value))
        return prepared[1] if prepared else super().reducer_override(value)


class Discard:
    """A file for finding out whether a value can be pickled."""

    def write(self, _: object) -> None:
        watchdog.progress()


def _submodules(package: ModuleType) -> list[str]:
    prefix = f"{package.__name__}."
    return [name for name in list(sys.modules) if name.startswith(prefix) and not name.endswith(".__main__")]


def _import(name: str, submodules: list[str]) -> ModuleType:
    module = importlib.import_module(name)
    for submodule in submodules:
        # Packages also list modules that they have made up, and which no import finds.
        with suppress(Exception):
            importlib.import_module(submodule)
    return module


def _make_function(
    code: CodeType, name: str, closure: tuple[CellType, ...] | None, source: Any
) -> FunctionType:
    if source:
        linecache.cache[code.co_filename] = source
    return FunctionType(code, vars(sys.modules["__main__"]), name, None, closure)


def _function_setstate(function: FunctionType, state: dict[str, Any]) -> None:
    for name, value in state.items():
        setattr(function, name, value)


def _make_cell() -> CellType:
    return CellType()


def _cell_setstate(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def _cache_function(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_match(match: re.Match[Any]) -> Any:
    for method in ("search", "match", "fullmatch"):
        for start in (match.pos, match.start()):
            arguments = (match.string, start, match.endpos)
            again = getattr(match.re, method)(*arguments)
            if again and again.regs == match.regs:
                return getattr(match.re, method), arguments
    raise pickle.PicklingError("this match cannot be repeated")


def _has_its_own_arguments(kind: type[BaseException]) -> bool:
    """Pickle would call such a class with `args`, which are rarely what its `__init__` takes."""
    is_default = kind.__reduce__ is BaseException.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
    return is_default and isinstance(kind.__init__, FunctionType)


def _make_exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *arguments)
