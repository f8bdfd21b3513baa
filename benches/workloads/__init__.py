"""Each workload starts its own nodes and model, checks that the work was done, and yields figures."""

from collections.abc import Callable
from functools import partial

from . import (
    apis,
    checkpoints,
    dashboard,
    failover,
    fan_out,
    floors,
    idle,
    long_run,
    mail,
    peers,
    restart,
    shelf,
    sleepers,
    start,
    steps,
    ui,
    waiting,
)
from .common import Figures, Subject

WORKLOADS: dict[str, Callable[[Subject], Figures]] = {
    "floors": floors.measure,
    "start": start.measure,
    "steps": steps.measure,
    "peers": peers.measure,
    "apis": apis.measure,
    "checkpoints": checkpoints.measure,
    "fan50": partial(fan_out.measure, children=50, target_seconds=1.5, target_mib=600),
    "fan500": partial(fan_out.measure, children=500, target_seconds=15, target_mib=None),
    "mail": mail.measure,
    "restart": restart.measure,
    "sleepers": sleepers.measure,
    "shelf": shelf.measure,
    "waiting": waiting.measure,
    "long-run": long_run.measure,
    "ui": ui.measure,
    "dashboard": dashboard.measure,
    "failover": failover.measure,
    "idle-node": idle.alone,
    "idle-cluster": idle.cluster,
}
