"""10,000 agents, each of which has run a cell and whose kernel has gone to sleep."""

import time
from statistics import median

import machine
from rig import Delta, Node, Request, cell, rig, say, until

from .common import Figure, Figures, Subject, check, keeper, memory_mib, timed

FAMILIES, FAMILY_SIZE = 100, 100
AGENTS = FAMILIES * FAMILY_SIZE
LISTINGS = 5
SPAWN = f"await rlm.collect([await rlm('keep', name=f'c{{n}}') for n in range({FAMILY_SIZE - 1})]);"


def script(request: Request) -> list[Delta]:
    if request.replies:
        return say("done")
    return cell(SPAWN if request.task == "lead" else "kept = sum(range(100))")


def all_asleep(node: Node) -> bool:
    agents = node.data("list", "--all")
    return len(agents) == AGENTS and all((a["status"], a["kernel"]) == ("idle", "asleep") for a in agents)


def survey(node: Node, when: str) -> Figures:
    until("every agent sleeps", lambda: all_asleep(node))
    listings = [timed(lambda: node.run("list", "--all")) for _ in range(LISTINGS)]
    check(all(text.count("\n") >= AGENTS for _, text in listings), "`list --all` shows every agent")
    # Taken after the listings, so that it includes whatever they leave behind.
    resident = machine.resident_mib(node.data("status")["pid"])
    yield Figure(f"Node's memory, {when}", resident, "MiB", 100)
    yield Figure(f"With its keeper and template, {when}", memory_mib(keeper(node)), "MiB")
    yield Figure(f"`list --all`, {when}", median(millis for millis, _ in listings), "ms", 300)


def measure(subject: Subject) -> Figures:
    with rig(subject.binary, script) as bench:
        node = bench.node("sleepers", "[repl]\nidle_seconds = 1")
        began = time.monotonic()
        for family in range(FAMILIES):
            node.run("-p", "--name", f"f{family}", "lead")
        yield Figure(f"Making {AGENTS:,} agents", time.monotonic() - began, "s")
        yield from survey(node, f"{AGENTS:,} asleep")
        yield Figure("`restart`", timed(lambda: node.run("restart"))[0], "ms")
        yield from survey(node, "after the restart")
        for family in (0, FAMILIES - 1):
            woken = node.run("exec", f"f{family}/c0", "kept")
            check(woken.endswith("4950"), f"a sleeper wakes with its variable, not with {woken!r}")
