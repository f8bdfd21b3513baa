"""Troupe beside Codex and pi, with the same model and the same shell command in each step."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from builds import CHECKOUT
from products import PEERS, TROUPE, Product, install_peers
from rig import Delta, Node, Request, Rig, rig, say

from .common import (
    TIMES_AHEAD,
    UNLIMITED,
    Figure,
    Figures,
    Recorder,
    Subject,
    check,
    keeper,
    memory_mib,
    start,
    timed,
)

STEPS, STRETCH = 500, 50
COLD_SAMPLES, WARM_SAMPLES = 5, 15
MEMORY_AT_STEP = 10
# Each figure's name and unit, and how many times better than the better peer Troupe is to be.
FIGURES = (
    ("One prompt, cold", "ms", 2),
    ("One prompt, warm", "ms", 10),
    ("Memory with one agent", "MiB", 2.7),
    (f"A shell step, first {STRETCH}", "ms", 3.5),
    (f"A shell step, last {STRETCH} of {STEPS}", "ms", 6),
)
ISOLATED = "TROUPE_BENCH_ISOLATED"


class Script(Recorder):
    """It asks for the command `steps` times."""

    node: Node
    client: "subprocess.Popen[str]"

    def __init__(self, product: Product) -> None:
        super().__init__()
        self.product = product
        self.steps = 0
        self.memory = 0.0

    def __call__(self, request: Request) -> list[Delta]:
        done = self.record(request)
        if done == MEMORY_AT_STEP:
            background = [keeper(self.node)] if self.product is TROUPE else []
            self.memory = memory_mib(self.client.pid, *background)
        return self.product.call(f"echo {done} $((5 + 6))th", done) if done < self.steps else say("done")

    def run(self, node: Node, command: list[str | Path], steps: int) -> float:
        def run_to_end() -> tuple[str, str]:
            self.client = start(node, [*command, "begin"], stderr=subprocess.PIPE)
            return self.client.communicate()

        self.node, self.steps, self.requests = node, steps, []
        millis, (answer, remarks) = timed(run_to_end)
        check("done" in answer, f"{self.product.name} answers, but it said {remarks[-500:]!r}")
        check(self.requests[-1].raw.count(b" 11th") >= steps, f"{self.product.name} ran each command")
        return millis


def measure_product(product: Product, binary: Path) -> list[float]:
    """In the order of `FIGURES`."""

    def set_up(bench: Rig, name: str) -> tuple[Node, list[str | Path]]:
        node = bench.node(name, UNLIMITED)
        return node, product.set_up(node, f"http://127.0.0.1:{bench.port}/v1")

    script, colds = Script(product), []
    with rig(binary, script) as bench:
        for number in range(COLD_SAMPLES):
            node, command = set_up(bench, f"cold-{number}")
            colds.append(script.run(node, command, 1))
            node.close()
        node, command = set_up(bench, "warm")
        warms = [script.run(node, command, 1) for _ in range(WARM_SAMPLES + 1)][1:]
        node.close()
        script.run(node, command, STEPS)
    gaps = script.gaps()
    return [median(colds), median(warms), script.memory, median(gaps[:STRETCH]), median(gaps[-STRETCH:])]


def compare(subject: Subject) -> Figures:
    products = (TROUPE, *PEERS)
    measured = [measure_product(product, subject.binary) for product in products]
    for (name, unit, target), values in zip(FIGURES, zip(*measured, strict=True), strict=True):
        for product, value in zip(products, values, strict=True):
            yield Figure(f"{name}: {product.name}", value, unit)
        yield Figure(f"{name}: against the better peer", min(values[1:]) / values[0], TIMES_AHEAD, target)


def measure(subject: Subject) -> Figures:
    """It runs itself again in a network namespace, so that no product can reach anything but the model."""
    if ISOLATED in os.environ:
        yield from compare(subject)
        return
    install_peers()
    # This builds the Python environment, if the cache has none.
    with rig(
        subject.binary, lambda request: say("done") if request.replies else TROUPE.call("true", 0)
    ) as bench:
        bench.node("first").run("-p", "begin")
    isolate = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    again: list[str | Path] = [
        sys.executable,
        CHECKOUT / "benches",
        "--json",
        "--binary",
        subject.binary,
        "peers",
    ]
    done = subprocess.run(
        [*isolate, *again], env={**os.environ, ISOLATED: "1"}, stdout=subprocess.PIPE, check=False
    )
    check(done.stdout, "`unshare` and `ip` make a network namespace")
    report = json.loads(done.stdout)
    check(not report["failures"], f"every product works: {report['failures']}")
    for row in report["figures"]:
        yield Figure(row["figure"], row["median"], row["unit"], row["target"])
