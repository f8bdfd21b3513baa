"""The late steps of a long conversation, under each of the three model APIs."""

from statistics import median

from rig import rig

from .common import UNLIMITED, Figure, Figures, Subject, check, finish, keeper, launch, memory_mib
from .steps import CELLS, Script

APIS = {"Chat Completions": "openai-chat", "Anthropic": "anthropic", "Responses": "openai-responses"}
ROUNDS = 3
LATE = slice(CELLS - 100, CELLS)
# Their requests and replies are longer, and single runs vary.
MOST_RATIO = 1.2


def run(subject: Subject, api: str) -> tuple[float, float]:
    """A late step in milliseconds, and the memory at the end."""
    script = Script()
    with rig(subject.binary, script) as bench:
        script.node = bench.node("apis", f'api = "{api}"\n{UNLIMITED}')
        client = launch(script.node, "count")
        script.client = client.pid
        finish(client)
        memory = memory_mib(keeper(script.node))
    check(f'"{CELLS}'.encode() in script.requests[-1].raw[-500:], f"{CELLS} cells ran in one kernel")
    return median(script.gaps()[LATE]), memory


def measure(subject: Subject) -> Figures:
    # The APIs take turns, so that all meet the same noise.
    rounds = [{name: run(subject, api) for name, api in APIS.items()} for _ in range(ROUNDS)]
    steps = {name: median(runs[name][0] for runs in rounds) for name in APIS}
    chat, *others = APIS
    for name in APIS:
        yield Figure(f"A step, cells 901 to 1,000, {name}", steps[name], "ms")
        yield Figure(f"Memory after them, {name}", median(runs[name][1] for runs in rounds), "MiB")
    for name in others:
        yield Figure(f"{name} against {chat}", steps[name] / steps[chat], "times", MOST_RATIO)
