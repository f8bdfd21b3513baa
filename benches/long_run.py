"""One agent, many steps, a small window: prints the node's memory as the run goes on.

    cargo build --release && python3 benches/long_run.py target/release/troupe

The model is a script on loopback. It counts four bytes as a token, and refuses a request past the window.
"""

import argparse
import subprocess
import time
from pathlib import Path

from rig import Delta, Node, Refusal, Request, cell, rig, say

WINDOW = 32_000
OUTPUT_TOKENS = 2_000
SAMPLES = 10


class Run:
    node: Node

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.step = self.summaries = self.overflows = self.largest = 0
        self.began = time.monotonic()

    def sample(self) -> None:
        pid = self.node.data("status")["pid"]
        rss = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024
        seconds = time.monotonic() - self.began
        print(f"{self.step:>6} {self.summaries:>11} {rss:>9.1f} {seconds:>7.0f}", flush=True)

    def reply(self, request: Request) -> list[Delta]:
        self.largest = max(self.largest, request.size // 4)
        if request.size // 4 + OUTPUT_TOKENS > WINDOW:
            self.overflows += 1
            raise Refusal(400, "maximum context length exceeded")
        if not request.body.get("tools"):
            self.summaries += 1
            return say(f"The work has reached step {self.step}. " * 30)
        if self.step and self.step % max(1, self.steps // SAMPLES) == 0:
            self.sample()
        if self.step == self.steps:
            return say("done")
        self.step += 1
        return cell(f"count = {self.step}; print(f'step-{{count}}-end', 'lorem ipsum ' * 80)")


def main() -> None:
    parser = argparse.ArgumentParser(description="The node's memory through one long run.")
    parser.add_argument("binary", type=Path)
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    run = Run(options.steps)
    with rig(options.binary, run.reply) as bench:
        limits = f"context_window = {WINDOW}\nmax_output_tokens = {OUTPUT_TOKENS}"
        run.node = bench.node("long", f"{limits}\n[harness]\nmax_steps = {run.steps + 1}")
        print("  step compactions RSS (MiB) seconds")
        answer = run.node.run("-p", "--name", "long", "Count until you are done.")
        found = run.node.run("exec", "long", "len(await history.search('step-1-end'))")
        print(f"answer: {answer}; matches for the first step's output: {found}; after that search:")
        run.sample()
        print(f"largest request: {run.largest} tokens; overflows: {run.overflows}")


if __name__ == "__main__":
    main()
