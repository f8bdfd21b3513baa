"""What replication adds to a step, and how long a family is still after its node is lost."""

import itertools
import statistics
import time
from collections import defaultdict
from pathlib import Path

from rig import Delta, Request, cell, rig, say, until

from .common import Figure, Figures, Subject, check

STEPS = 200
ROUNDS = 3
LEASE = 5
CONFIG = f"context_window = 1000000\n[cluster]\nfailover_after_seconds = {LEASE}"


class Script:
    def __init__(self) -> None:
        self.arrivals: dict[str, list[float]] = defaultdict(list)

    def __call__(self, request: Request) -> list[Delta]:
        self.arrivals[request.task].append(request.received)
        if request.task.startswith("steps") and request.replies < STEPS:
            return cell(f"x = {request.replies}")
        if request.task == "sleep" and not request.replies:
            return cell("import time; time.sleep(3600)")
        return say("done")


def step_millis(binary: Path) -> list[float]:
    """The median step with one copy and with two. The runs alternate, so that both meet the same noise."""
    script = Script()
    steps: dict[str, list[float]] = defaultdict(list)
    with rig(binary, script) as bench:
        first, *_ = bench.cluster("abc", CONFIG)
        for number, replicas in itertools.product(range(ROUNDS), "12"):
            task = f"steps {number} {replicas}"
            first.run("-p", "--replicas", replicas, task)
            check(len(script.arrivals[task]) == STEPS + 1, f"the run took {STEPS} steps")
            steps[replicas] += [1000 * (b - a) for a, b in itertools.pairwise(script.arrivals[task])]
    return [statistics.median(steps[replicas]) for replicas in "12"]


def takeover_seconds(binary: Path, victim: int) -> float:
    """The first node founded the cluster, and so leads raft."""
    script = Script()
    with rig(binary, script) as bench:
        nodes = bench.cluster("abc", CONFIG)
        owner = nodes.pop(victim)
        owner.run("spawn", "--name", "sleeper", "--replicas", "2", "sleep")
        until("the cell runs", lambda: "sleep" in owner.data("list")[0]["activity"])
        lost = time.monotonic()
        owner.kill()
        asked = until("the heir asks the model", lambda: script.arrivals["sleep"][1:])[0]
        check(nodes[0].run("wait", "sleeper") == "done", "the agent finishes on another node")
        return asked - lost


def measure(subject: Subject) -> Figures:
    alone, replicated = step_millis(subject.binary)
    yield Figure("A step with no standby", alone, "ms")
    yield Figure("What a standby adds to it", replicated - alone, "ms")
    for victim, role in enumerate(["raft's leader", "a follower"]):
        yield Figure(f"Takeover from {role}, {LEASE} s lease", takeover_seconds(subject.binary, victim), "s")
