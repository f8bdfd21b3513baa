"""The dicts that the API returns."""

from typing import Any


class Record(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no {name!r}; there are {', '.join(self)}") from None


def wrap(value: Any) -> Any:
    if isinstance(value, dict):
        return Record({key: wrap(item) for key, item in value.items()})
    return [wrap(item) for item in value] if isinstance(value, list) else value
