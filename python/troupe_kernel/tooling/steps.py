"""Work that an agent does once. Its start and its result are records in the agent's journal."""

import base64
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import host
from ..snapshot import store
from . import attempts, values

RESULT_BYTES = 1024 * 1024

# The steps that are running now. In the journal they look like steps that a crash interrupted.
_running: dict[str, object] = {}


async def run(key: str, work: Callable[[], Any], retry: bool) -> Any:
    await values.learn_secrets()
    if _running.setdefault(key, work) is not work:
        raise RuntimeError(f"the step {key!r} is running now; await that call instead")
    try:
        start = await host.call("begin_step", key=key, retry=retry)
        if start["state"] == "finished":
            return _unpack(key, start["result"])
        value = await attempts.run(key, work, timeout=None)
        if dropped := await host.call("finish_step", key=key, result=_pack(value)):
            print(
                f"[The step {key!r} has finished, but its result is not stored: {dropped}]", file=sys.stderr
            )
        return value
    finally:
        del _running[key]


def _pack(value: object) -> dict[str, str]:
    try:
        with tempfile.NamedTemporaryFile() as file:
            values.write(Path(file.name), value, RESULT_BYTES)
            return {"stored": base64.b64encode(file.read()).decode()}
    except values.TooLarge:
        return {"dropped": "it is past the limit of 1 MiB"}
    except Exception as error:
        return {"dropped": values.describe(error)}


def _unpack(key: str, result: dict[str, str]) -> Any:
    done = f"the step {key!r} has finished and is not run again, but its result"
    if "dropped" in result:
        raise RuntimeError(f"{done} was not stored: {result['dropped']}")
    try:
        with tempfile.NamedTemporaryFile() as file:
            file.write(base64.b64decode(result["stored"]))
            file.flush()
            return values.read(store.Stored(Path(file.name)))
    except Exception as error:
        raise RuntimeError(f"{done} cannot be loaded: {error}") from error
