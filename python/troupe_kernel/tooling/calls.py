"""A call under a tool's rule. The node holds the rule and the breaker, and decides after each attempt."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from .. import checks, host
from ..host import HOST
from ..records import Record
from . import attempts, cache, faults, values

NAME_CHARS = 128

_KEY = "idempotency_key"


async def run(
    name: str,
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    readonly_api: Callable[..., Any] | None = None,
) -> Any:
    """Returns `fn(*args, **kwargs)` under the rule called `name`, or a fallback's marked result."""
    if not 0 < len(checks.text("name", name)) <= NAME_CHARS or not name.isprintable():
        raise ValueError(f"a tool's name must be 1 to {NAME_CHARS} printable characters")
    require_callable("fn", fn)
    if readonly_api is not None:
        require_callable("readonly_api", readonly_api)
    await values.learn_secrets()
    call = _Call(name, fn, args, dict(kwargs or {}), readonly_api)
    hold = HOST.begin("hold_tool", {"call": call.id, "tool": name})
    try:
        return await call.run()
    finally:
        HOST.abandon(hold)


def require_callable(name: str, value: object) -> None:
    if not callable(value):
        if inspect.iscoroutine(value):
            value.close()
        raise TypeError(
            f"{name} must be a function, not {type(value).__name__}; pass the function, then its arguments"
        )


class _Call:
    _rule: dict[str, Any]

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        readonly_api: Callable[..., Any] | None,
    ) -> None:
        # Few kernels need it, and it is slow to import.
        import uuid

        self.id = str(uuid.uuid4())
        self._name = name
        # This also flattens a partial, whose arguments then count as the call's.
        self._work = partial(fn, *args, **kwargs)
        self._readonly_api = None if readonly_api is None else partial(readonly_api, *args, **kwargs)
        self._cached: cache.Entry | None = None
        self._key: str | None = None

    async def run(self) -> Any:
        denied = await self._admit()
        if "cache" in self._rule["fallbacks"]:
            self._cached = cache.Entry(self._name, self._work.args, self._work.keywords)
        if denied:
            return await self._degrade(RuntimeError(denied), "service_unavailable")
        work = self._with_key() if self._rule["idempotent"] else self._work
        attempt = 0
        while True:
            attempt += 1
            try:
                value = await attempts.run(self._name, work, self._rule["timeout"])
            except Exception as error:
                kind = faults.kind_of(error)
                fault = {
                    "kind": kind,
                    "error": values.describe(error),
                    "retry_after": faults.retry_after(error),
                }
                sequel = await host.call("settle_tool", call=self.id, attempt=attempt, fault=fault)
                if sequel == "stands":
                    raise
                if sequel == "retry" and not await self._admit():
                    continue
                failure = error
            else:
                if self._cached and not (isinstance(value, Record) and value.get("degraded")):
                    self._cached.put(value)
                # The work is done, so a refusal here must not cost its result.
                with suppress(RuntimeError):
                    await host.call("settle_tool", call=self.id, attempt=attempt, fault=None)
                return value
            return await self._degrade(failure, kind)

    async def _admit(self) -> str | None:
        """Returns why the breaker forbids an attempt, if it does."""
        self._rule = await host.call("admit_tool", call=self.id)
        denied: str | None = self._rule["denied"]
        return denied

    def _with_key(self) -> Callable[[], Any]:
        """A key that the caller has given stays."""
        work = self._work
        try:
            signature = inspect.signature(work.func)
            given = signature.bind_partial(*work.args, **work.keywords).arguments
        except (TypeError, ValueError):
            return work
        if (own := given.get(_KEY, work.keywords.get(_KEY))) is not None:
            self._key = values.safe_text(str(own))
            return work
        parameter = signature.parameters.get(_KEY)
        by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        if (
            parameter is None
            or parameter.kind not in by_name
            or (_KEY in given and _KEY not in work.keywords)
        ):
            return work
        self._key = self.id
        return partial(work, **{_KEY: self.id})

    async def _degrade(self, error: Exception, kind: str) -> Record:
        cause = values.describe(error)
        passed_over: list[str] = []

        async def log(source: str | None) -> None:
            detail = "; ".join([cause, *passed_over])
            await host.call("degrade_tool", call=self.id, source=source, fault=kind, error=detail)

        for source in self._rule["fallbacks"]:
            try:
                served = await self._serve(source, cause)
            except Exception as failure:
                if faults.kind_of(failure) == "business_error":
                    await log(None)
                    raise
                reason = str(failure) if isinstance(failure, cache.Miss) else values.describe(failure)
                passed_over.append(f"{source} could not serve: {reason}")
            else:
                await log(source)
                return Record(
                    degraded=True, source=source, tool=self._name, **served, fault=kind, error=cause
                )
        await log(None)
        # Python 3.10 has no notes.
        if add_note := getattr(error, "add_note", None):
            for reason in passed_over:
                add_note(reason)
        raise error

    async def _serve(self, source: str, cause: str) -> dict[str, Any]:
        if source == "cache":
            if not self._cached:
                raise cache.Miss("the rule had no cache when the call began")
            value, age = self._cached.get(self._rule["cache_life"])
            return {"value": value, "age_seconds": round(age, 3)}
        if source == "readonly_api":
            if not self._readonly_api:
                raise cache.Miss("none was given")
            name = f"the readonly_api of {self._name}"
            return {"value": await attempts.run(name, self._readonly_api, self._rule["timeout"])}
        arguments = values.show(self._work.args, self._work.keywords)
        review = await host.call(
            "open_review", tool=self._name, arguments=arguments, error=cause, idempotency_key=self._key
        )
        return {"value": None, "review_id": review}
