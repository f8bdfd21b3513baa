"""The scripted model. It turns orders into cells, fails when told to, and looks hard at every request."""

import itertools
import json
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from rig import Delta, Refusal, Request, say

from . import letters
from .ledger import Json, Ledger

REQUEST_TIMEOUT = 3


def flaws(messages: list[Json]) -> Iterator[str]:
    """What a provider would refuse, and any mail that the context holds twice."""
    unanswered: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if unanswered[:1] != [message["tool_call_id"]]:
                yield f"the result {message['tool_call_id']} follows no such call"
            unanswered = unanswered[1:]
            continue
        if unanswered:
            yield f"the calls {unanswered} have no result"
        unanswered = [call["id"] for call in message.get("tool_calls") or []]
    if messages[-1]["role"] == "assistant" or unanswered:
        yield "it ends with nothing to answer"
    tokens = Counter(token for token, _ in _letters(messages, ("[mail", "[task")))
    yield from (f"it holds {token} {count} times" for token, count in tokens.items() if count > 1)


def _letters(messages: list[Json], headings: tuple[str, ...]) -> Iterator[tuple[str, list[Json]]]:
    for message in messages:
        is_letter = message["role"] == "user" and message["content"].startswith(headings)
        if is_letter and (letter := letters.read(message["content"])):
            yield letter


def _news(messages: list[Json]) -> list[Json]:
    """What came after the last reply. A summary stands for the replies that it replaced."""

    def is_new(message: Json) -> bool:
        return message["role"] != "assistant" and "\n## Summary\n" not in message["content"]

    return list(itertools.takewhile(is_new, reversed(messages)))[::-1]


class Model:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._numbers, self._lock = ledger, itertools.count(), threading.Lock()
        self._fault, self._fault_ends, self._is_owed = "", 0.0, False

    def fail(self, fault: str, seconds: float) -> None:
        """Every request fails for that long, and at least the next one."""
        with self._lock:
            self._fault, self._fault_ends, self._is_owed = fault, time.monotonic() + seconds, True

    def __call__(self, request: Request) -> Iterable[Delta]:
        messages = request.body["messages"]
        with self._lock:
            number = next(self._numbers)
            fault = self._fault if self._is_owed or time.monotonic() < self._fault_ends else ""
            self._is_owed = False
        is_summary = not request.body.get("tools")
        news = [] if is_summary else list(_letters(_news(messages), ("[mail", "[task", "[tick")))
        heard = [token for token, _ in news]
        self._ledger.note("request", heard=heard, fault=fault, flaws=list(flaws(messages)))
        if fault.isdigit():
            raise Refusal(int(fault), "the soak's model is failing")

        # Orders from one letter share a cell, so mail that came together makes several calls in one reply.
        cells = {f"c{number}n{place}": orders for place, (_, orders) in enumerate(news) if orders}
        deltas = [_call(place, cell, orders) for place, (cell, orders) in enumerate(cells.items())]
        deltas = deltas or say("All is well." if is_summary else f"answer-{number}")
        if not fault:
            return deltas
        self._ledger.note("unfinished", cells=list(cells))
        return _broken(deltas, REQUEST_TIMEOUT + 1 if fault == "hang" else 0)


def _call(place: int, cell: str, orders: list[Json]) -> Delta:
    function = {"name": "ipython", "arguments": json.dumps({"code": letters.code(cell, orders)})}
    return {"tool_calls": [{"index": place, "id": cell, "function": function}]}


def _broken(deltas: list[Delta], silence: float) -> Iterator[Delta]:
    yield from deltas
    time.sleep(silence)
    raise ConnectionAbortedError
