"""Measures what Troupe itself costs, from outside, against a scripted model that answers at once.

Exits with 1 if a workload fails its checks or a figure misses its target. docs/performance.md has the method.
"""

import argparse
import gc
import os
import sys
import traceback
from pathlib import Path

import machine
import report
from builds import cargo_release
from workloads import WORKLOADS
from workloads.common import Figure, Subject


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 benches", description=__doc__)
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this troupe, and build none")
    parser.add_argument("--quic-probe", type=Path, metavar="PATH", help="a built quic_round_trip example")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="give the median of N runs")
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; default all"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    for path in (options.binary, options.quic_probe):
        if path and not (path.is_file() and os.access(path, os.X_OK)):
            parser.error(f"{path} is not a program; `cargo build --release` makes one")
    options.workloads = list(dict.fromkeys(options.workloads or WORKLOADS))
    return options


def main() -> int:
    options = arguments()
    # Everything is built first, so that no compiler runs between two measurements.
    binary = options.binary or cargo_release("--bin", "troupe")
    probe = options.quic_probe
    if "floors" in options.workloads and not probe:
        probe = cargo_release("--package", "troupe-net", "--example", "quic_round_trip")
    subject = Subject(binary.resolve(), probe and probe.resolve())
    about = machine.describe(subject.binary)

    # A collection would stop the model's threads in the middle of a measured gap.
    gc.disable()
    figures: dict[str, list[Figure]] = {name: [] for name in options.workloads}
    failures: dict[str, str] = {}
    for run in range(options.runs):
        for name in options.workloads:
            print(f"run {run + 1} of {options.runs}: {name}", file=sys.stderr)
            try:
                figures[name] += list(WORKLOADS[name](subject))
            except Exception as error:
                traceback.print_exc()
                failures[name] = str(error)
            gc.collect()

    rows = report.rows(figures)
    print((report.as_json if options.json else report.as_table)(about, rows, failures))
    return int(bool(failures) or any(row.met is False for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
