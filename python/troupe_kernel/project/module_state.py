"""What has changed in a module since it was loaded, so that a reload can carry its settings over."""

from collections import deque
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

CONSTANTS = (bool, int, float, str, bytes, type(None))
DEPTH = 3
_MOST_FIELDS = 1000
_COLLECTIONS = (list, set, deque)


def fields(value: Any, modules: Container[str]) -> Mapping[Any, Any]:
    """The entries of a dict, or the attributes of a class or an instance from one of these modules."""
    kind = value if issubclass(type(value), type) else type(value)
    found: Any = {}
    if kind is not value and issubclass(kind, dict):
        found = value
    elif kind.__module__ in modules and not issubclass(kind, Enum):
        with suppress(AttributeError):
            # A normal attribute access could trigger a lazy object.
            found = vars(value) if kind is value else object.__getattribute__(value, "__dict__")
    return found if len(found) <= _MOST_FIELDS else {}


@dataclass
class Initial:
    """A value as its module's own code left it."""

    value: Any
    parts: dict[Any, "Initial"]
    length: int


def note(found: Mapping[Any, Any], modules: Container[str], depth: int = DEPTH) -> dict[Any, Initial]:
    return {
        key: Initial(value, note(fields(value, modules), modules, depth - 1) if depth else {}, _length(value))
        for key, value in list(found.items())
        if not _is_special(key)
    }


@dataclass
class Carrier:
    """Takes settings from a module's old values to its new ones."""

    modules: Container[str]
    # The attributes and keys that cells have assigned to.
    assigned: Container[Any]
    # Changed values that are not carried over, because old code may have computed them.
    reset: list[str]

    def carry(
        self, path: str, initial: dict[Any, Initial], old: Mapping[Any, Any], new: Any, depth: int = DEPTH
    ) -> None:
        fresh = new if type(new) is dict else fields(new, self.modules)
        for key, value in list(old.items()):
            before, place = initial.get(key), f"{path}.{key}"
            if _is_special(key):
                continue
            if before and value is before.value:
                if _length(value) != before.length:
                    self.reset.append(place)
                elif depth and key in fresh and fresh[key] is not value:
                    inner = fields(value, self.modules)
                    self.carry(place, before.parts, inner, fresh[key], depth - 1)
            elif not self._is_setting(key, before, value):
                self.reset.append(place if before or depth == DEPTH else path)
            elif not (before and _is_edited(before.value, fresh.get(key))):
                try:
                    new.__setitem__(key, value) if isinstance(new, dict) else setattr(new, key, value)
                except Exception:
                    self.reset.append(place)

    def _is_setting(self, key: Any, before: Initial | None, value: Any) -> bool:
        """A value that started as `None` is probably a cached result, and not a setting."""
        is_plain = type(value) in CONSTANTS or issubclass(type(value), Enum)
        return key in self.assigned or (is_plain and before is not None and before.value is not None)


def _is_edited(before: object, after: object) -> bool:
    return type(before) in CONSTANTS and type(after) in CONSTANTS and before != after


def _is_special(key: object) -> bool:
    return type(key) is str and key.startswith("__")


def _length(value: Any) -> int:
    return len(value) if type(value) in _COLLECTIONS else 0
