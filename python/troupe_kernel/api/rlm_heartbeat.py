"""Your own recurring reminders. Set one and end your turn, rather than sleep or poll.

Each tick reaches you as a message and wakes you. Ticks that you miss merge into one. Heartbeats survive
restarts and moves, and go on until you delete them. The user's heartbeat and schedules are not yours.
"""

from datetime import datetime, timezone

from troupe_kernel import checks, host
from troupe_kernel.records import Record

__all__ = ["create", "delete", "list", "update"]

_MODES = ("steer", "follow_up")


async def create(
    text: str | None = None,
    interval: str | None = None,
    label: str | None = None,
    delivery_mode: str | None = None,
    *,
    instruction: str | None = None,
) -> Record:
    """Sends you `text` (also spelled `instruction`) every `interval`: "30s", "5m" (the default), "2h", "1d".

    While you work, a tick comes after the running cell, or with delivery_mode="follow_up" after your turn.
    Returns {"heartbeat": {id, status, label, instruction, schedule, next_run_at, run_count, ...}}.
    """
    made = await host.record(
        "create_heartbeat",
        text=checks.text("text", _either(text, instruction)),
        interval="5m" if interval is None else checks.text("interval", interval),
        label=checks.optional_text("label", label) or None,
        mode=_mode(delivery_mode) or "steer",
    )
    return Record(heartbeat=_heartbeat(made))


async def list(include_inactive: bool = False) -> Record:
    """Returns {"heartbeats": [...]}, oldest first. `include_inactive` adds those deleted lately."""
    timers = await host.records("list_heartbeats")
    shown = (timer for timer in timers if include_inactive or timer.status in ("active", "paused"))
    return Record(heartbeats=[_heartbeat(timer) for timer in shown])


async def update(
    id: str,
    text: str | None = None,
    interval: str | None = None,
    label: str | None = None,
    status: str | None = None,
    delivery_mode: str | None = None,
    *,
    instruction: str | None = None,
) -> Record:
    """Changes what you give, and returns {"heartbeat": ...}. `status` is "pause" or "resume".

    Pausing withdraws a waiting tick. After "resume" or a new interval, the next is a whole interval away.
    """
    change = {
        "text": checks.optional_text("text", _either(text, instruction)),
        "interval": checks.optional_text("interval", interval),
        "label": checks.optional_text("label", label),
        "mode": _mode(delivery_mode),
        "paused": None if status is None else checks.one_of("status", status, ("pause", "resume")) == "pause",
    }
    changed = await host.record("update_heartbeat", id=checks.text("id", id), change=change)
    return Record(heartbeat=_heartbeat(changed))


async def delete(id: str) -> Record:
    """Ends a heartbeat, withdraws its waiting tick, and returns {"heartbeat": ...}."""
    deleted = await host.record("delete_heartbeat", id=checks.text("id", id))
    return Record(heartbeat=_heartbeat(deleted))


def _either(text: str | None, instruction: str | None) -> str | None:
    if text is not None and instruction is not None:
        raise TypeError("give text or instruction, not both")
    return instruction if text is None else text


def _mode(delivery_mode: str | None) -> str | None:
    return None if delivery_mode is None else checks.one_of("delivery_mode", delivery_mode, _MODES)


def _heartbeat(timer: Record) -> Record:
    return Record(
        id=timer.id,
        status=timer.status,
        label=timer.label,
        delivery_mode=timer.mode,
        instruction=timer.prompt,
        schedule=Record(kind="interval", expression=timer.when, intervalMs=timer.interval_millis),
        created_at=_iso(timer.created),
        updated_at=_iso(timer.updated),
        next_run_at=_iso(timer.next_run),
        last_run_at=_iso(timer.last_run),
        run_count=timer.run_count,
    )


def _iso(millis: int | None) -> str | None:
    if millis is None:
        return None
    moment = datetime.fromtimestamp(millis / 1000, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
