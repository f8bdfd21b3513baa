"""The order in which variables are pickled.

A pickle numbers its objects, and refers back to them by number. One more object near its start would change
every later reference, and with that every later chunk. So the variables with the most objects come first.
"""

import gc
from types import FrameType, FunctionType, ModuleType
from typing import Any

from . import watchdog

# Counting stops here, and the variables that reach it keep their order.
_MOST_OBJECTS = 1 << 16
# Pickled by name, or with little of what they refer to.
_NOT_ENTERED = (type, ModuleType, FunctionType, FrameType)


def largest_first(values: dict[str, Any]) -> dict[str, Any]:
    """Sizes are rounded coarsely, so that the order seldom changes."""
    seen: set[int] = set()
    sizes = {name: _count(value, seen).bit_length() // 4 for name, value in values.items()}
    return {name: values[name] for name in sorted(values, key=lambda name: -sizes[name])}


def _count(value: object, seen: set[int]) -> int:
    watchdog.progress()
    waiting = [value]
    for inner in waiting:
        if id(inner) not in seen and not issubclass(type(inner), _NOT_ENTERED):
            seen.add(id(inner))
            waiting += gc.get_referents(inner)
            if len(waiting) >= _MOST_OBJECTS:
                return _MOST_OBJECTS
    return len(waiting)
