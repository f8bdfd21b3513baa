"""What every workload takes and gives, and the settings that keep limits out of its way."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import machine
from rig import Node, Request

PER_SECOND = "a second"
TIMES_AHEAD = "times ahead"
UNLIMITED = "context_window = 1000000\n[harness]\nmax_steps = 100000\n"
T = TypeVar("T")


@dataclass(frozen=True)
class Subject:
    binary: Path
    quic_probe: Path | None


@dataclass(frozen=True)
class Figure:
    """A target is the most that the value may be, or for a rate or a lead the least."""

    name: str
    value: float
    unit: str
    target: float | None = None


Figures = Iterator[Figure]


def check(holds: object, claim: str) -> None:
    if not holds:
        raise RuntimeError(f"the work was not done: expected that {claim}")


def scaled(count: int) -> int:
    """`TROUPE_BENCH_SCALE=0.1` makes the largest workloads small enough for a debug build."""
    return max(1, round(count * float(os.environ.get("TROUPE_BENCH_SCALE", "1"))))


def timed(action: Callable[[], T]) -> tuple[float, T]:
    """Milliseconds, and the result."""
    began = time.perf_counter()
    result = action()
    return (time.perf_counter() - began) * 1000, result


def admit(node: Node, children: int) -> None:
    settings = {"rlm": {"admission": {"max_concurrent_children": children}}}
    (node.home / "settings.json").write_text(json.dumps(settings))


def keeper(node: Node) -> int:
    """The topmost process of a node that a command started."""
    return machine.parent(node.data("status")["pid"])


def memory_mib(*roots: int) -> float:
    return machine.proportional_mib(machine.descendants(*roots))


class Recorder:
    """The base of a script that goes by its count of requests, and so parses none."""

    def __init__(self) -> None:
        self.requests: list[Request] = []

    def record(self, request: Request) -> int:
        """Returns how many came before it."""
        if self.requests:
            # Kept, the bodies would make every later one land in fresh pages.
            self.requests[-1].raw = b""
        self.requests.append(request)
        return len(self.requests) - 1

    def gaps(self) -> list[float]:
        return [(later.received - earlier.answered) * 1000 for earlier, later in pairwise(self.requests)]


def launch(node: Node, prompt: str) -> "subprocess.Popen[str]":
    """`-p`, for a workload that has more to do while it runs."""
    return start(node, [node.binary, "-p", prompt], stderr=subprocess.STDOUT)


def start(node: Node, command: list[str | Path], stderr: int) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        command,
        env=node.environment,
        cwd=node.work,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )


def finish(client: "subprocess.Popen[str]") -> None:
    printed = client.communicate()[0]
    check(client.returncode == 0 and "done" in printed.split(), f"-p prints done, not {printed[-500:]!r}")
