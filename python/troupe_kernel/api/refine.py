"""Learning from your own transcript: a reflection proposes a few small edits to the harness."""

from troupe_kernel import checks, harness, host
from troupe_kernel.records import Record

__all__ = ["run", "status"]


async def status() -> Record:
    """Returns {allowed, in_flight, last}. `last` is how the latest refinement ended, or None."""
    return await host.record("refine_status")


async def run(instructions: str | None = None, global_: bool = False) -> Record:
    """Reflects on the conversation so far, and waits for that. Returns {revision, diff, refused, merged}.

    Use it after a failure that you mended, or a correction. `instructions` say what to dwell on. With
    `global_` the lesson reaches every later agent of this home, and not only your family. `revision` is None
    if nothing changed. Raises RuntimeError if refinement is off or the proposal could not be read.
    """
    instructions = checks.optional_text("instructions", instructions)
    return await host.record("refine", instructions=instructions, scope=harness.scope_of(global_))
