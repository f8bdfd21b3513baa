"""What the benchmarks share: a scripted model on loopback, and scratch homes whose nodes run as children."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any, TypeVar

import other_apis

PATIENCE = 120

Delta = dict[str, Any]
T = TypeVar("T")


@dataclass
class Request:
    """`received` is when its last byte was read, and `answered` just before the reply's last was written."""

    raw: bytes
    received: float
    answered: float = 0.0
    path: bytes = b""

    @cached_property
    def body(self) -> dict[str, Any]:
        body: dict[str, Any] = json.loads(self.raw)
        return body

    @property
    def size(self) -> int:
        return len(self.raw)

    def texts(self, role: str) -> list[str]:
        return [str(message["content"]) for message in self.body["messages"] if message["role"] == role]

    @property
    def task(self) -> str:
        """The first line of the first message, below its heading."""
        first = next(message for message in self.body["messages"] if message["role"] == "user")
        return str(first["content"]).partition("\n")[2].partition("\n")[0]

    @property
    def replies(self) -> int:
        return sum(message["role"] == "assistant" for message in self.body["messages"])


class Refusal(Exception):
    """A script raises it with a status and a message."""


Script = Callable[[Request], Iterable[Delta]]


def say(text: str) -> list[Delta]:
    return [{"content": text}]


def cell(code: str) -> list[Delta]:
    function = {"name": "ipython", "arguments": json.dumps({"code": code})}
    return [{"tool_calls": [{"index": 0, "function": function}]}]


def until(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.02)
    return found


def _head(status: int, kind: str, framing: str) -> bytes:
    return f"HTTP/1.1 {status} Scripted\r\ncontent-type: {kind}\r\n{framing}\r\n\r\n".encode()


def _whole(status: int, kind: str, body: bytes) -> bytes:
    return _head(status, kind, f"content-length: {len(body)}") + body


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def _event(delta: Delta) -> bytes:
    return f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode()


def _ending(request: Request) -> bytes:
    usage = {"prompt_tokens": request.size // 4, "completion_tokens": 30}
    last = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}
    return f"data: {json.dumps(last)}\n\ndata: [DONE]\n\n".encode()


def _serve(script: Script) -> ThreadingTCPServer:
    # Not http.server: its parsing of headers would be a large part of a measured step.
    class Model(StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):
                while request := self.receive():
                    try:
                        rest = self.answer(request)
                    except Refusal as refusal:
                        error = json.dumps({"error": {"message": refusal.args[1]}})
                        rest = _whole(refusal.args[0], "application/json", error.encode())
                    request.answered = time.monotonic()
                    self.wfile.write(rest)

        def receive(self) -> Request | None:
            length, first = 0, self.rfile.readline().split()
            while line := self.rfile.readline().rstrip():
                if line.lower().startswith(b"content-length:"):
                    length = int(line.partition(b":")[2])
            raw = self.rfile.read(length)
            return Request(raw, time.monotonic(), path=first[1]) if raw and len(raw) == length else None

        def answer(self, request: Request) -> bytes:
            """Streams what a generator yields, and returns what is left to write: of a list, everything."""
            deltas = script(request)
            if reply := other_apis.REPLIES.get(request.path):
                return _whole(200, "text/event-stream", reply(next(iter(deltas)), request.size // 4))
            if isinstance(deltas, list):
                return _whole(200, "text/event-stream", b"".join(map(_event, deltas)) + _ending(request))
            unsent = _head(200, "text/event-stream", "transfer-encoding: chunked")
            for delta in deltas:
                self.wfile.write(unsent + _chunk(_event(delta)))
                unsent = b""
            return unsent + _chunk(_ending(request)) + _chunk(b"")

    class Server(ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 1024

    server = Server(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class Node:
    def __init__(self, binary: Path, folder: Path, config: str) -> None:
        self.name, self.binary = folder.name, str(binary)
        self.home, self.work = folder / "home", folder / "work"
        self.home.mkdir(parents=True, mode=0o700)
        self.work.mkdir()
        (self.home / "config.toml").write_text(config)
        self.environment = {**os.environ, "TROUPE_HOME": str(self.home)}
        self.process: subprocess.Popen[bytes] | None = None

    def call(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            [self.binary, *arguments],
            env=self.environment,
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    def run(self, *arguments: str) -> str:
        done = self.call(*arguments)
        if done.returncode:
            raise RuntimeError(f"troupe {' '.join(arguments)} exited with {done.returncode}: {done.stderr}")
        return done.stdout.strip()

    def data(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--json"))

    def serve(self, *options: str) -> None:
        with (self.home / "serve.log").open("a") as log:
            command = [self.binary, "serve", "--name", self.name, *options]
            self.process = subprocess.Popen(
                command, env=self.environment, stdin=subprocess.DEVNULL, stderr=log
            )
        until(f"{self.name} answers", lambda: self.call("status").returncode == 0)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def stop(self) -> None:
        """As a service manager would, which leaves every agent as it is."""
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None

    def close(self) -> None:
        self.kill()
        self.call("shutdown", "--force")


class Rig:
    def __init__(self, binary: Path, folder: Path, port: int, stack: ExitStack) -> None:
        self.binary, self.folder, self.port, self.stack = binary, folder, port, stack

    def node(self, name: str, config: str = "") -> Node:
        """`config` goes on from inside the `[provider]` table."""
        provider = f'[provider]\nname = "script"\nmodel = "script-model"\nbase_url = "http://127.0.0.1:{self.port}/v1"\n'
        node = Node(self.binary, self.folder / name, provider + config)
        self.stack.callback(node.close)
        return node

    def cluster(self, names: Iterable[str], config: str = "") -> list[Node]:
        first, *others = (self.node(name, config) for name in names)
        first.serve("--listen", "127.0.0.1:0")
        for node in others:
            node.serve("--listen", "127.0.0.1:0", "--join", first.run("node", "invite"))
        voters = 3 if len(others) >= 2 else 1
        until(
            "the voters are seated", lambda: sum(row["voter"] for row in first.data("node", "list")) >= voters
        )
        return [first, *others]


@contextmanager
def rig(binary: Path, script: Script) -> Iterator[Rig]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        server = _serve(script)
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        yield Rig(binary.resolve(), Path(folder), server.server_address[1], stack)
