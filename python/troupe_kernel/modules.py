"""Modules that can be called, as the API's and skills' are."""

from collections.abc import Callable
from types import ModuleType


def make_callable(module: ModuleType, function: Callable[..., object]) -> None:
    module.__class__ = type("module", (ModuleType,), {"__call__": staticmethod(function)})
