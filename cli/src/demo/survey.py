"""Load the survey's functions."""

# The demo's agents run this file as their first cell, then call its functions one cell at a time.
# It only ever reads the surveyed folder.

from __future__ import annotations

import asyncio
import json
import os
import re
import subprocess
import time
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

MAX_CHILDREN = 12
MAX_FILES = 20_000  # for each child
MAX_SECONDS = 20  # for each child
MAX_FILE_BYTES = 8 * 1024 * 1024
MAX_LABEL_CHARS = 28

REPORT = re.compile(r"files (\d+), lines (\d+), TODOs (\d+), skipped (\d+)(, cut short)?(?:, longest (.*))?")


class Tally(NamedTuple):
    files: int
    lines: int
    todos: int
    skipped: int  # binary, too large or unreadable
    cut_short: bool
    longest: str


class Row(NamedTuple):
    label: str
    node: str
    tally: Tally


# Finding and reading files


def ignored_by_git(folder: Path) -> set[Path]:
    """Empty outside a repository, or without git."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
    command += ["--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        listing = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=MAX_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return set()
    return {folder / os.fsdecode(name) for name in listing.stdout.split(b"\0") if name}


def visible(folder: Path, ignored: set[Path]) -> list[Path]:
    """Its folders and regular files, less hidden and ignored ones and symbolic links."""
    with os.scandir(folder) as entries:
        return sorted(
            Path(entry.path)
            for entry in entries
            if not entry.name.startswith(".")
            and (entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False))
            and Path(entry.path) not in ignored
        )


def walk(folder: Path, names: list[str]) -> Iterator[Path]:
    """The files under these names. A folder that cannot be listed is passed on as a file."""
    ignored = ignored_by_git(folder)
    pending = [folder / name for name in reversed(names)]
    while pending:
        path = pending.pop()
        try:
            if os.path.exists(path / ".git"):
                ignored |= ignored_by_git(path)
            pending += reversed(visible(path, ignored))
        except OSError:
            yield path


def read_text(path: Path) -> str | None:
    """None for a file that is binary, too large or unreadable."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError:
        return None
    text = data.decode("utf-8-sig", errors="replace")
    return None if len(data) > MAX_FILE_BYTES or "\0" in text else text


async def pass_barrier(barriers: str, name: str) -> None:
    """Tells the demo that this cell is running, and waits for its word to go on."""
    with Path(barriers, f"{name}.arrivals").open("a") as arrivals:
        arrivals.write("x")
    while not Path(barriers, f"{name}.open").exists():
        await asyncio.sleep(0.03)


# A child's cells


async def count(context: dict[str, Any]) -> Tally:
    await pass_barrier(context["barriers"], context["name"])
    folder, deadline = Path(context["folder"]), time.monotonic() + MAX_SECONDS
    files = lines = todos = skipped = 0
    cut_short, most_lines, longest = False, -1, ""
    for path in walk(folder, context["paths"]):
        if files + skipped >= MAX_FILES or time.monotonic() > deadline:
            cut_short = True
            break
        text = read_text(path)
        if text is None:
            skipped += 1
            continue
        length = text.count("\n") + (text[-1:] not in ("", "\n"))
        files, lines, todos = files + 1, lines + length, todos + text.count("TODO")
        if length > most_lines:
            most_lines, longest = length, path.name
    print("counted")
    return Tally(files, lines, todos, skipped, cut_short, longest)


def report(tally: Tally, longest: bool) -> None:
    print(
        f"files {tally.files}, lines {tally.lines}, TODOs {tally.todos}, skipped {tally.skipped}"
        + (", cut short" if tally.cut_short else "")
        + (f", longest {printable(tally.longest)}" if longest and tally.longest else "")
    )


# The root's cells


def split(folder: Path) -> list[tuple[str, list[str]]]:
    """A label and the top-level names for each child."""
    entries = visible(folder, ignored_by_git(folder))
    folders = [path.name for path in entries if os.path.isdir(path)]
    loose = [path.name for path in entries if not os.path.isdir(path)]
    loose_part = [("(loose files)", loose)] if loose or not folders else []
    room = MAX_CHILDREN - len(loose_part)
    rest = folders[room - 1 :] if len(folders) > room else []
    parts = [(f"{printable(name)}/", [name]) for name in folders[: len(folders) - len(rest)]]
    return parts + ([(f"({len(rest)} more folders)", rest)] if rest else []) + loose_part


async def delegate(rlm: Any, context: str) -> list[tuple[str, Any]]:
    facts = json.loads(context)
    children, taken = [], {"survey"}
    for index, (label, paths) in enumerate(split(Path(facts["folder"]))):
        name = re.sub(r"\W+", "-", label.lower()).strip("-") or "folder"
        while name in taken:
            name += f"-{index}"
        taken.add(name)
        child = await rlm(
            "Count the files, lines and TODOs under the paths in `context`.",
            name=name,
            node=facts["nodes"][index % len(facts["nodes"])],
            workspace="empty",
            context={**facts, "name": name, "paths": paths},
        )
        children.append((label, child))
    print(f"spawned {len(children)}")
    return children


async def broadcast(agent_message: Any, text: str) -> None:
    sent = await agent_message.send("all", text, mode="steer")
    print(f"told {len(sent['receipts'])}")


async def gather(rlm: Any, children: list[tuple[str, Any]], context: str) -> list[Row]:
    await pass_barrier(json.loads(context)["barriers"], "survey")
    answers = await rlm.collect([child for _, child in children])
    rows = []
    for index, (label, child) in enumerate(children):
        found = REPORT.match(answers[index])
        if not found:
            raise ValueError(f"{child.name} answered {answers[index]!r}")
        files, lines, todos, skipped = map(int, found.groups()[:4])
        tally = Tally(files, lines, todos, skipped, bool(found[5]), found[6] or "")
        rows.append(Row(label, child.node, tally))
    print(f"gathered {len(rows)}")
    return rows


def tabulate(rows: list[Row], by_lines: bool) -> None:
    if by_lines:
        rows = sorted(rows, key=lambda row: -row.tally.lines)
    table = [["FOLDER", "NODE", "FILES", "LINES", "TODOS", "LONGEST FILE"]]
    for label, node, tally in rows:
        mark = "*" if tally.cut_short else ""
        table.append([label + mark, node, *map(str, tally[:3]), tally.longest])
    files = sum(row.tally.files for row in rows)
    lines = sum(row.tally.lines for row in rows)
    todos = sum(row.tally.todos for row in rows)
    table.append(["total", "", str(files), str(lines), str(todos), ""])
    print(f"Surveyed {files} text file{'' if files == 1 else 's'}.\n")

    widths = [max(width(line[column]) for line in table) for column in range(len(table[0]))]
    for line in table:
        cells = []
        for column, cell in enumerate(line):
            gap = " " * (widths[column] - width(cell))
            cells.append(gap + cell if 2 <= column <= 4 else cell + gap)
        print("  ".join(cells).rstrip())
    if skipped := sum(row.tally.skipped for row in rows):
        print(f"Binary, unreadable or past {MAX_FILE_BYTES >> 20} MiB, so not counted: {skipped}")
    if any(row.tally.cut_short for row in rows):
        print(f"* Cut short at {MAX_FILES} files or {MAX_SECONDS} seconds.")


def printable(name: str) -> str:
    shown = "".join(character if character.isprintable() else "?" for character in name)
    return shown if len(shown) <= MAX_LABEL_CHARS else shown[: MAX_LABEL_CHARS - 1] + "…"


def width(text: str) -> int:
    """In a terminal's columns."""
    spacing = [character for character in text if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)
