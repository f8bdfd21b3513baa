"""Unreliable functions under the user's rules, and work that must not be done twice.

    order = await tools.call("order_query", fetch_order, 7)
    count = await tools.step("migrate-users", migrate, "users")

A rule is `tools.NAME` in settings.json. It gives a timeout, retries and a fallback.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from troupe_kernel import checks
from troupe_kernel.modules import project_path_fallback
from troupe_kernel.tooling import calls, steps
from troupe_kernel.tooling.faults import BusinessError

__all__ = ["BusinessError", "call", "step"]


async def call(
    name: str, fn: Callable[..., Any], *args: Any, readonly_api: Callable[..., Any] | None = None
) -> Any:
    """Returns `fn(*args)` under the rule called `name`. `fn` is plain or async.

    When attempts run out it returns {"degraded": True, "source", "tool", "value", "fault", "error"} from
    the first fallback that can serve, and raises the tool's last error if none can. The sources:

    cache          your own earlier result for the same `args`, so pass them here and not in a closure
    readonly_api   `readonly_api(*args)`
    manual_review  no value: a person is asked, and their answer to `review_id` reaches you as a notice

    A `tools.BusinessError` is never retried or degraded. Under an idempotent rule, a function that takes
    `idempotency_key` gets the same one on every attempt. For keywords, use `functools.partial`.
    """
    return await calls.run(name, fn, args, readonly_api=readonly_api)


async def step(key: str, fn: Callable[..., Any], *args: Any, retry: bool = False) -> Any:
    """Returns `fn(*args)`, or the stored result if you have ever finished `key`. `fn` is plain or async.

    A step that began and never finished, because it raised or was cut short, raises RuntimeError. Check
    what it did, then pass `retry=True` to run it again. A result of up to 1 MiB is stored, pickled.
    """
    calls.require_callable("fn", fn)
    if not isinstance(retry, bool):
        raise TypeError(f"retry must be a bool, not {type(retry).__name__}")
    return await steps.run(checks.text("key", key), partial(fn, *args), retry)


__getattr__ = project_path_fallback("tools")
