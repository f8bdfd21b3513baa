"""Your whole conversation, including all that compaction has taken out of your context."""

import sys

from troupe_kernel import checks, host
from troupe_kernel.records import Record, wrap

__all__ = ["get", "search"]


async def search(text: str, limit: int = 100, after: int = 0) -> list[Record]:
    """The messages that hold `text`, in any case, oldest first. It is plain text, not a pattern.

    Each has seq, role (user, assistant, tool or summary), text (the part around the first match) and
    truncated. At most `limit` come back, up to 1,000; pass the last one's seq as `after` for the next.
    """
    found = await host.call(
        "search_history",
        text=checks.text("text", text),
        limit=checks.count("limit", limit),
        after=checks.count("after", after),
    )
    matches: list[Record] = wrap(found["matches"])
    if found["has_more"]:
        print(f"[history.search: more matches follow; pass after={matches[-1]['seq']}]", file=sys.stderr)
    return matches


async def get(seq: int) -> Record:
    """One message, whole: {seq, role, text}. It may be large, so slice its text before you print it."""
    return await host.record("history_entry", seq=checks.count("seq", seq))
