"""Telling a namespace that is quicker to write on the spot than to fork for."""

import sys
from types import ModuleType
from typing import Any

MOST_VALUES = 500
MOST_BYTES = 64 * 1024


def is_small_and_plain(variables: dict[str, Any]) -> bool:
    """Only exact built-in types and imported modules count, so that saving runs none of the model's code."""
    waiting: list[Any] = [variables]
    size = 0
    for value in waiting:
        kind = type(value)
        if kind is dict or kind is list or kind is tuple or kind is set:
            if len(waiting) + len(value) > MOST_VALUES:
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
