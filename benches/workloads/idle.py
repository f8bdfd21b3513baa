"""What doing nothing costs: for a node with no peers, and for each node of a large cluster."""

import time
from functools import partial
from statistics import mean

import machine
from rig import Delta, Node, Request, cell, rig, say, until

from .common import Figure, Figures, Subject, check, timed

NODES = 64
CLUSTER_SECONDS = 25
# By then the keeper measures an idle kernel at its longest interval.
SETTLE_SECONDS = 45


def script(request: Request) -> list[Delta]:
    return say("done") if request.replies else cell("x = 1")


def processes(node: Node) -> list[int]:
    """The keeper, and all below it."""
    assert node.process
    return machine.descendants(node.process.pid)


def alone(subject: Subject) -> Figures:
    with rig(subject.binary, script) as bench:
        empty, used = bench.node("empty"), bench.node("used")
        empty.serve()
        used.serve("--listen", "127.0.0.1:0")
        check(used.run("-p", "work") == "done", "an agent runs a cell")
        (agent,) = used.data("list")
        used.run("schedule", "add", agent["name"], "in 10h", "--", "wake up")
        time.sleep(SETTLE_SECONDS)
        # Each timer that has any work wakes several threads.
        cases = [
            ("a new node", processes(empty), 8),
            ("a listener with a kernel and a schedule", processes(used), 25),
        ]
        before = [(machine.wake_ups(pids), machine.processor_seconds(pids)) for _, pids, _ in cases]
        time.sleep(60)
        for (name, pids, target), (wake_ups, seconds) in zip(cases, before, strict=True):
            yield Figure(f"Wake-ups of {name}", machine.wake_ups(pids) - wake_ups, "a minute", target)
            yield Figure(
                f"Processor time of {name}", (machine.processor_seconds(pids) - seconds) * 1000, "ms a minute"
            )
            yield Figure(f"Memory of {name}", machine.proportional_mib(pids), "MiB")
        check(used.data("list")[0]["kernel"] == "live", "the kernel stayed")


def sees(node: Node, up: int) -> bool:
    return sum(row["status"] == "up" for row in node.data("node", "list")) == up


def cluster(subject: Subject) -> Figures:
    with rig(subject.binary, script) as bench:
        began = time.monotonic()
        nodes = bench.cluster(f"n{number}" for number in range(NODES))
        for node in nodes:
            until(f"{node.name} reaches all", partial(sees, node, NODES))
        yield Figure(f"Joining {NODES} nodes, one at a time", time.monotonic() - began, "s")
        time.sleep(10)

        groups = [processes(node) for node in nodes]
        everything = [pid for pids in groups for pid in pids]
        wake_ups, before = machine.wake_ups(everything), list(map(machine.processor_seconds, groups))
        time.sleep(CLUSTER_SECONDS)
        after = map(machine.processor_seconds, groups)
        shares = [100 * (end - start) / CLUSTER_SECONDS for start, end in zip(before, after, strict=True)]
        wake_ups = machine.wake_ups(everything) - wake_ups
        yield Figure("An idle node, mean", mean(shares), "% of a core", 0.5)
        yield Figure("An idle node, the busiest", max(shares), "% of a core", 0.5)
        yield Figure("Wake-ups of a node", wake_ups / NODES / CLUSTER_SECONDS * 60, "a minute")
        yield Figure("Memory of a node", machine.proportional_mib(everything) / NODES, "MiB")

        nodes.pop().kill()
        millis, _ = timed(lambda: until("the loss is noticed", partial(sees, nodes[NODES // 2], NODES - 1)))
        yield Figure("Until another node shows a killed one as down", millis / 1000, "s", 5)
