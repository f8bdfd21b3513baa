"""Which names in the namespace are the model's own, and which of their values are worth a mention."""

import inspect
import socket
import subprocess
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any

from ..modules import is_instance

_IPYTHON_NAMES = ("_", "__", "___", "_exit_code")
_PYTHON_NAMES = ("__annotations__", "__builtin__", "__builtins__", "__warningregistry__")
_BOOKKEEPING = {*_IPYTHON_NAMES, *_PYTHON_NAMES, *vars(ModuleType("__main__"))}
_ABSENT = object()


class Variables:
    def __init__(self, namespace: dict[str, Any], preloaded: dict[str, Any]) -> None:
        self.namespace = namespace
        self._preloaded = preloaded

    def current(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.namespace.copy().items()
            if isinstance(name, str)
            and value is not self._preloaded.get(name, _ABSENT)
            and name not in _BOOKKEEPING
        }


def is_finished(value: Any) -> bool:
    """Whether a value that cannot be saved has no use left anyway, like the `f` of a finished `with`."""
    # A failed task raises its own error here, which may be a KeyboardInterrupt.
    with suppress(BaseException):
        if inspect.isgenerator(value):
            return value.gi_frame is None
        if inspect.iscoroutine(value):
            return value.cr_frame is None
        if is_instance(value, "asyncio", "Future") or is_instance(value, "concurrent.futures", "Future"):
            return bool(value.done() and (value.cancelled() or value.result() is None))
        if is_instance(value, "concurrent.futures", "Executor"):
            return bool(getattr(value, "_shutdown", False) or getattr(value, "_shutdown_thread", False))
        if isinstance(value, threading.Thread):
            return value.ident is not None and not value.is_alive()
        if isinstance(value, subprocess.Popen):
            return value.returncode is not None
        if isinstance(value, socket.socket):
            return value.fileno() == -1
        if type(value).__module__ in ("csv", "_csv"):
            return True
        if type(value).__module__ == "zipfile":
            return getattr(value, "fp", True) is None
        return getattr(value, "closed", False) is True
    return False
