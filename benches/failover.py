"""What replication adds to a step, and how long a family is still after its node is lost.

    cargo build --release && python3 benches/failover.py target/release/troupe

Three nodes run on loopback. Both figures are timed at the model.
"""

import argparse
import itertools
import statistics
import time
from collections import defaultdict
from pathlib import Path

from rig import Delta, Request, cell, rig, say, until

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
            steps[replicas] += [1000 * (b - a) for a, b in itertools.pairwise(script.arrivals[task])]
    return [statistics.median(steps[replicas]) for replicas in "12"]


def takeover_seconds(binary: Path, victim: int) -> float:
    """The first node founded the cluster, and so leads raft."""
    script = Script()
    with rig(binary, script) as bench:
        owner = bench.cluster("abc", CONFIG)[victim]
        owner.run("spawn", "--replicas", "2", "sleep")
        until("the cell runs", lambda: "sleep" in owner.data("list")[0]["activity"])
        lost = time.monotonic()
        owner.kill()
        return until("the heir asks the model", lambda: script.arrivals["sleep"][1:])[0] - lost


def main() -> None:
    parser = argparse.ArgumentParser(description="The cost of replication, and the time to fail over.")
    parser.add_argument("binary", type=Path)
    binary = parser.parse_args().binary
    alone, replicated = step_millis(binary)
    print(f"a step: {alone:.2f} ms alone, {replicated:.2f} ms replicated, {replicated - alone:.2f} ms more")
    for victim, role in enumerate(["raft's leader", "a follower"]):
        times = ", ".join(f"{takeover_seconds(binary, victim):.2f}" for _ in range(ROUNDS))
        print(f"from the loss of {role} to the next request, with a lease of {LEASE} s: {times} s")


if __name__ == "__main__":
    main()
