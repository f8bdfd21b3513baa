"""The text of a message: a token to count it by, and the orders that the model turns into a cell."""

import json
import re
from collections.abc import Sequence

from .ledger import Json

_LETTER = re.compile(r"^<([\w.]+)> (.*)", re.MULTILINE)
ANSWER = re.compile(r"\banswer-\d+\b")
JOB_END = re.compile(r"^Your job ([0-9a-f-]+) ")
CELL = re.compile(r"\bobey\('(\w+)'")


def write(token: str, orders: Sequence[Json] = ()) -> str:
    return f"<{token}> {json.dumps(orders)}"


def read(text: str) -> tuple[str, list[Json]] | None:
    if not (found := _LETTER.search(text)):
        return None
    try:
        return found[1], json.loads(found[2])
    except json.JSONDecodeError:
        # A compaction has cut it in the middle.
        return found[1], []


def code(cell: str, orders: Sequence[Json]) -> str:
    return f"from soak.cells import obey\nawait obey({cell!r}, globals(), {list(orders)!r})"
