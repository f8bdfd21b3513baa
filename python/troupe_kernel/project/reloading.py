"""Reloads the project's modules when their files change, so no cell checks an edit against old code."""

import ast
import os
import sys
import sysconfig
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source, resolve_name
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ..signals import DRIVER_FOLDER

_NOT_THE_PROJECT = (DRIVER_FOLDER, sysconfig.get_path("stdlib") + os.sep)
_CONSTANTS = (bool, int, float, str, bytes, type(None))
_NAMED_MODULES = 8
_ABSENT = object()


@dataclass
class _Loaded:
    module: ModuleType
    loader: SourceFileLoader
    stamp: tuple[int, ...]
    source: bytes
    # Its attributes as its own code left them.
    initial: dict[str, Any] = field(default_factory=dict)
    # Why the file as of `stamp` would not load.
    failure: str | None = None

    @cached_property
    def imports(self) -> set[str]:
        names = set()
        for node in ast.walk(ast.parse(self.source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), self.module.__package__)
                    names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
        return names


class Reloader:
    def __init__(self) -> None:
        # In the order in which they finished loading, which puts a module after those that it imports.
        self._loaded: dict[str, _Loaded] = {}
        # By module, the attributes that cells have imported from it, and under which names.
        self._imported: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._assigned: set[str] = set()
        # Earlier versions of functions and classes, which variables may still hold.
        self._earlier: dict[tuple[str, str], list[object]] = defaultdict(list)

    def install(self) -> None:
        """Notes each file as it is imported. A later look would miss an edit in the same cell."""
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            path, loaded = os.fspath(loader.path), None
            is_library = path.startswith(_NOT_THE_PROJECT) or f"-packages{os.sep}" in path
            if type(loader) is SourceFileLoader and not is_library:
                with suppress(OSError):
                    loaded = _Loaded(module, loader, _stamp(path), Path(path).read_bytes())
            execute(loader, module)
            if loaded:
                loaded.initial = dict(vars(module))
                self._loaded.pop(loader.name, None)
                self._loaded[loader.name] = loaded

        SourceFileLoader.exec_module = exec_module  # type: ignore[assignment, method-assign]

    def digest(self, module: str) -> int | None:
        """Of the source that a module of the project was loaded from."""
        return zlib.crc32(self._loaded[module].source) if module in self._loaded else None

    def note_cell(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module:
                self._imported[node.module] |= {(each.name, each.asname or each.name) for each in node.names}
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                self._assigned.add(node.attr)

    def reload_changed(self, namespace: dict[str, Any]) -> list[str]:
        """Also reloads the modules that import those. Returns notices for the model."""
        reloaded: list[str] = []
        notices = []
        for name, loaded in list(self._loaded.items()):
            if sys.modules.get(name) is not loaded.module:
                del self._loaded[name]
            elif _has_changed(loaded) or (reloaded and not loaded.imports.isdisjoint(reloaded)):
                loaded.failure = self._reload(name, loaded, namespace)
                reloaded += [] if loaded.failure else [name]
            if loaded.failure:
                notices.append(
                    f"The kernel still has the old code of {name}. The new fails: {loaded.failure}"
                )
        if reloaded:
            more = f" and {len(reloaded) - _NAMED_MODULES} more" if len(reloaded) > _NAMED_MODULES else ""
            notices.append(f"Reloaded after a change on disk: {', '.join(reloaded[:_NAMED_MODULES])}{more}.")
        return notices

    def _reload(self, name: str, loaded: _Loaded, namespace: dict[str, Any]) -> str | None:
        """Returns why it failed. The module is then as it was."""
        attributes = vars(loaded.module)
        old = dict(attributes)
        # Python trusts its bytecode after an edit that keeps the file's size and second.
        with suppress(OSError):
            os.unlink(cache_from_source(loaded.loader.path))
        for key, value in old.items():
            if not key.startswith("__") and value is not sys.modules.get(f"{name}.{key}", _ABSENT):
                del attributes[key]
        try:
            loaded.loader.exec_module(loaded.module)
        except BaseException as error:
            attributes.clear()
            attributes.update(old)
            return f"{type(error).__name__}: {error}"
        # A setting such as `billing.DRY_RUN = True` stands, unless the edit was to that very value.
        for key in self._assigned & old.keys():
            before, after = loaded.initial.get(key, _ABSENT), attributes.get(key, _ABSENT)
            is_edited = type(before) in _CONSTANTS and type(after) in _CONSTANTS and before != after
            if old[key] is not before and not is_edited:
                attributes[key] = old[key]
        self._update_holders(name, old, attributes, namespace)
        return None

    def _update_holders(
        self, name: str, old: dict[str, Any], new: dict[str, Any], namespace: dict[str, Any]
    ) -> None:
        from IPython.extensions.autoreload import update_generic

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
        namespace.update({key: replacements[id(v)] for key, v in namespace.items() if id(v) in replacements})
        imported = self._imported[name]
        for key, variable in imported | {
            (key, key) for key in old if ("*", "*") in imported and key[0] != "_"
        }:
            if key in old and key in new and namespace.get(variable, _ABSENT) is old[key]:
                namespace[variable] = new[key]


RELOADER = Reloader()


def _stamp(path: str) -> tuple[int, ...]:
    found = os.stat(path)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _has_changed(loaded: _Loaded) -> bool:
    """A file that was only touched, or that is gone, has not. One that failed is tried again once it has."""
    with suppress(OSError):
        if (stamp := _stamp(loaded.loader.path)) != loaded.stamp:
            loaded.stamp, loaded.failure = stamp, None
            return Path(loaded.loader.path).read_bytes() != loaded.source
    return False
