"""The command: it plays a plan, heals everything, and reports."""

import argparse
import json
import os
import resource
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rig import rig

from . import client, counts, leaks, processes, verdict
from .leaks import MIB, Sample
from .ledger import Ledger
from .model import Model
from .plan import Plan
from .stage import Stage, eventually

# A shorter run has no trend, and would spend most of its time waiting for standbys to drop old copies.
LONG_RUN_MINUTES = 4
SHOWN = 10

Findings = dict[str, list[str]]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="soak", description="Three nodes under seeded work and faults.")
    parser.add_argument("binary", type=Path)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a random one")
    parser.add_argument("--minutes", type=float, default=30, help="of work and faults; default: 30")
    parser.add_argument("--agents", type=int, default=200, help="at least 8; default: 200")
    parser.add_argument("--rate", type=float, default=4, help="users' actions a second; default: 4")
    parser.add_argument("--faults", type=float, default=0.5, help="small faults a second; default: 0.5")
    parser.add_argument("--keep", action="store_true", help="keep the homes of a run that passes too")
    options = parser.parse_args()
    if options.agents < 8 or min(options.minutes, options.rate, options.faults) <= 0:
        parser.error("--agents must be at least 8, and --minutes, --rate and --faults above 0")
    if not (options.binary.is_file() and os.access(options.binary, os.X_OK)):
        parser.error(f"there is no binary {options.binary}; `cargo build --release` makes one")
    if sys.platform != "linux":
        parser.error("the soak reads /proc, so it needs Linux")
    return options


def _soak(stage: Stage, plan: Plan, is_long: bool, findings: Findings) -> None:
    stage.populate(plan)
    findings["the cast comes to rest"] = eventually(stage.unrest)
    before = {name: Sample.of(pid) for name, pid in stage.pids().items()}
    stage.play(plan)
    healed = time.monotonic()
    findings["all comes to rest"] = eventually(stage.unrest)
    print(f"at rest {time.monotonic() - healed:.0f} s after the last action")

    evidence = stage.evidence()
    for name, part in (("transcripts", evidence.transcripts), ("listings", evidence.listings)):
        (stage.ledger.folder / f"{name}.json").write_text(json.dumps(part))
    for name, count in counts.lines(evidence, (node.home for node in stage.nodes.values())).items():
        print(f"{name}: {count}")
    for check in verdict.CHECKS:
        findings[check.__name__.replace("_", " ")] = list(check(evidence))
    logs = (line for node in stage.nodes.values() for line in (node.home / "serve.log").open())
    findings["nothing panics"] = [line.strip() for line in logs if "panicked" in line]

    _look_for_leaks(stage, before, is_long, findings)
    trend = ", ".join(f"{median / MIB:.0f}" for median in leaks.quarters(stage.samples))
    print(f"memory of {plan.elder}, which was never ended, in each quarter: {trend} MiB")
    if is_long:
        findings["memory does not leak"] = list(leaks.memory(plan.elder, stage.samples))


def _look_for_leaks(stage: Stage, before: dict[str, Sample], is_long: bool, findings: Findings) -> None:
    pids, nodes = stage.pids(), stage.nodes.values()

    def descriptors() -> Iterator[str]:
        for name, pid in pids.items():
            yield from leaks.descriptors(name, before[name], Sample.of(pid))

    def stale() -> Iterator[str]:
        for node in nodes:
            rows = client.agents(node)
            yield from leaks.stale_files(node.home, [row for row in rows if row["node"] == node.name])
            if is_long:
                guarded = [row for row in rows if (row.get("standby") or {}).get("node") == node.name]
                yield from leaks.stale_replicas(node.home, guarded)

    findings["processes do not leak"] = eventually(stage.strays)
    findings["descriptors do not leak"] = eventually(descriptors)
    findings["files stay in bounds"] = [
        complaint for node in nodes for complaint in leaks.oversized(node.home)
    ]
    stage.call_janitors()
    findings["no stale copy is left"] = eventually(stale)
    for node in nodes:
        after = Sample.of(pids[node.name])
        disk = sum(path.lstat().st_size for path in node.home.rglob("*") if path.is_file())
        print(
            f"node {node.name} at rest: {before[node.name].descriptors} descriptors before and "
            f"{after.descriptors} after, {after.memory / MIB:.0f} MiB of memory, {disk / MIB:.0f} MiB on disk"
        )


def _report(findings: Findings) -> None:
    for check, complaints in findings.items():
        print(f"{'FAILED' if complaints else 'ok':6} {check}")
        for complaint in complaints[:SHOWN]:
            print(f"         {complaint}")
        if len(complaints) > SHOWN:
            print(f"         and {len(complaints) - SHOWN} more")


def main() -> int:
    options, began = _options(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    processes.adopt_orphans()
    plan = Plan(options.seed, options.agents, 60 * options.minutes, options.rate, options.faults)
    ledger = Ledger(Path(tempfile.mkdtemp(prefix="soak-")).resolve())
    ledger.mark("any").parent.mkdir()
    print(f"seed {options.seed}: {len(plan.actions)} actions, in {ledger.folder}", flush=True)

    findings: Findings = {}
    model = Model(ledger)
    with rig(options.binary, model) as bench:
        bench.folder = ledger.folder
        stage = Stage(bench, model, ledger)
        try:
            _soak(stage, plan, options.minutes >= LONG_RUN_MINUTES, findings)
        except (OSError, RuntimeError, client.Refused, KeyboardInterrupt) as error:
            findings["the run reaches its end"] = [repr(error)]
        finally:
            findings["no process outlives its node"] = stage.close()

    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    seconds, busy = time.monotonic() - began, sum(usage.ru_utime + usage.ru_stime for usage in usages)
    print(f"time: {seconds:.0f} s, at {busy / seconds:.2f} cores")
    _report(findings)
    has_failed = any(findings.values())
    if has_failed or options.keep:
        again = f"--seed {options.seed} --minutes {options.minutes:g} --agents {options.agents}"
        again += f" --rate {options.rate:g} --faults {options.faults:g}"
        print(f"The homes and the ledger are in {ledger.folder}. To replay: {again}")
    else:
        shutil.rmtree(ledger.folder)
    return int(has_failed)
