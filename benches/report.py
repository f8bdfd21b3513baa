"""The figures of all runs, as a Markdown table or as JSON."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from statistics import median

from workloads.common import PER_SECOND, TIMES_AHEAD, Figure

FORMAT = 1


@dataclass(frozen=True)
class Row:
    workload: str
    figure: str
    unit: str
    median: float
    runs: list[float]
    target: float | None
    met: bool | None


def rows(figures: dict[str, list[Figure]]) -> list[Row]:
    runs = defaultdict(list)
    for workload, found in figures.items():
        for figure in found:
            runs[workload, figure.name, figure.unit, figure.target].append(figure.value)
    return [
        Row(workload, name, unit, median(values), values, target, _met(median(values), unit, target))
        for (workload, name, unit, target), values in runs.items()
    ]


def _met(value: float, unit: str, target: float | None) -> bool | None:
    if target is None:
        return None
    return value >= target if unit in (PER_SECOND, TIMES_AHEAD) else value <= target


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _cells(row: Row) -> list[str]:
    return [
        row.workload,
        row.figure,
        f"{_number(row.median)} {row.unit}",
        f"{_number(min(row.runs))} to {_number(max(row.runs))}" if len(row.runs) > 1 else "",
        "" if row.target is None else _number(row.target),
        {None: "", True: "yes", False: "NO"}[row.met],
    ]


def as_table(about: dict[str, str], rows: list[Row], failures: dict[str, str]) -> str:
    table = [["Workload", "Figure", "Measured", "Range", "Target", "Met"], *map(_cells, rows)]
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in zip(*columns, strict=True)]
    if lines:
        lines.insert(1, f"|{'|'.join('-' * (width + 2) for width in widths)}|")
    heading = [f"{key + ':':<10}{value}" for key, value in about.items()]
    return "\n".join([*heading, "", *lines, *(f"{name} FAILED: {why}" for name, why in failures.items())])


def as_json(about: dict[str, str], rows: list[Row], failures: dict[str, str]) -> str:
    whole = {"format": FORMAT, "machine": about, "figures": list(map(asdict, rows)), "failures": failures}
    return json.dumps(whole, indent=2)
