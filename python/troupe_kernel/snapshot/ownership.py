"""Saves objects that a module owns, such as an imported table, so that they stay shared with it.

The functions that rebuild them are named in stored files: never rename one.
"""

import importlib
import pickle
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..project import module_state
from ..project.reloading import RELOADER

# These modules only refer to values that belong elsewhere.
_NOT_OWNERS = ("builtins", "sys", "IPython", "troupe_kernel")
# Pickle finds these by name.
_NAMED = (type, ModuleType, FunctionType, BuiltinFunctionType)


@dataclass
class Owned:
    module: str
    # An attribute, or the attributes and keys that lead to a part of one.
    name: str | tuple[str, ...]
    value: object


def index(namespace: dict[str, Any]) -> dict[int, Owned]:
    """By id, the attributes of modules that have an identity: those that can change, and sentinels."""
    found = {id(vars(sys)[name]): Owned("sys", name, vars(sys)[name]) for name in ("path", "modules")}
    projects = []
    for name, module in list(sys.modules.items()):
        if not issubclass(type(module), ModuleType) or name.partition(".")[0] in _NOT_OWNERS:
            continue
        # A normal attribute access could trigger a lazy module.
        attributes = ModuleType.__getattribute__(module, "__dict__")
        if attributes is namespace or attributes.get("__name__") != name:
            continue
        for key, value in list(attributes.items()):
            if _has_identity(value) and not key.startswith("__") and id(value) not in found:
                found[id(value)] = Owned(name, key, value)
        if name in RELOADER.modules:
            projects.append((name, attributes))
    for name, attributes in projects:
        for path, value in _parts((), attributes):
            if _has_identity(value) and id(value) not in found:
                found[id(value)] = Owned(name, path, value)
    return found


def _has_identity(value: object) -> bool:
    kind: Any = type(value)
    return kind.__hash__ in (None, object.__hash__) and not issubclass(kind, _NAMED) and value is not None


def _parts(path: tuple[str, ...], holder: Mapping[Any, Any]) -> Iterator[tuple[tuple[str, ...], object]]:
    """Such as `RATES["eu"]` and `Shop.items`."""
    for key, value in list(holder.items()):
        if type(key) is str and not key.startswith("__"):
            # A class's methods and properties are not data.
            if path and not hasattr(type(value), "__get__"):
                yield (*path, key), value
            if len(path) < module_state.DEPTH:
                yield from _parts((*path, key), module_state.fields(value, RELOADER.modules))


def _find(owner: object, name: str | tuple[str, ...]) -> Any:
    """None if it is not there."""
    for key in (name,) if isinstance(name, str) else name:
        owner = dict.get(owner, key) if isinstance(owner, dict) else getattr(owner, key, None)
    return owner


def reduce(owned: Owned, with_contents: bool) -> Any:
    if with_contents:
        return _give_back, (owned.module, owned.name, RELOADER.digest(owned.module), owned.value)
    return _look_up, (owned.module, owned.name, type(owned.value).__qualname__)


def _look_up(module: str, name: str | tuple[str, ...], kind: str) -> object:
    found = _find(importlib.import_module(module), name)
    if type(found).__qualname__ != kind:
        raise TypeError(f"it cannot be saved, and {module}.{name} is no longer a {kind}")
    return found


def _give_back(module: str, name: str | tuple[str, ...], digest: int | None, saved: Any) -> object:
    """Returns the module's own object with the saved contents, or else makes `saved` the module's."""
    try:
        owner = importlib.import_module(module)
    except Exception:
        return saved
    fresh = _find(owner, name)
    if type(fresh) is type(saved) and (fresh is saved or _are_alike(fresh, saved)):
        return fresh
    # If the module's source has changed, keep its new value.
    if RELOADER.digest(module) != digest:
        return saved
    if type(fresh) is type(saved) and _refill(fresh, saved):
        return fresh
    if isinstance(name, str):
        setattr(owner, name, saved)
    return saved


def _are_alike(one: object, other: object) -> bool:
    with suppress(Exception):
        return pickle.dumps(one) == pickle.dumps(other)
    return False


def _refill(fresh: Any, saved: Any) -> bool:
    """In place, since the module's functions and its importers hold `fresh` too."""
    kind: Any = type(fresh)
    if isinstance(fresh, dict | set):
        fresh.clear()
        fresh.update(saved)
    elif isinstance(fresh, list | deque | bytearray):
        fresh.clear()
        fresh.extend(saved)
    elif kind.__module__ == "numpy":
        is_same_size = hasattr(fresh, "shape") and (fresh.shape, fresh.dtype) == (saved.shape, saved.dtype)
        if not (is_same_size and fresh.flags.writeable and fresh.flags.owndata):
            return False
        fresh[...] = saved
    elif hasattr(fresh, "__setstate__") and hasattr(saved, "__getstate__"):
        fresh.__setstate__(saved.__getstate__())
        return True
    elif not hasattr(fresh, "__dict__") or kind.__reduce__ is not object.__reduce__:
        return False
    if hasattr(fresh, "__dict__"):
        vars(fresh).clear()
        vars(fresh).update(vars(saved))
    return True
