"""Forms of the API that need no `await`."""

from troupe_kernel import host
from troupe_kernel.records import Record, wrap

__all__ = ["list_children"]

PRELOAD = __all__


def list_children() -> list[Record]:
    """Your children, oldest first: `rlm.list_subagents()` without `await`."""
    children: list[Record] = wrap(host.call_blocking("list_children"))
    return children
