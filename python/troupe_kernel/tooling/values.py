"""Results and texts that outlive the kernel. Secrets and providers' keys are blanked in all of them."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from .. import host
from ..snapshot import keys, store
from ..snapshot.pickling import NamespacePickler

_TEXT_CHARS = 600

_secrets: dict[str, bytes] | None = None


class TooLarge(Exception):
    pass


class _LimitedWriter(store.Writer):
    """Gives up early, so that a huge value is not written out only to be thrown away."""

    def __init__(self, path: Path, room: int) -> None:
        super().__init__(path, _secrets or {})
        self._room = room

    def write(self, data: Any) -> None:
        self._room -= memoryview(data).nbytes
        if self._room < 0:
            raise TooLarge
        super().write(data)


async def learn_secrets() -> None:
    """Must be awaited before any other function in this module is used."""
    global _secrets
    if _secrets is None:
        _secrets = store.secrets_named(await host.call("secret_names"))


def forget_secrets() -> None:
    global _secrets
    _secrets = None


def write(path: Path, value: object, most_bytes: int, **details: object) -> None:
    with _LimitedWriter(path, most_bytes) as writer:
        NamespacePickler(writer, vars(sys.modules["__main__"])).dump(value)
        writer.finish(details)


def read(stored: store.Stored) -> Any:
    if store.PROVIDER_KEY in stored.unfilled:
        raise store.Unreadable("it held a provider's key, and those are never stored")
    if stored.unfilled:
        raise store.Unreadable(f"it holds the secret {min(stored.unfilled)}, which has changed or is unset")
    with stored.open_pickle() as file:
        same_python = stored.details["python"] == store.PYTHON
        return (pickle.Unpickler if same_python else _DataUnpickler)(file).load()


class _DataUnpickler(pickle.Unpickler):
    """Bytecode from another version of Python can crash this one."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") or name == "_make_function":
            raise store.Unreadable("it holds code from another version of Python")
        return super().find_class(module, name)


def describe(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return safe_text(f"{type(error).__name__}: {text}" if text else type(error).__name__)


def show(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Arguments, as they would be written in a call."""
    return safe_text(
        ", ".join([*map(_repr, args), *(f"{key}={_repr(item)}" for key, item in kwargs.items())])
    )


def safe_text(text: str) -> str:
    """Blanked before it is cut, so that the cut cannot leave the start of a secret."""
    for name, secret in (_secrets or {}).items():
        plain = os.fsdecode(secret)
        text = text.replace(plain, f"${name}").replace(repr(plain)[1:-1], f"${name}")
    encoded = text.encode(errors="replace")
    for fingerprint in keys.fingerprints():
        if key := fingerprint.key_in(encoded):
            text = text.replace(key.decode(), "[key]")
    return text if len(text) <= _TEXT_CHARS else text[:_TEXT_CHARS] + "…"


def _repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
