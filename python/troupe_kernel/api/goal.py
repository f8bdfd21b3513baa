"""Your goal: an objective that is put to you again after each turn, until you complete it."""

from troupe_kernel import checks, host
from troupe_kernel.records import Record

__all__ = ["complete", "create", "get"]


async def get() -> Record:
    """Returns {"goal", "remaining_tokens", "completion_budget_report"}.

    `goal` is None, or has objective, status (active, paused, budget_limited or complete), reason,
    token_budget, tokens_used, time_used_seconds, continuations_used, created_at and updated_at.
    """
    return await host.record("get_goal")


async def create(objective: str, token_budget: int | None = None) -> Record:
    """Sets a goal, which you should do only when asked to. Returns what `get` would.

    `token_budget` covers your descendants too. It raises while you have a goal that is not complete.
    """
    if token_budget is not None and not 0 < checks.count("token_budget", token_budget) < 2**63:
        raise ValueError("token_budget must be a positive number of tokens, below 2**63")
    return await host.record(
        "create_goal", objective=checks.text("objective", objective), token_budget=token_budget
    )


async def complete() -> Record:
    """Says that the whole goal is achieved. Returns what `get` would."""
    return await host.record("complete_goal")
