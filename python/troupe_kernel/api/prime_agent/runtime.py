"""Forms of the API that need no `await`."""

from troupe_kernel import host
from troupe_kernel.api.rlm import Listed
from troupe_kernel.records import Record

__all__ = ["list_children"]

PRELOAD = __all__


def list_children() -> list[Record]:
    """Your children, oldest first: `rlm.list_subagents()` without `await`."""
    return [Listed(child) for child in host.call_blocking("list_children")]
