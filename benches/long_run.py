"""One agent, many steps, a small window: prints the node's memory as the run goes on.

    cargo build --release && python3 benches/long_run.py target/release/troupe

The model is a script on loopback. It counts four bytes as a token, and refuses a request past the window.
"""

import argparse
import json
import os
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

WINDOW = 32_000
OUTPUT_TOKENS = 2_000
SAMPLES = 10
CONFIG = """
[provider]
name = "script"
base_url = "http://127.0.0.1:{port}/v1"
model = "script"
context_window = {window}
max_output_tokens = {output}

[harness]
max_steps = {steps}
"""


class Run:
    def __init__(self, binary: Path, steps: int, folder: Path) -> None:
        self.binary, self.steps, self.folder = binary, steps, folder
        self.step = self.summaries = self.overflows = self.largest = 0
        self.began = time.monotonic()

    def troupe(self, *arguments: str) -> str:
        environment = {**os.environ, "TROUPE_HOME": str(self.folder / "home")}
        command = [str(self.binary), *arguments]
        return subprocess.check_output(command, env=environment, cwd=self.folder, text=True).strip()

    def sample(self) -> None:
        pid = json.loads(self.troupe("status", "--json"))["pid"]
        rss = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024
        seconds = time.monotonic() - self.began
        print(f"{self.step:>6} {self.summaries:>11} {rss:>9.1f} {seconds:>7.0f}", flush=True)

    def reply(self, request: dict[str, Any]) -> dict[str, Any]:
        if not request.get("tools"):
            self.summaries += 1
            return {"content": f"The work has reached step {self.step}. " * 30}
        if self.step and self.step % max(1, self.steps // SAMPLES) == 0:
            self.sample()
        if self.step == self.steps:
            return {"content": "done"}
        self.step += 1
        code = f"count = {self.step}; print(f'step-{{count}}-end', 'lorem ipsum ' * 80)"
        function = {"name": "ipython", "arguments": json.dumps({"code": code})}
        return {"tool_calls": [{"index": 0, "id": f"call_{self.step}", "function": function}]}


def serve(run: Run) -> ThreadingHTTPServer:
    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            tokens = len(body) // 4
            run.largest = max(run.largest, tokens)
            if tokens + OUTPUT_TOKENS > WINDOW:
                run.overflows += 1
                self.answer(400, json.dumps({"error": {"message": "maximum context length exceeded"}}))
                return
            delta = run.reply(json.loads(body))
            choice = {"delta": delta, "finish_reason": "tool_calls" if "tool_calls" in delta else "stop"}
            chunk = {"choices": [choice], "usage": {"prompt_tokens": tokens, "completion_tokens": 30}}
            self.answer(200, f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

        def answer(self, status: int, body: str) -> None:
            self.send_response(status)
            self.send_header("content-type", "text/event-stream" if status == 200 else "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def main() -> None:
    parser = argparse.ArgumentParser(description="The node's memory through one long run.")
    parser.add_argument("binary", type=Path)
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = Run(options.binary.resolve(), options.steps, Path(folder))
        port = serve(run).server_port
        (run.folder / "home").mkdir(mode=0o700)
        config = CONFIG.format(port=port, window=WINDOW, output=OUTPUT_TOKENS, steps=run.steps + 1)
        (run.folder / "home/config.toml").write_text(config)
        print("  step compactions RSS (MiB) seconds")
        try:
            answer = run.troupe("-p", "--name", "long", "Count until you are done.")
            found = run.troupe("exec", "long", "len(await history.search('step-1-end'))")
            print(f"answer: {answer}; matches for the first step's output: {found}; after that search:")
            run.sample()
            print(f"largest request: {run.largest} tokens; overflows: {run.overflows}")
        finally:
            run.troupe("shutdown")


if __name__ == "__main__":
    main()
