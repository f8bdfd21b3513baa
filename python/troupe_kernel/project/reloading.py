"""Reloads the project's modules when their files change, so no cell checks an edit against old code."""

import ast
import os
import sys
import sysconfig
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source, resolve_name
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ..signals import DRIVER_FOLDER
from . import interpreter, module_state

_NOT_THE_PROJECT = (DRIVER_FOLDER, sysconfig.get_path("stdlib") + os.sep)
_MOST_NAMED = 8
_ABSENT = object()


@dataclass
class _Loaded:
    module: ModuleType
    loader: SourceFileLoader
    stamp: tuple[int, ...]
    source: bytes
    initial: dict[str, module_state.Initial] = field(default_factory=dict)
    # Why the file as of `stamp` would not load.
    failure: str | None = None

    @cached_property
    def imports(self) -> set[str]:
        return _imports(self.source, self.module)


class Reloader:
    def __init__(self) -> None:
        # In the order in which they finished loading, which puts a module after those that it imports.
        self.modules: dict[str, _Loaded] = {}
        # By module, the attributes that cells have imported from it, and under which names.
        self._imported: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._assigned: set[str] = set()
        # Earlier versions of functions and classes, which variables may still hold.
        self._earlier: dict[tuple[str, str], list[object]] = defaultdict(list)

    def install(self) -> None:
        """Hooks imports to record each file at once. A later check would miss an edit in the same cell."""
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            path, loaded = os.fspath(loader.path), None
            is_library = path.startswith(_NOT_THE_PROJECT) or f"-packages{os.sep}" in path
            if type(loader) is SourceFileLoader and not is_library:
                with suppress(OSError):
                    loaded = _Loaded(module, loader, _stamp(path), Path(path).read_bytes())
                    # Python trusts its bytecode after an edit that keeps the file's size and second.
                    if os.stat(cached := cache_from_source(path)).st_mtime_ns <= os.stat(path).st_ctime_ns:
                        os.unlink(cached)
            execute(loader, module)
            if loaded:
                self.modules.pop(loader.name, None)
                self.modules[loader.name] = loaded
                loaded.initial = module_state.note(vars(module), self.modules)

        SourceFileLoader.exec_module = exec_module  # type: ignore[assignment, method-assign]

    def digest(self, module: str) -> int | None:
        """A checksum of the source that a project module was loaded from."""
        return zlib.crc32(self.modules[module].source) if module in self.modules else None

    def saved(self) -> dict[str, Any]:
        """The imports and assignments of past cells, for a snapshot."""
        imported = {name: sorted(names) for name, names in self._imported.items() if name in self.modules}
        return {"imported": imported, "assigned": sorted(self._assigned)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._assigned.update(saved.get("assigned", ()))
        for module, names in saved.get("imported", {}).items():
            self._imported[module].update((name, variable) for name, variable in names)
            # Only loaded modules are watched, and restoring a constant does not import its module.
            with suppress(BaseException):
                import_module(module)

    def note_cell(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            match node:
                case ast.Import(names=names):
                    self._imported |= {
                        each.name: self._imported[each.name] for each in names if "." in each.name
                    }
                case ast.ImportFrom(module=str(module), names=names):
                    self._imported[module] |= {(each.name, each.asname or each.name) for each in names}
                case (
                    ast.Attribute(ctx=ast.Store(), attr=key)
                    | ast.Subscript(ctx=ast.Store(), slice=ast.Constant(value=str(key)))
                ):
                    self._assigned.add(key)

    def reload_changed(self, namespace: dict[str, Any]) -> list[str]:
        """Also reloads the modules that import those. Returns notices for the model."""
        self.modules = {name: it for name, it in self.modules.items() if sys.modules.get(name) is it.module}
        changed = {name for name, loaded in self.modules.items() if _has_changed(loaded)}
        reloaded: list[str] = []
        reset: list[str] = []
        for name in self._in_import_order(changed) if changed else ():
            loaded = self.modules[name]
            if name in changed or (reloaded and (loaded.failure or not loaded.imports.isdisjoint(reloaded))):
                loaded.failure = self._reload(name, loaded, namespace, reset)
                reloaded += [] if loaded.failure else [name]
        notices = [
            f"The kernel still has the old code of {name}. The new fails: {loaded.failure}"
            for name, loaded in self.modules.items()
            if loaded.failure
        ]
        if reloaded:
            notices.append(f"Reloaded after a change on disk: {_listed(reloaded)}.")
        if reset:
            notices.append(f"That reset what had changed in {_listed(list(dict.fromkeys(reset)))}.")
        return notices

    def _in_import_order(self, changed: set[str]) -> list[str]:
        """An edit may add an import of a module that was loaded later, and that has changed too."""
        order: dict[str, None] = {}
        seen: set[str] = set()

        def visit(name: str) -> None:
            seen.add(name)
            loaded = self.modules[name]
            if name in changed or loaded.failure:
                with suppress(OSError, SyntaxError, ValueError):
                    added = _imports(Path(loaded.loader.path).read_bytes(), loaded.module) - loaded.imports
                    for other in sorted(added & self.modules.keys() - seen):
                        visit(other)
            order[name] = None

        for name in self.modules:
            if name not in seen:
                visit(name)
        return list(order)

    def _reload(self, name: str, loaded: _Loaded, namespace: dict[str, Any], reset: list[str]) -> str | None:
        """Returns why it failed. The module is then as it was."""
        attributes = vars(loaded.module)
        old = dict(attributes)
        for key, value in old.items():
            if not key.startswith("__") and value is not sys.modules.get(f"{name}.{key}", _ABSENT):
                del attributes[key]
        try:
            loaded.loader.exec_module(loaded.module)
        except BaseException as error:
            attributes.clear()
            attributes.update(old)
            return f"{type(error).__name__}: {error}"
        own = {key: value for key, value in old.items() if type(value) is not ModuleType}
        module_state.Carrier(self.modules, self._assigned, reset).carry(name, loaded.initial, own, attributes)
        self._update_holders(name, old, attributes, namespace)
        return None

    def _update_holders(
        self, name: str, old: dict[str, Any], new: dict[str, Any], namespace: dict[str, Any]
    ) -> None:
        update_generic = _updater()
        replacements = {}
        for key in old.keys() & new.keys():
            value = old[key]
            if isinstance(value, type | FunctionType) and value.__module__ == name and value is not new[key]:
                replacements[id(value)] = new[key]
                self._earlier[name, key].append(value)
                for earlier in self._earlier[name, key]:
                    # Some classes, such as enumerations, refuse a part of it.
                    with suppress(Exception):
                        update_generic(earlier, new[key])
                if isinstance(new[key], type) and issubclass(new[key], Enum):
                    _compare_by_name([*self._earlier[name, key], new[key]])
        namespace.update({key: replacements[id(v)] for key, v in namespace.items() if id(v) in replacements})
        imported = self._imported[name]
        for key, variable in imported | {
            (key, key) for key in old if ("*", "*") in imported and key[0] != "_"
        }:
            if key in old and key in new and _is_same(namespace.get(variable, _ABSENT), old[key]):
                namespace[variable] = new[key]


RELOADER = Reloader()


def _imports(source: bytes, module: ModuleType) -> set[str]:
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), module.__package__)
                names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return names


def _compare_by_name(versions: list[Any]) -> None:
    """Variables may hold members of an enum's old versions, which would otherwise compare as unequal."""
    for version in versions:
        if not issubclass(version, int | str):
            version.__eq__ = lambda one, other: type(other) in versions and one.name == other.name


def _is_same(one: object, other: object) -> bool:
    """Constants compare by value, since one restored from a snapshot is a different object."""
    return one is other or (type(one) is type(other) and type(one) in module_state.CONSTANTS and one == other)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _stamp(path: str) -> tuple[int, ...]:
    found = os.stat(path)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@cache
def _updater() -> Callable[[object, object], None]:
    """Cached, since keeping the packages apart looks at every loaded module."""
    with interpreter.own_packages_first():
        from IPython.extensions.autoreload import update_generic
    update: Callable[[object, object], None] = update_generic
    return update


def _has_changed(loaded: _Loaded) -> bool:
    """Whether the contents differ. A deleted file is unchanged. Any write clears an earlier failure."""
    with suppress(OSError):
        if (stamp := _stamp(loaded.loader.path)) != loaded.stamp:
            loaded.stamp, loaded.failure = stamp, None
            return Path(loaded.loader.path).read_bytes() != loaded.source
    return False
