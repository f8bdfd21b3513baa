"""What the API returns."""

from collections.abc import Coroutine, Generator
from typing import Any, NoReturn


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


class Done(Coroutine[Any, Any, None]):
    """The result of a call that has done its work already, and so works with or without `await`."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()

    def send(self, value: Any) -> NoReturn:
        raise StopIteration

    def throw(self, error: Any, *_: Any) -> NoReturn:
        raise error

    def close(self) -> None:
        """There is nothing left to abandon."""

    def __repr__(self) -> str:
        return "<done>"
