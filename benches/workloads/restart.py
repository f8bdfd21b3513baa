"""A node is killed while 100 agents are each in a cell, and started again."""

import time

from rig import Delta, Request, cell, rig, say, until

from .common import UNLIMITED, Figure, Figures, Subject, admit, check

AGENTS = 100
CELLS = (
    "numbers = list(range(1000))",
    "import time\nwith open('begun', 'a') as marks: marks.write('.')\ntime.sleep(3600)",
)


def measure(subject: Subject) -> Figures:
    resumed: list[Request] = []

    def script(request: Request) -> list[Delta]:
        if request.task == "lead":
            return say("done") if request.replies else cell(f"for _ in range({AGENTS}): await rlm('work')")
        if request.replies < len(CELLS):
            return cell(CELLS[request.replies])
        resumed.append(request)
        return say("done")

    with rig(subject.binary, script) as bench:
        node = bench.node("restart", UNLIMITED)
        admit(node, AGENTS)
        marks = node.work / "begun"
        marks.touch()
        node.serve()
        node.run("spawn", "--name", "lead", "lead")
        until("every agent is in its long cell", lambda: marks.stat().st_size == AGENTS)
        node.kill()
        check(not resumed, "no agent went on before the kill")
        began = time.monotonic()
        node.serve()
        until("every agent has asked the model again", lambda: len(resumed) >= AGENTS)
        node.run("wait", "lead")
        check(
            len(resumed) == marks.stat().st_size == AGENTS, "each agent went on once, and no cell ran twice"
        )
    check(all("interrupted" in request.texts("tool")[-1] for request in resumed), "each was told why")
    seconds = max(request.received for request in resumed) - began
    yield Figure(f"{AGENTS} interrupted agents all going again", seconds, "s", 3)
