"""The counts of what a run did."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from .verdict import Evidence


def _tally(kinds: Iterable[str]) -> str:
    counts = Counter(kinds)
    return f"{counts.total()} ({', '.join(f'{kind} {count}' for kind, count in sorted(counts.items()))})"


def _recoveries(homes: Iterable[Path]) -> Iterator[str]:
    for log in (log for home in homes for log in home.glob("logs/recovery.log*")):
        for line in log.read_text().splitlines():
            event = json.loads(line)
            yield "takeover" if "from its copy" in event.get("detail", "") else event["event"]


def lines(evidence: Evidence, homes: Iterable[Path]) -> dict[str, object]:
    noted = evidence.noted
    offers = {line["token"]: line for line in noted("offered")}
    owed = [offers[token] for _, token in evidence.owed()]
    mail = [offer for offer in owed if offer["mode"] != "task"]
    unsure = offers.keys() - {line["token"] for line in noted("acknowledged")}
    return {
        "agents": f"{len(evidence.transcripts)}, of which {len(list(noted('deleted')))} were deleted",
        "mail with a receipt": _tally(f"{offer['by'].split()[0]} {offer['mode']}" for offer in mail),
        "spawns with a receipt": len(owed) - len(mail),
        "sends and spawns with none": len(unsure),
        "notices": sum(entry["kind"] == "notice" for _, entry in evidence.entries("heard")),
        "timers": _tally(line["kind"] for line in noted("timer")),
        "ticks": len(list(evidence.received("tick"))),
        "jobs": _tally("awaited" if line["awaits"] else "left" for line in noted("job")),
        "moves": _tally(line["event"] for event in ("moved", "stayed") for line in noted(event)),
        "cells that ran": len(list(noted("ran"))),
        "results": _tally(entry["status"] for _, entry in evidence.entries("result")),
        "compactions": len(list(evidence.entries("compacted"))),
        "model requests": _tally(line["fault"] or "ok" for line in noted("request")),
        "faults": _tally(line["kind"] for line in noted("fault")),
        "recoveries": _tally(_recoveries(homes)),
    }
