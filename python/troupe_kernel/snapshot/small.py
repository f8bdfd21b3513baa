"""Detects a namespace so small that writing it directly is quicker than forking."""

import sys
from types import ModuleType
from typing import Any

MOST_VALUES = 500
MOST_BYTES = 64 * 1024


def is_small_and_plain(variables: dict[str, Any]) -> bool:
    """Only exact built-in types and imported modules count, so that saving runs none of the model's code.

    `variables` is a copy of the namespace's own dict. A container with any other holder may be a module's.
    """
    probe: dict[str, Any] = {"probe": []}
    waiting: list[Any] = [probe["probe"], *variables.values()]
    size = held_once = 0
    if len(waiting) > MOST_VALUES:
        return False
    nested_from = len(waiting)
    for place, value in enumerate(waiting):
        kind = type(value)
        if kind is dict or kind is list or kind is tuple or kind is set:
            # A variable is in both dicts. The probe shows what this loop adds, which differs between Pythons.
            holders = sys.getrefcount(value) - (0 < place < nested_from)
            held_once = held_once or holders
            if len(waiting) + len(value) > MOST_VALUES or (holders > held_once and kind is not tuple):
                return False
            waiting += value
            if kind is dict:
                waiting += value.values()
        elif kind is str or kind is bytes or kind is int:
            size += sys.getsizeof(value)
        elif kind is ModuleType:
            name = vars(value).get("__name__")
            if type(name) is not str or sys.modules.get(name) is not value:
                return False
        elif not (value is None or kind is bool or kind is float):
            return False
    return size <= MOST_BYTES
