"""Processes, descriptors, memory and disk: what is measured, and what bound means no leak."""

import os
import sqlite3
import statistics
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from . import processes
from .ledger import Json

MIB = 1024 * 1024
# Lazily opened databases, and idle connections to the model.
SPARE_DESCRIPTORS = 16
MEMORY_GROWTH, SPARE_MEMORY = 1.15, 8 * MIB
# The nodes cut their write-ahead logs back to this.
WAL_BYTES = 16 * MIB
# Raft's log is cut at each snapshot, so its file does not grow with the run.
CLUSTER_BYTES = 8 * MIB
SNAPSHOTS = 2
# The turns that a root keeps by default, and a new one before the oldest is pruned.
CHECKPOINTS = 101


@dataclass(frozen=True)
class Sample:
    memory: int
    descriptors: int

    @classmethod
    def of(cls, pid: int) -> "Sample":
        """Pages of the binary are left out, since the system takes and returns them as it likes."""
        kibibytes = processes.status(pid).get("RssAnon", "0").split()[0]
        return cls(1024 * int(kibibytes), len(os.listdir(f"/proc/{pid}/fd")))


def stray_processes(nodes: list[int]) -> Iterator[str]:
    """Once every kernel sleeps, a keeper has its node and one template at most, and that has no children."""
    keepers = [int(processes.status(node).get("PPid", 0)) for node in nodes]
    allowed = {
        *nodes,
        *keepers,
        *(template for each in keepers for template in processes.templates(each)[:1]),
    }
    for pid in set(processes.descendants(os.getpid())) - allowed:
        state = processes.status(pid)
        # A node that has died with its keeper is left for the soak to reap.
        if state and not (state["State"].startswith("Z") and state["PPid"] == str(os.getpid())):
            yield f"process {pid} is left: {state['Name']}, {state['State']}, child of {state['PPid']}"


def descriptors(node: str, before: Sample, after: Sample) -> Iterator[str]:
    if after.descriptors > before.descriptors + SPARE_DESCRIPTORS:
        yield f"{node} at rest has {after.descriptors} descriptors, and had {before.descriptors}"


def quarters(samples: list[Sample]) -> list[float]:
    """The median memory of each quarter of the run."""
    size = len(samples) // 4
    parts = (samples[part * size : (part + 1) * size] for part in range(4))
    return [statistics.median(sample.memory for sample in part) for part in parts if part]


def memory(node: str, samples: list[Sample]) -> Iterator[str]:
    """The first quarter is for caches to fill."""
    _, second, _, last = quarters(samples)
    if last > second * MEMORY_GROWTH + SPARE_MEMORY:
        yield f"{node} grew from {second / MIB:.0f} MiB in the second quarter to {last / MIB:.0f} in the last"


def oversized(home: Path) -> Iterator[str]:
    bounds = dict.fromkeys(home.glob("*.db-wal"), WAL_BYTES) | {home / "cluster.db": CLUSTER_BYTES}
    for path, bound in bounds.items():
        if (size := path.stat().st_size) > bound:
            yield f"{path} has {size / MIB:.0f} MiB"
    for folder in home.glob("sessions/*/snapshots"):
        names = [name for name in os.listdir(folder) if name != "chunks" and not name.endswith(".lock")]
        checkpoints = sum(name.endswith(".checkpoint") for name in names)
        if len(names) - checkpoints > SNAPSHOTS or checkpoints > CHECKPOINTS:
            yield f"{folder} holds {sorted(names)}"


def stale_files(home: Path, residents: list[Json]) -> Iterator[str]:
    """Every session folder, context and record belongs to an agent that lives on this node."""
    used = [Path(row[key]) for row in residents for key in ("session_dir", "cwd")]
    # The workspaces that a takeover left are the user's to delete.
    kept = {home / "sessions/unreplicated", *used, *(parent for path in used for parent in path.parents)}
    ids = {row["id"] for row in residents}
    stale = [path for path in home.glob("sessions/*") if path not in kept]
    # The context of a spawn that a crash cut short belongs to no agent, and the janitor gives it an hour.
    others = _ids(home / "journal.db", "SELECT id FROM agents UNION SELECT id FROM shelf") - ids
    stale += [path for path in home.glob("contexts/*") if path.name in others]
    stale += [*home.glob("sessions/*/outgoing/*"), *home.parent.glob("tmp/*")]
    yield from (f"{path} is left" for path in stale)
    stored = _ids(home / "journal.db", "SELECT DISTINCT agent FROM records")
    for agent in sorted(stored - ids - _user_outbox(home)):
        yield f"the journal of {home} holds {agent}, which does not live there"


def stale_replicas(home: Path, guarded: list[Json]) -> Iterator[str]:
    """A node holds one copy of each agent whose standby it is, and no other."""
    held = _query(home / "replicas.db", "SELECT agent FROM copies")
    wanted = [row["id"] for row in guarded]
    for agent in sorted({*held, *wanted}):
        if held.count(agent) != wanted.count(agent):
            yield f"{home} holds {held.count(agent)} copies of {agent}, not {wanted.count(agent)}"


def _user_outbox(home: Path) -> set[str]:
    """The node's own outbox is stored like an agent, with no summary."""
    return _ids(home / "journal.db", "SELECT id FROM agents WHERE summary IS NULL")


def _ids(database: Path, query: str) -> set[str]:
    return set(_query(database, query))


def _query(database: Path, query: str) -> list[str]:
    if not database.exists():
        return []
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        return [f"{number % 2**64:016x}" for (number,) in connection.execute(query)]
