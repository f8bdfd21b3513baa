"""Each check passes a sound run and fails a doctored one: `cd benches && python3 -m unittest soak.tests`."""

import sqlite3
import subprocess
import tempfile
import unittest
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from . import leaks, letters, model, plan, verdict
from .leaks import MIB, Sample
from .ledger import Json
from .verdict import Evidence


def heard(kind: str, text: str, sender: str = "user") -> Json:
    return {"type": "heard", "kind": kind, "text": text, "from": {"kind": sender}}


def called(cell: str) -> list[Json]:
    return [
        {"type": "reply", "text": "", "cells": [{"call_id": cell, "code": letters.code(cell, [])}]},
        {"type": "result", "call_id": cell, "status": "ok"},
    ]


def sent(token: str) -> list[Json]:
    return [
        {"event": "offered", "token": token, "mode": "auto", "by": "user at a"},
        {"event": "acknowledged", "token": token, "to": ["root"]},
    ]


def row(name: str, parent: str | None) -> Json:
    rest = {"settled": True, "status": "idle", "waiting": 0}
    return {"id": name, "name": name, "parent": parent, "node": "a", **rest}


class Case(unittest.TestCase):
    def finds(self, complaints: Iterable[str], *expected: str) -> None:
        """One complaint for each of `expected`, which it holds."""
        found = list(complaints)
        self.assertEqual(len(found), len(expected), found)
        for complaint, words in zip(found, expected, strict=True):
            self.assertIn(words, complaint)


class Verdicts(Case):
    def setUp(self) -> None:
        self.request: Json = {"event": "request", "at": 0, "heard": ["u1", "u2"], "flaws": []}
        self.ledger: list[Json] = [
            *sent("u1"),
            *sent("u2"),
            self.request,
            {"event": "timer", "token": "t", "kind": "schedule", "least": 1, "most": 1},
            {"event": "ran", "cell": "c1", "after": None, "has_files": True},
            {"event": "ran", "cell": "c2", "after": "c1", "has_files": True},
        ]
        self.root = [
            heard("mail", letters.write("u1")),
            heard("mail", letters.write("u2")),
            heard("tick", letters.write("t"), "timer"),
            heard("notice", "answer-1", "agent"),
            *called("c1"),
            *called("c2"),
        ]
        self.listings = {node: [row("root", None), row("child", "root")] for node in "ab"}

    def shows(self, *expected: str) -> None:
        child = [{"type": "reply", "text": "answer-1", "cells": []}]
        evidence = Evidence(self.ledger, {"root": self.root, "child": child}, self.listings)
        self.finds((complaint for check in verdict.CHECKS for complaint in check(evidence)), *expected)

    def test_a_sound_run(self) -> None:
        self.shows()

    def test_lost_mail(self) -> None:
        del self.root[0]
        self.shows("u1 was acknowledged, and never reached root")

    def test_a_restore_excuses_only_the_mail_that_was_on_its_way(self) -> None:
        ledger: list[Json] = [{"event": "restored", "since": 10, "at": 20}]
        for token, offered, heard_at in (("before", 1, 2), ("during", 9, 11), ("after", 21, 22)):
            ledger += [{**line, "at": offered} for line in sent(token)]
            ledger.append({"event": "request", "heard": [token], "at": heard_at})
        self.assertEqual([token for _, token in Evidence(ledger, {}, {}).owed()], ["before", "after"])

    def test_mail_that_the_model_never_saw(self) -> None:
        self.request["heard"] = ["u1"]
        self.shows("u2 reached root, and never the model")

    def test_doubled_mail(self) -> None:
        self.root.append(self.root[1])
        self.shows("u2 reached root 2 times")

    def test_refused_mail_that_arrives(self) -> None:
        self.ledger[3] = {"event": "refused", "token": "u2"}
        self.shows("u2 was refused")

    def test_mail_out_of_order(self) -> None:
        self.root[:2] = self.root[1::-1]
        self.shows("u2 passed u1")
        self.ledger[1:3] = self.ledger[2:0:-1]
        self.shows()

    def test_a_jobs_notice_that_is_lost_wrong_doubled_or_unwanted(self) -> None:
        job = {"event": "job", "id": "a-b", "token": "c1.0", "awaits": False}
        self.ledger.append(job)
        self.shows("c1.0 brought 0 notices")
        self.root.append(heard("notice", "Your job a-b ended with exit code 3\nc1.0", "troupe"))
        self.shows()
        job["awaits"] = True
        self.shows("c1.0 brought 1 notices")
        job["awaits"] = False
        self.root.append(heard("notice", "Your job a-b ended with exit code 0", "troupe"))
        self.shows("c1.0 brought 2 notices", "is wrong")

    def test_a_lost_or_doubled_notice(self) -> None:
        notice = self.root.pop(3)
        self.shows("root never got answer-1")
        self.root += [notice, notice]
        self.shows("root got answer-1 2 times")

    def test_a_lost_or_doubled_tick(self) -> None:
        tick = self.root.pop(2)
        self.shows("ticked 0 times")
        self.root += [tick, tick]
        self.shows("ticked 2 times")

    def test_a_cell_that_ran_twice_or_never(self) -> None:
        self.ledger.append(self.ledger[-1])
        self.shows("c2 ran 2 times")
        del self.ledger[-2:]
        self.shows("c2 of root has a result, and never ran")

    def test_a_cell_that_should_not_have_run(self) -> None:
        self.ledger.append({"event": "ran", "cell": "c3", "after": None, "has_files": True})
        self.shows("no transcript has it")
        self.ledger.append({"event": "unfinished", "cells": ["c3"]})
        self.shows("its reply broke off")

    def test_variables_that_go_back(self) -> None:
        self.ledger[-1]["after"] = None
        self.root.insert(6, heard("note", "Your kernel was replaced, and its variables restored.", "troupe"))
        self.shows("found the variables of None")
        self.root[6]["text"] += " These cells came after the last save."
        self.shows()

    def test_a_lost_workspace(self) -> None:
        self.ledger[-1]["has_files"] = False
        self.shows("c2 of root found its folder empty")

    def test_a_call_with_no_result(self) -> None:
        del self.root[-1]
        self.request["flaws"] = ["a flaw"]
        self.shows("a flaw", "1 calls c2, and 0 results")

    def test_an_unsettled_family(self) -> None:
        self.listings["b"][1] |= {"settled": False, "node": "b"}
        del self.listings["b"][0]
        self.root.append({"type": "turn_ended", "outcome": {"kind": "failed"}})
        self.shows("b does not list root", "child has not settled", "place child on", "ended as")

    def test_a_command_that_failed(self) -> None:
        self.ledger.append({"event": "broke", "what": "a send", "why": "no answer"})
        self.shows("a send: no answer")

    def test_flawed_requests(self) -> None:
        mail: Json = {"role": "user", "content": f"[mail from user]\n{letters.write('u1')}"}
        call: Json = {"role": "assistant", "tool_calls": [{"id": "c1"}]}
        result: Json = {"role": "tool", "tool_call_id": "c1"}
        self.finds(model.flaws([mail, call, result]))
        self.finds(model.flaws([call, mail]), "have no result")
        self.finds(model.flaws([mail, call, result, result]), "follows no such call")
        self.finds(model.flaws([mail, call]), "nothing to answer")
        self.finds(model.flaws([mail, mail]), "holds u1 2 times")


class Leaks(Case):
    def setUp(self) -> None:
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory())) / "home"
        self.write("cluster.db")

    def write(self, name: str, size: int = 0) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.home / name).open("w") as file:
            file.truncate(size)

    def store(self, database: str, table: str, column: str, *values: Any) -> None:
        with closing(sqlite3.connect(self.home / database)) as connection, connection:
            connection.execute(f"CREATE TABLE {table} ({column}, summary)")
            connection.executemany(f"INSERT INTO {table} VALUES (?, NULL)", [(value,) for value in values])

    def test_a_stray_process(self) -> None:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stray:
            self.finds(leaks.stray_processes([]), f"process {stray.pid} is left")
            self.finds(leaks.stray_processes([stray.pid]))

    def test_descriptors_and_memory(self) -> None:
        self.finds(leaks.descriptors("a", Sample(0, 30), Sample(0, 46)))
        self.finds(leaks.descriptors("a", Sample(0, 30), Sample(0, 47)), "47 descriptors")
        self.finds(leaks.memory("a", [Sample(size * MIB, 0) for size in (10, 40, 42, 41)]))
        self.finds(leaks.memory("a", [Sample(size * MIB, 0) for size in (30, 40, 50, 60)]), "grew")

    def test_files_past_their_bounds(self) -> None:
        for name in ("1.snapshot", "2.snapshot", "savers.lock"):
            self.write(f"sessions/x/snapshots/{name}")
        self.finds(leaks.oversized(self.home))
        self.write("journal.db-wal", 17 * MIB)
        self.write("cluster.db", 9 * MIB)
        self.write("sessions/x/snapshots/3.part")
        self.finds(leaks.oversized(self.home), "journal.db-wal", "cluster.db", "3.part")

    def test_checkpoints_have_a_bound_of_their_own(self) -> None:
        for turn in range(leaks.CHECKPOINTS):
            self.write(f"sessions/x/snapshots/{turn}.checkpoint")
        self.finds(leaks.oversized(self.home))
        self.write("sessions/x/snapshots/extra.checkpoint")
        self.finds(leaks.oversized(self.home), "extra.checkpoint")

    def test_stale_copies(self) -> None:
        session = str(self.home / "sessions/x")
        residents = [{"id": "f" * 16, "session_dir": session, "cwd": session}]
        self.write("sessions/x/transcript.jsonl")
        self.store("journal.db", "records", "agent", -1, 7)
        self.store("journal.db", "agents", "id", 7)
        self.store("journal.db", "shelf", "id", 7)
        self.store("replicas.db", "copies", "agent", -1)
        self.finds([*leaks.stale_files(self.home, residents), *leaks.stale_replicas(self.home, residents)])
        self.finds(leaks.stale_files(self.home, []), "sessions/x is left", "journal")
        self.finds(leaks.stale_replicas(self.home, []), "holds 1 copies")


class Plans(Case):
    def test_the_seed_decides_everything(self) -> None:
        first, again, other = (plan.Plan(seed, 20, 60, 4) for seed in (1, 1, 2))
        self.assertEqual((first.cast, first.actions), (again.cast, again.actions))
        self.assertNotEqual(first.actions, other.actions)

    def test_the_shortest_plan_has_every_kind(self) -> None:
        kinds = {action.kind.removeprefix("model_") for action in plan.Plan(1, 8, 1, 1).actions}
        self.assertEqual(kinds, {*plan.WORK, *plan.SMALL_FAULTS, *plan.NODE_FAULTS, *plan.MODEL_FAULTS})
