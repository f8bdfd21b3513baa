"""How quick the terminal UI is: its first paint, a long transcript, and typing beside a busy family.

    cargo build --release && python3 benches/ui.py target/release/troupe

It drives the binary on a pseudo-terminal, and times until the expected text has been written there. The model
is a script on loopback. It exits with 1 if a median misses its target.
"""

import argparse
import fcntl
import json
import os
import pty
import random
import select
import statistics
import struct
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from rig import PATIENCE, Delta, Node, Request, cell, rig, say

ROWS, COLUMNS = 40, 120
CHILDREN = 100
TRANSCRIPT_BYTES = 10_000_000
REPLY_BYTES = 10_000
TOKEN_INTERVAL = 0.05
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


def openings(node: Node, runs: int, text: str, *arguments: str) -> Iterator[float]:
    for _ in range(runs):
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


def report(what: str, target: int, samples: Iterator[float]) -> bool:
    times = sorted(samples)
    median, slow = statistics.median(times), times[len(times) * 95 // 100]
    print(f"{what:<36} {median:>7.1f} {slow:>7.1f} {target:>7}", flush=True)
    return median <= target


def main() -> None:
    parser = argparse.ArgumentParser(description="How quick the terminal UI is.")
    parser.add_argument("binary", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    script = Script()
    with rig(options.binary, script) as bench:
        node = bench.node("ui", CONFIG)
        settings = {"rlm": {"admission": {"max_concurrent_children": CHILDREN}}}
        (node.home / "settings.json").write_text(json.dumps(settings))
        write_transcript(node.work / "long.jsonl")
        node.run("-p", "--name", "long", "--resume", "long.jsonl", "Finish.")
        print(f"{'milliseconds':<36} {'median':>7} {'p95':>7} {'target':>7}")
        paints = openings(node, options.runs, "script-model")
        attaches = openings(node, options.runs, "TheLastWord", "attach", "long")
        met = [
            report("first paint, with the model's name", 50, paints),
            report("attaching to a 10 MB transcript", 200, attaches),
            report(f"a keystroke, {CHILDREN} children streaming", 16, keystrokes(node, script)),
        ]
        script.over.set()
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
