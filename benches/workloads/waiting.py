"""2,000 agents on one node, each with a request open to a model that does not answer."""

import resource
import threading
import time
from statistics import median

import machine
from rig import Delta, Request, rig, say, until

from .common import Figure, Figures, Subject, check, keeper, memory_mib, scaled, timed

SAMPLES = 9


def measure(subject: Subject) -> Figures:
    agents = scaled(2000)
    asked: list[Request] = []
    released = threading.Event()

    def script(request: Request) -> list[Delta]:
        asked.append(request)
        released.wait()
        return say("done")

    # The model holds a connection for each agent. The node gets the usual limit, and must raise its own.
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with rig(subject.binary, script) as bench:
        bench.stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (usual, most))
        node = bench.node("waiting", f"max_concurrent_requests = {agents}")
        bench.stack.callback(released.set)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, most))
        node.run("list")
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, agents + 1024), most))

        began = time.monotonic()
        for number in range(agents):
            node.run("spawn", "--name", f"a{number}", "wait")
        until("every agent has asked the model", lambda: len(asked) == agents)
        yield Figure(f"Starting {agents:,} agents", time.monotonic() - began, "s")

        listings = [timed(lambda: node.run("list")) for _ in range(SAMPLES)]
        check(all(text.count("running") == agents for _, text in listings), "`list` shows all as running")
        sends = [timed(lambda: node.run("send", "a0", "more"))[0] for _ in range(SAMPLES)]
        status = node.data("status")
        check(len(asked) == agents, "no request was made again")
        yield Figure(f"`list` while {agents:,} wait", median(millis for millis, _ in listings), "ms", 300)
        yield Figure(f"`send` while {agents:,} wait", median(sends), "ms", 300)
        yield Figure("Node's memory", machine.resident_mib(status["pid"]), "MiB")
        yield Figure("With its keeper and template", memory_mib(keeper(node)), "MiB")
        yield Figure("Kernels", status["kernels"], "processes", 0)

        began = time.monotonic()
        released.set()
        until("every agent has its answer", lambda: node.data("status")["running"] == 0)
        yield Figure("Taking all the answers", time.monotonic() - began, "s")
        check(all(agent["activity"] == "done" for agent in node.data("list", "--all")), "each one answered")
