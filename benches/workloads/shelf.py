"""100,000 sleeping agents, nearly all shelved: what a start, a join and a first paint then cost."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

import machine
from rig import Delta, Node, Request, cell, rig, say, until

from .common import Figure, Figures, Subject, admit, check, scaled, timed
from .ui import Screen

FAMILY_SIZE = 100
FAMILIES_AT_ONCE = 4
# The default of `sleepers_in_memory`.
IN_MEMORY = 2000
SAMPLES = 5
SPAWN = f"await rlm.collect([await rlm('rest', name=f'c{{n}}') for n in range({FAMILY_SIZE - 1})]);"


def script(request: Request) -> list[Delta]:
    return cell(SPAWN) if request.task == "lead" and not request.replies else say("done")


def has_settled(node: Node, agents: int) -> bool:
    """It knows of every agent, and has shelved those that it should."""
    known = sum(row["agents"] for row in node.data("node", "list"))
    return known == agents and len(node.data("list")) < IN_MEMORY + FAMILY_SIZE


def memory(node: Node, when: str) -> Figure:
    return Figure(f"Node's memory, {when}", machine.resident_mib(node.data("status")["pid"]), "MiB", 200)


def typical(action: Callable[[], object]) -> float:
    return median(timed(action)[0] for _ in range(SAMPLES))


def paint(node: Node, text: str, *arguments: str) -> float:
    def once() -> float:
        with closing(Screen(node, *arguments)) as screen:
            return screen.until(text)

    return median(once() for _ in range(SAMPLES))


def restart(node: Node) -> float:
    """Until it lists agents, for which it must have compared notes with its peers."""
    node.kill()
    return timed(node.serve)[0] + timed(lambda: node.run("list"))[0]


def measure(subject: Subject) -> Figures:
    families = scaled(1000)
    agents = families * FAMILY_SIZE
    with rig(subject.binary, script) as bench:
        first = bench.node("first", "[repl]\nidle_seconds = 1")
        admit(first, FAMILY_SIZE)
        first.serve("--listen", "127.0.0.1:0")
        began = time.monotonic()
        with ThreadPoolExecutor(FAMILIES_AT_ONCE) as pool:
            list(pool.map(lambda number: first.run("-p", "--name", f"f{number}", "lead"), range(families)))
        yield Figure(f"Making {agents:,} agents", time.monotonic() - began, "s")
        until("all sleep", lambda: first.data("status")["kernels"] == 0 and has_settled(first, agents))
        yield memory(first, f"{agents:,} asleep")

        yield Figure("A start", median(restart(first) for _ in range(SAMPLES)), "ms", 500)
        yield memory(first, "after a start")
        yield Figure("`status`", typical(lambda: first.run("status")), "ms", 50)
        yield Figure("`list`", typical(lambda: first.run("list")), "ms", 300)
        yield Figure("The UI's first paint", paint(first, "script-model"), "ms", 50)
        yield Figure("The same with `-c`", paint(first, "script-model", "-c"), "ms", 200)
        yield Figure("The same with `agents`", paint(first, "c1", "agents"), "ms", 200)
        millis, listing = timed(lambda: first.run("list", "--all"))
        check(listing.count("\n") == agents, "`list --all` shows every agent")
        yield Figure("`list --all`", millis, "ms")
        yield memory(first, "after `list --all`")

        second, invite = bench.node("second"), first.run("node", "invite")
        began = time.monotonic()
        second.serve("--listen", "127.0.0.1:0", "--join", invite)
        second.run("list")
        yield Figure("A join", (time.monotonic() - began) * 1000, "ms", 1000)
        until("the newcomer has every row", lambda: has_settled(second, agents))
        yield Figure("Until the newcomer has every row", time.monotonic() - began, "s")
        yield memory(second, "the newcomer")
        yield Figure("A start beside a peer", median(restart(first) for _ in range(SAMPLES)), "ms", 500)

        millis, _ = timed(lambda: second.run("send", "f0/c0", "wake"))
        yield Figure("A send to a shelved agent, from the peer", millis, "ms", 300)
        check(second.run("wait", "f0/c0") == "done", "a shelved agent wakes and answers")
