"""Holds the ledger against the agents' transcripts. Each check yields the promises that were broken."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf

from . import letters
from .ledger import Json

RESTORED = "restored from a backup"
# How long faults may hold up a notice or a tick, in seconds.
DELAY = 30
# How a note tells the model that variables were lost.
LOSSES = ("has none of your variables", "came after the last save", "names are missing", RESTORED)


@dataclass(frozen=True)
class Evidence:
    ledger: list[Json]
    # By the agent's name. They include deleted agents.
    transcripts: dict[str, list[Json]]
    # What each node lists at the end.
    listings: dict[str, list[Json]]

    def noted(self, event: str) -> Iterator[Json]:
        return (line for line in self.ledger if line["event"] == event)

    def entries(self, kind: str) -> Iterator[tuple[str, Json]]:
        for agent, transcript in self.transcripts.items():
            yield from ((agent, entry) for entry in transcript if entry["type"] == kind)

    def results(self) -> Iterator[tuple[str, Json]]:
        """Those of the model's cells."""
        return ((agent, entry) for agent, entry in self.entries("result") if not _is_of_exec(entry))

    def received(self, *kinds: str) -> Iterator[tuple[str, str, Json]]:
        """The receiver, the token and the entry."""
        for agent, entry in self.entries("heard"):
            if entry["kind"] in kinds and (letter := letters.read(entry["text"])):
                yield agent, letter[0], entry

    def owed(self) -> Iterator[tuple[str, str]]:
        """Each receiver and token with a receipt. A deleted agent is owed only its task."""
        deleted = {line["agent"] for line in self.noted("deleted")}
        tasks = {line["token"] for line in self.noted("offered") if line["mode"] == "task"}
        at_risk = self._at_risk()
        for line in self.noted("acknowledged"):
            if (token := line["token"]) not in at_risk:
                yield from ((agent, token) for agent in line["to"] if agent not in deleted or token in tasks)

    def meets_restore(self, start: float, end: float) -> bool:
        """Whether some of this time lies between a backup and the kill of its node."""
        return any(start <= line["at"] and line["since"] <= end for line in self.restores)

    @cached_property
    def restores(self) -> list[Json]:
        return list(self.noted("restored"))

    @cached_property
    def repeated(self) -> set[str]:
        """The mail whose command the user gave again after a restore, to a node that had forgotten it."""
        if not self.restores:
            return set()
        receipts = {line["token"]: line["at"] for line in self.noted("acknowledged")}
        return {
            offer["token"]
            for restore in self.restores
            for offer in self.noted("offered")
            if offer["by"] == f"user at {restore['node']}"
            and offer["at"] <= restore["at"] <= receipts.get(offer["token"], inf)
        }

    def _at_risk(self) -> set[str]:
        """The mail that a restore may lose: that which was still on its way at some time after the backup."""
        if not self.restores:
            return set()
        heard = {token: line["at"] for line in self.noted("request") for token in line["heard"]}
        offers = self.noted("offered")
        return {
            line["token"] for line in offers if self.meets_restore(line["at"], heard.get(line["token"], inf))
        }


def _is_of_exec(result: Json) -> bool:
    return bool(result["call_id"].startswith("exec-"))


def mail_arrives_once(evidence: Evidence) -> Iterator[str]:
    arrivals = Counter((agent, token) for agent, token, _ in evidence.received("mail", "task"))
    heard = {token for line in evidence.noted("request") for token in line["heard"]}
    refused = {line["token"] for line in evidence.noted("refused")}
    for agent, token in evidence.owed():
        if not arrivals[agent, token]:
            yield f"{token} was acknowledged, and never reached {agent}"
        elif token not in heard:
            yield f"{token} reached {agent}, and never the model"
    for (agent, token), count in arrivals.items():
        if count > 1 + (token in evidence.repeated):
            yield f"{token} reached {agent} {count} times"
        if token in refused:
            yield f"{token} was refused, and reached {agent}"


def lanes_keep_order(evidence: Evidence) -> Iterator[str]:
    """A message may not pass one that had its receipt before it was sent."""
    offers: dict[str, tuple[int, Json]] = {}
    receipts: dict[str, int] = {}
    for place, line in enumerate(evidence.ledger):
        if line["event"] == "offered":
            offers[line["token"]] = place, line
        elif line["event"] == "acknowledged":
            receipts[line["token"]] = place
    latest: dict[tuple[str, str, str], tuple[int, str]] = defaultdict(lambda: (-1, ""))
    for agent, token, entry in evidence.received("mail"):
        if token in evidence.repeated:
            continue
        offered, offer = offers[token]
        lane = entry["from"].get("name", offer["by"]), agent, offer["mode"]
        if receipts.get(token, len(evidence.ledger)) < latest[lane][0]:
            yield f"{latest[lane][1]} passed {token} on the lane {lane}"
        latest[lane] = max(latest[lane], (offered, token))


def answers_reach_parents_once(evidence: Evidence) -> Iterator[str]:
    told = Counter(
        (agent, answer)
        for agent, entry in evidence.entries("heard")
        if entry["kind"] == "notice"
        for answer in set(letters.ANSWER.findall(entry["text"]))
    )
    yield from (f"{agent} got {answer} {count} times" for (agent, answer), count in told.items() if count > 1)
    rows = next(iter(evidence.listings.values()))
    names = {row["id"]: row["name"] for row in rows}
    for row in rows:
        replies = [entry for entry in evidence.transcripts.get(row["name"], []) if entry["type"] == "reply"]
        if not replies or not (parent := names.get(row.get("parent"))):
            continue
        # A last cell that wrote to the parent stands for the notice.
        last_cells = [cell["code"] for reply in replies[-2:] for cell in reply["cells"]]
        has_written = any("'role': 'parent'" in code or "'role': 'all'" in code for code in last_cells)
        if has_written or told[parent, replies[-1]["text"]]:
            continue
        if not evidence.meets_restore(at := replies[-1].get("at", 0) / 1000, at + DELAY):
            yield f"{parent} never got {replies[-1]['text']}, the last of {row['name']}"


def timers_tick_as_set(evidence: Evidence) -> Iterator[str]:
    ticks = Counter(token for _, token, _ in evidence.received("tick"))
    for timer in evidence.noted("timer"):
        count, least, most = ticks[timer["token"]], timer["least"], timer["most"]
        if least and evidence.meets_restore((at := timer.get("at", 0)) - DELAY, at + DELAY):
            least = 0
        if count < least or (most is not None and count > most):
            yield f"the {timer['kind']} {timer['token']} ticked {count} times, not {least} to {most}"


def jobs_wake_once(evidence: Evidence) -> Iterator[str]:
    """A job that its cell awaited brings no notice. If the cell was cut short, it may."""
    notices: dict[str, list[str]] = defaultdict(list)
    for _, entry in evidence.entries("heard"):
        for job in letters.JOB_END.findall(entry["text"]):
            notices[job].append(entry["text"])
    finished = {result["call_id"] for _, result in evidence.results() if result["status"] == "ok"}
    for job in evidence.noted("job"):
        token, told, at = job["token"], notices[job["id"]], job.get("at", 0)
        is_sure = token.rpartition(".")[0] in finished and not evidence.meets_restore(at, at + DELAY)
        if len(told) not in ([0 if job["awaits"] else 1] if is_sure else [0, 1]):
            yield f"the job {token} brought {len(told)} notices"
        for text in told:
            if "was ended because" not in text and not ("exit code 3" in text and text.endswith(token)):
                yield f"the notice of the job {token} is wrong: {text}"


def cells_run_once(evidence: Evidence) -> Iterator[str]:
    runs = Counter(line["cell"] for line in evidence.noted("ran"))
    unfinished = {cell for line in evidence.noted("unfinished") for cell in line["cells"]}
    recorded = {cell["call_id"] for _, reply in evidence.entries("reply") for cell in reply["cells"]}
    recorded |= {
        cell for _, entry in evidence.entries("exec") for cell in letters.CELL.findall(entry["code"])
    }
    # A restore loses the records of the cells that began after its backup. A kernel dies a little later.
    recorded |= {
        line["cell"]
        for line in evidence.noted("ran")
        if evidence.meets_restore(line.get("at", 0) - 2, line.get("at", 0))
    }
    for cell, count in runs.items():
        if count > 1:
            yield f"the cell {cell} ran {count} times"
        if cell in unfinished:
            yield f"the cell {cell} ran, though its reply broke off"
        elif cell not in recorded:
            yield f"the cell {cell} ran, and no transcript has it"
    for agent, result in evidence.results():
        if result["status"] == "ok" and not runs[result["call_id"]]:
            yield f"the cell {result['call_id']} of {agent} has a result, and never ran"


def variables_go_back_only_with_notice(evidence: Evidence) -> Iterator[str]:
    """Each cell reads a variable that the one before it set."""
    found = {line["cell"]: line["after"] for line in evidence.noted("ran")}
    for agent, transcript in evidence.transcripts.items():
        last, is_warned, unsure = None, False, set()
        for entry in transcript:
            if entry["type"] == "heard" and entry["from"]["kind"] == "troupe":
                is_warned |= any(words in entry["text"] for words in LOSSES)
            elif entry["type"] == "result" and entry["status"] != "ok":
                # It may have got as far as setting the variable.
                unsure.add(entry["call_id"])
            elif entry["type"] == "result" and not _is_of_exec(entry):
                cell = entry["call_id"]
                if not is_warned and found.get(cell, last) not in {last, *unsure}:
                    yield f"the cell {cell} of {agent} found the variables of {found[cell]}, not of {last}"
                last, is_warned = cell, False


def workspaces_follow(evidence: Evidence) -> Iterator[str]:
    """Every folder descends from one with a file in it, which no cell removes."""
    bare = {line["cell"] for line in evidence.noted("ran") if not line["has_files"]}
    # A node that has lost its agent may be clearing the folder away under a cell that no longer counts.
    for agent, result in evidence.results():
        if result["call_id"] in bare and result["status"] == "ok":
            yield f"the cell {result['call_id']} of {agent} found its folder empty"


def calls_pair_with_results(evidence: Evidence) -> Iterator[str]:
    excused = {f"it holds {token} 2 times" for token in evidence.repeated}
    for request in evidence.noted("request"):
        flaws = (flaw for flaw in request["flaws"] if flaw not in excused)
        yield from (f"the request at {request['at']}: {flaw}" for flaw in flaws)
    calls = Counter(cell["call_id"] for _, reply in evidence.entries("reply") for cell in reply["cells"])
    results = Counter(result["call_id"] for _, result in evidence.results())
    for call in sorted(calls | results):
        if (calls[call], results[call]) != (1, 1):
            yield f"the transcripts have {calls[call]} calls {call}, and {results[call]} results"


def families_settle(evidence: Evidence) -> Iterator[str]:
    deleted = {line["agent"] for line in evidence.noted("deleted")}
    expected = {agent for agent, _ in evidence.owed()} - deleted
    places: dict[str, set[str]] = defaultdict(set)
    for node, rows in evidence.listings.items():
        names = Counter(row["name"] for row in rows)
        yield from (f"{node} does not list {name}" for name in sorted(expected - names.keys()))
        yield from (f"{node} lists {name}, which was deleted" for name in sorted(deleted & names.keys()))
        yield from (f"{node} lists {name} {count} times" for name, count in names.items() if count > 1)
        for row in rows:
            places[row["name"]].add(row["node"])
            if not is_settled(row):
                state = {key: row.get(key) for key in ("node", "status", "waiting", "activity", "hindrance")}
                yield f"{row['name']} has not settled, as {node} sees it: {state}"
    yield from (f"the nodes place {name} on {sorted(on)}" for name, on in places.items() if len(on) > 1)
    for agent, entry in evidence.entries("turn_ended"):
        if entry["outcome"]["kind"] != "answered" and RESTORED not in entry["outcome"].get("reason", ""):
            yield f"a turn of {agent} ended as {entry['outcome']}"


def is_settled(row: Json) -> bool:
    """A child that has lost work to a restore fails, so that its parent hears of it."""
    is_idle = row["status"] == "idle" or (row["status"] == "failed" and RESTORED in row["activity"])
    return bool(row["settled"] and is_idle and not row["waiting"])


def commands_succeed(evidence: Evidence) -> Iterator[str]:
    return (f"{line['what']}: {line['why']}" for line in evidence.noted("broke"))


CHECKS: list[Callable[[Evidence], Iterator[str]]] = [
    mail_arrives_once,
    lanes_keep_order,
    answers_reach_parents_once,
    timers_tick_as_set,
    jobs_wake_once,
    cells_run_once,
    variables_go_back_only_with_notice,
    workspaces_follow,
    calls_pair_with_results,
    families_settle,
    commands_succeed,
]
