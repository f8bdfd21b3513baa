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
import tempfile
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ROWS, COLUMNS = 40, 120
PATIENCE = 120
CHILDREN = 100
TRANSCRIPT_BYTES = 10_000_000
REPLY_BYTES = 10_000
TOKEN_INTERVAL = 0.05
KEYSTROKES = 200
# Letters that nothing else on the screen uses.
KEYS = "αβγδεζηθικλμνξπρστυφχψω"
PARAGRAPH = "## A step\n\nSome **bold** prose with `code` in it.\n\n```python\nprint('x', 1 + 2)\n```\n\n"
CONFIG = """
[provider]
name = "script"
base_url = "http://127.0.0.1:{port}/v1"
model = "script-model"
context_window = 100000000
max_concurrent_requests = {requests}

[harness]
max_steps = 1000
"""

Delta = dict[str, Any]


class Script:
    def __init__(self) -> None:
        self.streams = threading.Semaphore(0)
        self.over = threading.Event()

    def reply(self, messages: list[dict[str, Any]]) -> Iterator[Delta]:
        task = str(messages[1]["content"])
        if "fill" in task:
            yield {"content": "TheLastWord"}
        elif "lead" in task and len(messages) == 2:
            yield self.cell(f"for n in range({CHILDREN}): await rlm('stream', name=f'child-{{n}}')")
        else:
            self.streams.release()
            while not self.over.wait(TOKEN_INTERVAL):
                yield {"content": "token "}

    def cell(self, code: str) -> Delta:
        function = {"name": "ipython", "arguments": json.dumps({"code": code})}
        return {"tool_calls": [{"index": 0, "id": "call", "function": function}]}


def serve(script: Script) -> ThreadingHTTPServer:
    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            finish = "stop"
            with suppress(ConnectionError):
                for delta in script.reply(request["messages"]):
                    finish = "tool_calls" if "tool_calls" in delta else finish
                    self.send_choice({"delta": delta})
                self.send_choice({"delta": {}, "finish_reason": finish})
                self.wfile.write(b"data: [DONE]\n\n")

        def send_choice(self, choice: dict[str, Any]) -> None:
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 2 * CHILDREN

    server = Server(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class Home:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = str(binary), folder
        self.environment = {**os.environ, "TROUPE_HOME": str(folder / "home"), "TERM": "xterm-256color"}

    def run(self, *arguments: str) -> None:
        command = [self.binary, *arguments]
        subprocess.check_output(command, env=self.environment, cwd=self.folder, stdin=subprocess.DEVNULL)


class Screen:
    def __init__(self, home: Home, *arguments: str) -> None:
        self.terminal, inside = pty.openpty()
        fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("HHHH", ROWS, COLUMNS, 0, 0))
        self.since = time.perf_counter()
        self.process = subprocess.Popen(
            [home.binary, *arguments],
            env=home.environment,
            cwd=home.folder,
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


def openings(home: Home, runs: int, text: str, *arguments: str) -> Iterator[float]:
    for _ in range(runs):
        with closing(Screen(home, *arguments)) as screen:
            yield screen.until(text)


def keystrokes(home: Home, script: Script) -> Iterator[float]:
    home.run("spawn", "--name", "lead", "lead")
    for _ in range(CHILDREN + 1):
        if not script.streams.acquire(timeout=PATIENCE):
            raise TimeoutError("the children did not all begin to stream")
    with closing(Screen(home, "attach", "lead")) as screen:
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
    with tempfile.TemporaryDirectory() as folder:
        home, script = Home(options.binary.resolve(), Path(folder)), Script()
        config = CONFIG.format(port=serve(script).server_port, requests=2 * CHILDREN)
        (home.folder / "home").mkdir(mode=0o700)
        (home.folder / "home/config.toml").write_text(config)
        settings = {"rlm": {"admission": {"max_concurrent_children": CHILDREN}}}
        (home.folder / "home/settings.json").write_text(json.dumps(settings))
        try:
            write_transcript(home.folder / "long.jsonl")
            home.run("-p", "--name", "long", "--resume", "long.jsonl", "Finish.")
            print(f"{'milliseconds':<36} {'median':>7} {'p95':>7} {'target':>7}")
            attaches = openings(home, options.runs, "TheLastWord", "attach", "long")
            met = [
                report(
                    "first paint, with the model's name", 50, openings(home, options.runs, "script-model")
                ),
                report("attaching to a 10 MB transcript", 200, attaches),
                report(f"a keystroke, {CHILDREN} children streaming", 16, keystrokes(home, script)),
            ]
        finally:
            home.run("shutdown", "--force")
            script.over.set()
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
