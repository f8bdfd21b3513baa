"""100,000 sleeping agents, nearly all shelved: what a start, a join and a first paint then cost."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from statistics import median

import clones
import machine
from rig import Delta, Node, Request, cell, rig, say, until

from .common import Figure, Figures, Subject, admit, check, scaled, timed
from .ui import Screen

FAMILY_SIZE = 100
# The default of `sleepers_in_memory`.
IN_MEMORY = 2000
SAMPLES = 5
POLL_SECONDS = 0.25
SPAWN = f"await rlm.collect([await rlm('rest', name=f'c{{n}}') for n in range({FAMILY_SIZE - 1})]);"


def script(request: Request) -> list[Delta]:
    return cell(SPAWN) if request.task == "lead" and not request.replies else say("done")


def has_settled(node: Node, agents: int) -> bool:
    """It knows of every agent, and has shelved those that it should."""
    # Asking the node would slow it, for as long as it holds them all.
    with closing(sqlite3.connect(node.home / "journal.db")) as journal:
        (unshelved,) = journal.execute("SELECT count(summary) FROM agents").fetchone()
    time.sleep(POLL_SECONDS)
    if unshelved >= IN_MEMORY + FAMILY_SIZE:
        return False
    return bool(sum(row["agents"] for row in node.data("node", "list")) == agents)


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


def fill(node: Node, families: int) -> None:
    node.serve()
    node.run("-p", "--name", "f0", "lead")
    until("the family sleeps", lambda: node.data("status")["kernels"] == 0)
    family = [agent["id"] for agent in node.data("list")]
    node.stop()
    clones.multiply(node.home, family, "f0", [f"f{number}" for number in range(1, families)])


def measure(subject: Subject) -> Figures:
    families = scaled(1000)
    agents = families * FAMILY_SIZE
    with rig(subject.binary, script) as bench:
        first = bench.node("first", "[repl]\nidle_seconds = 1")
        admit(first, FAMILY_SIZE)
        yield Figure(f"Making {agents:,} agents", timed(lambda: fill(first, families))[0] / 1000, "s")
        # As after an upgrade from a release that had no shelf.
        began = time.monotonic()
        first.serve("--listen", "127.0.0.1:0")
        until("they are shelved", lambda: has_settled(first, agents))
        yield Figure("A first start, until it has shelved them", time.monotonic() - began, "s")
        yield Figure("Node's memory after that", machine.resident_mib(first.data("status")["pid"]), "MiB")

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

        listed = {agent["name"] for agent in first.data("list")}
        sleeper = next((f"f{n}" for n in range(1, families) if f"f{n}" not in listed), "f0") + "/c0"
        millis, _ = timed(lambda: second.run("send", sleeper, "wake"))
        yield Figure("A send to a shelved agent, from the peer", millis, "ms", 300)
        check(second.run("wait", sleeper) == "done", "a shelved agent wakes and answers")
