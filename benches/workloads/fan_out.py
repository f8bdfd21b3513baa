"""A root spawns children in one cell. Each runs a cell that mails the root, which polls until it has all."""

import re
import threading
import time

from rig import PATIENCE, Delta, Request, cell, rig, say

from .common import UNLIMITED, Figure, Figures, Subject, admit, check, finish, keeper, launch, memory_mib

REPLY = "import os; await agent_message.send(f'token-{os.urandom(8).hex()}', receiver_role='parent')"
TOKEN = re.compile(rb"token-[0-9a-f]{16}")
# Reading a process's memory costs time, so the pause between samples grows with their number.
SAMPLE_SECONDS_PER_CHILD = 0.005


class Script:
    def __init__(self, children: int) -> None:
        self.children = children
        self.first: Request | None = None
        self.seconds = 0.0
        self.tokens: list[bytes] = []
        self.heard_all = threading.Event()

    def __call__(self, request: Request) -> list[Delta]:
        if request.task != "lead":
            return say("done") if request.replies else cell(REPLY if request.task == "reply" else "pass")
        if not self.first:
            self.first = request
            return cell(
                f"import asyncio\nfor n in range({self.children}): await rlm('reply', name=f'c{{n}}')"
            )
        self.tokens = TOKEN.findall(request.raw)
        if len(self.tokens) < self.children:
            return cell("await asyncio.sleep(0.05)")
        self.seconds = self.seconds or request.received - self.first.answered
        self.heard_all.set()
        return say("done")


def measure(subject: Subject, children: int, target_seconds: float, target_mib: float | None) -> Figures:
    script = Script(children)
    with rig(subject.binary, script) as bench:
        node = bench.node("fan", UNLIMITED)
        admit(node, children)
        node.run("-p", "warm up")
        top, client = keeper(node), launch(node, "lead")
        peak, over, deadline = 0.0, False, time.monotonic() + PATIENCE + children
        while not over:
            over = script.heard_all.wait(children * SAMPLE_SECONDS_PER_CHILD) or client.poll() is not None
            peak = max(peak, memory_mib(top, client.pid))
            check(time.monotonic() < deadline, f"all {children} reply, but {len(script.tokens)} did")
        finish(client)
        peak = max(peak, memory_mib(top))
    check(len(script.tokens) == len(set(script.tokens)) == children, "the root heard each child once")
    yield Figure(f"{children} children, until all have replied", script.seconds, "s", target_seconds)
    yield Figure(f"{children} children, peak memory", peak, "MiB", target_mib)
