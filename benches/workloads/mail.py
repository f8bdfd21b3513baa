"""Durable sends from a cell to a child on the same node, and to one on another."""

import json
import re
from collections import defaultdict
from statistics import median

from rig import Delta, Node, Request, cell, rig, say, until

from .common import PER_SECOND, UNLIMITED, Figure, Figures, Subject, check

# Together they stay under the 1,000 messages that may wait for one receiver.
SINGLES, BURST = 90, 900
WAKES = 30
PLACES = (("a", "same node", 1, 10_000), ("b", "other node", 2, 5_000))

HOLD = """
import pathlib, time
pathlib.Path({folder!r}, {task!r}).touch()
while not pathlib.Path({folder!r}, 'release').exists(): time.sleep(0.1)
"""
SEND = """
import asyncio, json, time
def send(number):
    text = f'note-{{number}}-'.ljust(200, '.')
    return agent_message.send(text, receiver_role='child', receiver_name={child!r})
singles = []
for number in range({singles}):
    began = time.perf_counter()
    await send(number)
    singles.append(time.perf_counter() - began)
began = time.perf_counter()
await asyncio.gather(*map(send, range({singles}, {singles} + {burst})))
print(json.dumps([singles, time.perf_counter() - began]))
"""
WAKE = """
import time
began = time.monotonic()
await agent_message.send('wake', receiver_role='child', receiver_name='idle')
print(began)
"""


class Script:
    folder: str

    def __init__(self) -> None:
        self.requests: dict[str, list[Request]] = defaultdict(list)

    def __call__(self, request: Request) -> list[Delta]:
        self.requests[request.task].append(request)
        if request.task.startswith("busy") and not request.replies:
            return cell(HOLD.format(folder=self.folder, task=request.task))
        return say("done")


def spawn(node: Node, name: str, place: str) -> None:
    node.run("exec", "root", f"await rlm({name!r}, name={name!r}, node={place!r}, workspace='empty')")


def wake(node: Node, requests: list[Request]) -> float:
    node.run("wait", "root")
    before = len(requests)
    sent = float(node.run("exec", "root", WAKE))
    woken = until("the child asks the model", lambda: requests[before:])[0]
    check(woken.texts("user")[-1].endswith("wake"), "the child's request holds the message")
    return (woken.received - sent) * 1000


def measure(subject: Subject) -> Figures:
    script = Script()
    with rig(subject.binary, script) as bench:
        script.folder = str(bench.folder)
        node, _ = bench.cluster("ab", UNLIMITED)
        node.run("-p", "--name", "root", "lead")
        for place, label, target_millis, target_rate in PLACES:
            child = f"busy-{place}"
            spawn(node, child, place)
            until(f"{child} is in its cell", (bench.folder / child).exists)
            code = SEND.format(child=child, singles=SINGLES, burst=BURST)
            singles, burst = json.loads(node.run("exec", "root", code))
            yield Figure(f"A durable send, {label}", median(singles) * 1000, "ms", target_millis)
            yield Figure(f"Sends, {label}", BURST / burst, PER_SECOND, target_rate)

        (bench.folder / "release").touch()
        node.run("wait", "root")
        for place, *_ in PLACES:
            heard = re.findall(rb"note-(\d+)-", script.requests[f"busy-{place}"][-1].raw)
            check(sorted(map(int, heard)) == list(range(SINGLES + BURST)), "each message arrived once")

        spawn(node, "idle", "b")
        wakes = [wake(node, script.requests["idle"]) for _ in range(WAKES)]
        yield Figure("From a send to the remote child's request", median(wakes), "ms", 5)
