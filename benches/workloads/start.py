"""`troupe -p` with one cell, from its start to its exit."""

from statistics import median

from rig import Delta, Node, Request, cell, rig, say

from .common import Figure, Figures, Subject, check, timed

COLD_SAMPLES = 5
WARM_SAMPLES = 15


def script(request: Request) -> list[Delta]:
    return say(request.texts("tool")[-1]) if request.replies else cell("print(6 * 7)")


def one_shot(node: Node) -> float:
    millis, answer = timed(lambda: node.run("-p", "multiply"))
    check(answer == "42", f"the answer is the cell's output, not {answer!r}")
    return millis


def cold(node: Node) -> float:
    millis = one_shot(node)
    node.close()
    return millis


def measure(subject: Subject) -> Figures:
    with rig(subject.binary, script) as bench:
        warm = bench.node("warm")
        # This also builds the Python environment, if the cache has none.
        one_shot(warm)
        colds = [cold(bench.node(f"cold-{number}")) for number in range(COLD_SAMPLES)]
        yield Figure("`-p` with one cell, cold", median(colds), "ms", 500)
        yield Figure(
            "`-p` with one cell, warm", median(one_shot(warm) for _ in range(WARM_SAMPLES)), "ms", 70
        )
