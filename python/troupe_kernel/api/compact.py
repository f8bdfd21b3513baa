"""How full your context is, and making room in it. That also happens by itself whenever it is needed."""

from troupe_kernel import checks, host
from troupe_kernel.records import Record

__all__ = ["run", "status"]


async def status() -> Record:
    """Returns {tokens, context_window, percent, threshold, scheduled, running, compactions}.

    A request of more than `threshold` tokens is compacted first.
    """
    return await host.record("compaction_status")


async def run(instructions: str | None = None) -> Record:
    """Replaces your older messages with a summary, once this cell has ended. Returns `status()`.

    `instructions` say what the summary should dwell on. Variables are untouched, and `history` keeps every
    message.
    """
    return await host.record("compact", instructions=checks.optional_text("instructions", instructions))
