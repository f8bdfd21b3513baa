"""How quick the terminal UI is: its first paint, a long transcript, and typing beside a busy family.

It drives the binary on a pseudo-terminal, and times until the expected text has been written there.
"""

import fcntl
import json
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from rig import PATIENCE, Delta, Node, Request, cell, rig, say

from .common import Figure, Figures, Subject, admit

ROWS, COLUMNS = 40, 120
CHILDREN = 100
TRANSCRIPT_BYTES = 10_000_000
REPLY_BYTES = 10_000
TOKEN_INTERVAL = 0.05
OPENINGS = 20
KEYSTROKES = 200
# Letters that nothing else on the screen uses.
KEYS = "αβγδεζηθικλμνξπρστυφχψω"
PARAGRAPH = "## A step\n\nSome **bold** prose with `code` in it.\n\n```python\nprint('x', 1 + 2)\n```\n\n"
CONFIG = f"context_window = 100000000\nmax_concurrent_requests = {2 * CHILDREN}"


class Script:
    def __init__(self) -> None:
        self.streams = threading.Semaphore(0)
        self.over = threading.Event()

    def __call__(self, request: Request) -> Iterator[Delta]:
        if request.task == "fill":
            yield from say("TheLastWord")
        elif request.task == "lead" and not request.replies:
            yield from cell(f"for n in range({CHILDREN}): await rlm('stream', name=f'child-{{n}}')")
        else:
            self.streams.release()
            while not self.over.wait(TOKEN_INTERVAL):
                yield from say("token ")


class Screen:
    def __init__(self, node: Node, *arguments: str) -> None:
        self.terminal, inside = pty.openpty()
        fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        self.since = time.perf_counter()
        self.process = subprocess.Popen(
            [node.binary, *arguments],
            env={**node.environment, "TERM": "xterm-256color"},
            cwd=node.work,
            stdin=inside,
            stdout=inside,
            stderr=inside,
            start_new_session=True,
        )
        os.close(inside)

    def read(self, seconds: float) -> bytes:
        if not select.select([self.terminal], [], [], max(0, seconds))[0]:
            return b""
        written = os.read(self.terminal, 1 << 16)
        # A terminal says what it is when asked.
        if b"\x1b[c" in written:
            os.write(self.terminal, b"\x1b[?62c")
        return written

    def until(self, text: str) -> float:
        """Milliseconds from the start, or from the last key."""
        written = b""
        while text.encode() not in written:
            if time.perf_counter() > self.since + PATIENCE:
                raise TimeoutError(f"{text!r} never appeared after {written[-2000:]!r}")
            written += self.read(1)
        return (time.perf_counter() - self.since) * 1000

    def type(self, key: str, pause: float) -> float:
        end = time.perf_counter() + pause
        while time.perf_counter() < end:
            self.read(end - time.perf_counter())
        self.since = time.perf_counter()
        os.write(self.terminal, key.encode())
        return self.until(key)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


def write_transcript(path: Path) -> None:
    text = PARAGRAPH * (REPLY_BYTES // len(PARAGRAPH) + 1)
    heard = {"type": "heard", "from": {"kind": "user"}, "kind": "mail", "mode": "auto", "text": "fill"}
    reply = {"type": "reply", "text": text, "reasoning": "", "cells": [], "usage": {}}
    entries = enumerate([heard, reply] * (TRANSCRIPT_BYTES // REPLY_BYTES), 1)
    path.write_text("".join(json.dumps({"seq": seq, "at": seq, **entry}) + "\n" for seq, entry in entries))


def openings(node: Node, text: str, *arguments: str) -> Iterator[float]:
    for _ in range(OPENINGS):
        with closing(Screen(node, *arguments)) as screen:
            yield screen.until(text)


def keystrokes(node: Node, script: Script) -> Iterator[float]:
    node.run("spawn", "--name", "lead", "lead")
    for _ in range(CHILDREN + 1):
        if not script.streams.acquire(timeout=PATIENCE):
            raise TimeoutError("the children did not all begin to stream")
    with closing(Screen(node, "attach", "lead")) as screen:
        screen.until("child-")
        for index in range(KEYSTROKES):
            # An uneven pace, so that keys fall anywhere between frames.
            yield screen.type(KEYS[index % len(KEYS)], random.uniform(0.02, 0.06))
            os.write(screen.terminal, b"\x7f")


def spread(what: str, target: int, samples: Iterator[float]) -> Figures:
    times = sorted(samples)
    yield Figure(what, statistics.median(times), "ms", target)
    yield Figure(f"{what}, 95th percentile", times[len(times) * 95 // 100], "ms")


def measure(subject: Subject) -> Figures:
    script = Script()
    with rig(subject.binary, script) as bench:
        bench.stack.callback(script.over.set)
        node = bench.node("ui", CONFIG)
        admit(node, CHILDREN)
        write_transcript(node.work / "long.jsonl")
        node.run("-p", "--name", "long", "--resume", "long.jsonl", "Finish.")
        yield from spread("First paint", 50, openings(node, "script-model"))
        yield from spread("Attaching to 10 MB", 200, openings(node, "TheLastWord", "attach", "long"))
        yield from spread(f"A keystroke while {CHILDREN} children stream", 16, keystrokes(node, script))
