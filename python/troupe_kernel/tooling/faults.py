"""Classifies a tool's failure by exception type and status code, and never by its message."""

import errno
import math
import time
from collections.abc import Iterator
from contextlib import suppress

_LONGEST_CHAIN = 16

# By package and name, so that no library has to be imported, or even installed. The first fit counts.
_KINDS = {
    "timeout": {
        "builtins.TimeoutError",
        "asyncio.TimeoutError",
        "concurrent.TimeoutError",
        "subprocess.TimeoutExpired",
        "httpx.TimeoutException",
        "requests.Timeout",
        "urllib3.ReadTimeoutError",
    },
    "service_unavailable": {
        "builtins.ConnectionError",
        "socket.gaierror",
        "http.IncompleteRead",
        "aiohttp.ClientConnectionError",
        "httpx.NetworkError",
        "httpx.RemoteProtocolError",
        "requests.ConnectionError",
        "requests.ChunkedEncodingError",
        "urllib3.ProtocolError",
    },
    "format_error": {
        "builtins.UnicodeError",
        "json.JSONDecodeError",
        "xml.ParseError",
        "tomllib.TOMLDecodeError",
        "pydantic_core.ValidationError",
        "requests.InvalidJSONError",
        "troupe_kernel.ServerFormatError",
        "yaml.YAMLError",
    },
}
_NO_ROUTE = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH)


class BusinessError(Exception):
    """Raise it when a tool works and its answer is no. It is never retried or degraded."""

    __module__ = "tools"


def kind_of(error: BaseException) -> str:
    if any(isinstance(link, BusinessError) for link in _chain(error)):
        return "business_error"
    return next(filter(None, map(_own_kind, _chain(error))), "tool_error")


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked its caller to wait."""
    for link in _chain(error):
        for holder in (link, _attribute(link, "response")):
            # Headers may be of any type, and hold anything.
            with suppress(Exception):
                headers = {name.lower(): value for name, value in holder.headers.items()}  # type: ignore[attr-defined]
                if 0 <= (seconds := _asked_wait(headers)) < math.inf:
                    return seconds
    return None


def _asked_wait(headers: dict[str, str]) -> float:
    if "retry-after-ms" in headers:
        return float(headers["retry-after-ms"]) / 1000
    try:
        return float(headers["retry-after"])
    except ValueError:
        # Imported late, because every kernel would pay for it.
        from email.utils import parsedate_to_datetime

        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error, and what it says that it was caused by."""
    for _ in range(_LONGEST_CHAIN):
        yield error
        # urllib keeps the cause in `reason`.
        cause = error.__cause__ or _attribute(error, "reason")
        if not isinstance(cause, BaseException):
            return
        error = cause


def _own_kind(error: BaseException) -> str | None:
    if status := _status(error):
        if status in (408, 504):
            return "timeout"
        if status == 429:
            return "rate_limit"
        return "service_unavailable" if status >= 500 else "tool_error"
    types = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in type(error).__mro__}
    if isinstance(error, OSError) and error.errno in _NO_ROUTE:
        return "service_unavailable"
    return next((kind for kind, known in _KINDS.items() if types & known), None)


def _status(error: BaseException) -> int | None:
    for holder in (error, _attribute(error, "response")):
        for name in ("status_code", "status", "code"):
            status = _attribute(holder, name)
            if isinstance(status, int) and 400 <= status <= 599:
                return status
    return None


def _attribute(holder: object, name: str) -> object:
    try:
        return getattr(holder, name)
    except Exception:
        return None
