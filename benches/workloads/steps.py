"""One agent and 1,000 trivial cells: the time from each reply of the model to its next request."""

import socket
from itertools import pairwise
from statistics import median

from rig import Delta, Node, Request, cell, rig, say

from .common import UNLIMITED, Figure, Figures, Recorder, Subject, check, finish, keeper, launch, memory_mib

CELLS = 1000
STRETCHES = (("1 to 100", slice(0, 100), 2.5), ("901 to 1,000", slice(900, 1000), 4))
ECHOES = 200


class Script(Recorder):
    node: Node
    client: int

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []
        self.memory = 0.0

    def __call__(self, request: Request) -> list[Delta]:
        done = self.record(request)
        self.sizes.append(request.size)
        if done == 1:
            self.memory = memory_mib(keeper(self.node), self.client)
        if done == CELLS:
            return say("done")
        return cell({0: "count = 1", CELLS - 1: "print(count + 1)"}.get(done, "count += 1"))


def model_alone(subject: Subject, size: int) -> float:
    """The same gap, with a client that does nothing but send its next request."""
    requests = []

    def script(request: Request) -> list[Delta]:
        request.raw = b""
        requests.append(request)
        return cell("count += 1")

    message = b"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (size, b" " * size)
    with rig(subject.binary, script) as bench, socket.create_connection(("127.0.0.1", bench.port)) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(ECHOES):
            client.sendall(message)
            while not (reply := client.recv(1 << 16)).endswith(b"[DONE]\n\n"):
                check(reply, "the model replies")
    return median(later.received - earlier.answered for earlier, later in pairwise(requests)) * 1000


def measure(subject: Subject) -> Figures:
    script = Script()
    with rig(subject.binary, script) as bench:
        script.node = bench.node("steps", UNLIMITED)
        client = launch(script.node, "count")
        script.client = client.pid
        finish(client)
    results = script.requests[-1].texts("tool")
    check(len(results) == CELLS and results[-1].strip() == str(CELLS), f"{CELLS} cells ran in one kernel")
    yield Figure("First request", script.sizes[0], "bytes", 6500)
    yield Figure("Memory with one agent", script.memory, "MiB", 70)
    for label, stretch, target in STRETCHES:
        size = int(median(script.sizes[1:][stretch]))
        yield Figure(f"A step, cells {label}", median(script.gaps()[stretch]), "ms", target)
        yield Figure(f"Its request, cells {label}", size, "bytes")
        yield Figure(f"Floor: the model alone, cells {label}", model_alone(subject, size), "ms")
