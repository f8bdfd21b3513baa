"""Running a plain or async function once, within a time limit."""

import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

# How long a cancelled function has for its clean-up.
_GRACE_SECONDS = 1.0

# A value or an exception. Futures reject some exceptions, such as StopIteration, so both are results.
_Outcome = tuple[Any, BaseException | None]


async def run(name: str, work: Callable[[], Any], timeout: float | None) -> Any:
    """With no limit it runs on the caller's thread, as a direct call would."""
    if timeout is None:
        value = work()
        return await value if inspect.isawaitable(value) else value
    import asyncio

    loop = asyncio.get_running_loop()
    deadline = loop.time() + timeout
    late = f"{name} gave no answer within {timeout:g} s"
    if inspect.iscoroutinefunction(work):
        value = work()
    else:
        thread = _in_thread(loop, name, work)
        await asyncio.wait([thread], timeout=timeout)
        if not thread.done():
            raise TimeoutError(f"{late}. A plain function cannot be stopped, so it may still be running")
        value = _unwrap(thread.result())
    if not inspect.isawaitable(value):
        return value

    task = loop.create_task(_outcome(value))
    try:
        await asyncio.wait([task], timeout=max(deadline - loop.time(), 0))
    finally:
        overdue = task.cancel()
    if not overdue:
        return _unwrap(task.result())
    await asyncio.wait([task], timeout=_GRACE_SECONDS)
    if task.done():
        raise TimeoutError(f"{late}, and was cancelled")
    raise TimeoutError(f"{late}. It did not end when cancelled, so it may still be running")


def _in_thread(
    loop: "asyncio.AbstractEventLoop", name: str, work: Callable[[], Any]
) -> "asyncio.Future[_Outcome]":
    """A thread of its own, since functions that hang would use up a pool."""
    future: asyncio.Future[_Outcome] = loop.create_future()

    def main() -> None:
        outcome: _Outcome
        try:
            outcome = work(), None
        except BaseException as error:
            outcome = None, error
        # The loop may have been closed since the call timed out.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(future.set_result, outcome)

    context = contextvars.copy_context()
    threading.Thread(target=lambda: context.run(main), name=f"tool {name}", daemon=True).start()
    return future


async def _outcome(work: Awaitable[Any]) -> _Outcome:
    try:
        return await work, None
    except (Exception, SystemExit) as error:
        return None, error


def _unwrap(outcome: _Outcome) -> Any:
    value, error = outcome
    if error is not None:
        raise error
    return value
