"""Helpers for modules that are callable, not yet imported, or share their name with another package."""

import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any


def make_callable(module: ModuleType, function: Callable[..., object]) -> None:
    module.__class__ = type("module", (ModuleType,), {"__call__": staticmethod(function)})


def is_instance(value: object, module: str, kind: str) -> bool:
    """`isinstance` without the import: until its module is loaded, a class has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def project_path_fallback(module: str) -> Callable[[str], object]:
    """A module's `__getattr__` that keeps a project's own folder of the same name importable."""

    def attribute(name: str) -> object:
        found = PathFinder.find_spec(module) if name == "__path__" else None
        if found and found.submodule_search_locations:
            return list(found.submodule_search_locations)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return attribute


def adopt_package(name: str, namespace: dict[str, Any]) -> bool:
    """Runs the installed package `name` inside the API's module of that name, which then serves as both.

    Returns whether it did so now. The API's own names win.
    """
    spec = None if "__path__" in namespace else PathFinder.find_spec(name)
    if not spec or not spec.submodule_search_locations:
        return False
    before = dict(namespace)
    sys.modules[name] = sys.modules[namespace["__name__"]]
    namespace.update(vars(module_from_spec(spec)))
    try:
        if spec.loader:
            spec.loader.exec_module(sys.modules[name])
    except BaseException:
        namespace.clear()
        namespace.update(before)
        raise
    namespace.update({key: before[key] for key in [*before["__all__"], "__doc__"]})
    return True
