"""What checkpoints add to a turn in a repository of 20,000 files."""

import json
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median

from rig import Delta, Node, Request, cell, rig, say

from .common import Figure, Figures, Subject, check, timed

FOLDERS, FILES_EACH = 500, 40
SAMPLES = 15
# Far quicker than a real model. A turn's first capture runs meanwhile.
MODEL_SECONDS = 0.1
CELLS = {"read": "pass", "write": "open('folder0/file0.py', 'a').write('x = 1\\n');"}


def script(request: Request) -> list[Delta]:
    if request.body["messages"][-1]["role"] == "tool":
        return say("done")
    time.sleep(MODEL_SECONDS)
    return cell(CELLS[request.texts("user")[-1].split()[-1]])


def fill(work: Path) -> None:
    for folder in (work / f"folder{number}" for number in range(FOLDERS)):
        folder.mkdir()
        for number in range(FILES_EACH):
            (folder / f"file{number}.py").write_text(f"# {folder.name} {number}\n" * 50)
    (work / ".gitignore").write_text("*.pyc\n*.log\n/build/\n.venv\n")
    subprocess.run("git init -q && git add .", shell=True, cwd=work, check=True)


def turn(node: Node, kind: str) -> float:
    return median(timed(lambda: node.run("-p", "-c", kind))[0] for _ in range(SAMPLES))


def measure(subject: Subject) -> Figures:
    with rig(subject.binary, script) as bench:
        plain, kept = bench.node("plain"), bench.node("kept")
        (plain.home / "settings.json").write_text(json.dumps({"session": {"checkpoints": 0}}))
        kept.work = plain.work
        fill(plain.work)
        first = [timed(partial(node.run, "-p", "read", "--name", "root"))[0] for node in (plain, kept)]
        yield Figure("Added to the first turn in a project", (first[1] - first[0]) / 1000, "s")
        yield Figure(
            "Added to a turn that changes no file", turn(kept, "read") - turn(plain, "read"), "ms", 50
        )
        yield Figure(
            "Added to a turn that changes one file", turn(kept, "write") - turn(plain, "write"), "ms"
        )
        check(kept.data("turns", "root")[-1]["changes"]["added"] == 1, "the last turn's change is counted")
