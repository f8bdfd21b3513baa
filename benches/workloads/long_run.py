"""One agent, 10,000 steps and a small window: the node's memory as the run goes on."""

import machine
from rig import Delta, Node, Refusal, Request, cell, rig, say

from .common import Figure, Figures, Subject, check

STEPS = 10_000
SAMPLED_STEPS = (1_000, 5_000, STEPS)
WINDOW = 32_000
OUTPUT_TOKENS = 2_000


class Script:
    """It counts four bytes as a token, and refuses a request past the window."""

    node: Node

    def __init__(self) -> None:
        self.step = self.summaries = self.overflows = 0
        self.memory: dict[int, float] = {}

    def __call__(self, request: Request) -> list[Delta]:
        if request.size // 4 + OUTPUT_TOKENS > WINDOW:
            self.overflows += 1
            raise Refusal(400, "maximum context length exceeded")
        if not request.body.get("tools"):
            self.summaries += 1
            return say(f"The work has reached step {self.step}. " * 30)
        if self.step in SAMPLED_STEPS:
            self.memory[self.step] = machine.resident_mib(self.node.data("status")["pid"])
        if self.step == STEPS:
            return say("done")
        self.step += 1
        return cell(f"count = {self.step}; print(f'step-{{count}}-end', 'lorem ipsum ' * 80)")


def measure(subject: Subject) -> Figures:
    script = Script()
    with rig(subject.binary, script) as bench:
        limits = f"context_window = {WINDOW}\nmax_output_tokens = {OUTPUT_TOKENS}"
        node = script.node = bench.node("long", f"{limits}\n[harness]\nmax_steps = {STEPS + 1}")
        check(node.run("-p", "--name", "long", "Count until you are done.") == "done", "the run ends")
        found = node.run("exec", "long", "count, len(await history.search('step-1-end'))")
    check(found == f"({STEPS}, 1)", f"the last cell ran and a search finds the first, not {found}")
    check(not script.overflows, "no request overflowed the window")
    for step, mib in script.memory.items():
        yield Figure(f"Node's memory at step {step:,}", mib, "MiB")
    yield Figure(f"Compactions in {STEPS:,} steps", script.summaries, "times")
