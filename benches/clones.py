"""Copies of a family, written into a stopped node's journal: far quicker than spawning them."""

import re
import secrets
import sqlite3
import struct
import zlib
from contextlib import closing
from pathlib import Path

ID = re.compile("[0-9a-f]{16}")


def _key(agent: str) -> int:
    return int.from_bytes(bytes.fromhex(agent), "big", signed=True)


def multiply(home: Path, family: list[str], name: str, new_names: list[str]) -> None:
    """`family` are its agents' ids, and `name` its root's. A copy has all its records, and no files."""
    with closing(sqlite3.connect(home / "journal.db")) as journal, journal:
        journal.execute("PRAGMA cache_size = -1000000")
        select = "SELECT seq, at, body FROM records WHERE agent = ?"
        records = {agent: journal.execute(select, [_key(agent)]).fetchall() for agent in family}
        select = "SELECT version, busy, summary FROM agents WHERE id = ?"
        rows = {agent: journal.execute(select, [_key(agent)]).fetchone() for agent in family}
        facts = [fact for fact in journal.execute("SELECT * FROM facts") if fact[1] in family]

        def copy(new_name: str) -> None:
            ids = {agent: secrets.token_hex(8) for agent in family}

            def renamed(text: str) -> str:
                return ID.sub(lambda old: ids.get(old[0], old[0]), text).replace(f'"{name}"', f'"{new_name}"')

            for agent, new in ids.items():
                for seq, at, body in records[agent]:
                    place, text = (_key(new), seq, at), renamed(body)
                    checksum = zlib.crc32(struct.pack("<qqq", *place) + text.encode())
                    journal.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", [*place, checksum, text])
                version, busy, summary = rows[agent]
                journal.execute(
                    "INSERT INTO agents VALUES (?, ?, ?, ?)", [_key(new), version, busy, renamed(summary)]
                )
                (home / "sessions" / new).mkdir()
            journal.executemany("INSERT INTO facts VALUES (?, ?, ?)", [(k, ids[i], v) for k, i, v in facts])

        for new_name in new_names:
            copy(new_name)
