"""What the parts beneath Troupe cost with nothing on top."""

import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from builds import ipykernel_python

from .common import Figure, Figures, Subject, check, timed

SAMPLES = 500
IDLE_SECONDS = 0.003

IPYKERNEL_CELLS = """
import sys, time
from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel()
try:
    client.execute_interactive("count = 0")
    for _ in range(int(sys.argv[1])):
        began = time.perf_counter()
        client.execute_interactive("count += 1")
        print((time.perf_counter() - began) * 1000)
    assert client.execute_interactive(f"assert count == {sys.argv[1]}")["content"]["status"] == "ok"
finally:
    manager.shutdown_kernel(now=True)
"""


def printed_median(command: list[str | Path], folder: str) -> float:
    """The command takes a count of samples, and prints each in milliseconds."""
    # The user's own kernels and IPython profile stay out of it.
    environment = {**os.environ, "IPYTHONDIR": folder, "JUPYTER_DATA_DIR": folder}
    printed = subprocess.check_output([*command, str(SAMPLES)], cwd=folder, env=environment, text=True)
    samples = list(map(float, printed.split()))
    check(len(samples) == SAMPLES, f"{command[0]} prints {SAMPLES} samples")
    return median(samples)


def commit_millis(path: Path, pause: float) -> float:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            "CREATE TABLE records (body BLOB)"
        )

        def commit() -> None:
            database.execute("INSERT INTO records VALUES (randomblob(200))")

        # A growing log makes each sync write the file's size too. This one is reused, as a node's is.
        database.execute("INSERT INTO records VALUES (zeroblob(8000000))")
        database.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
        samples = []
        for _ in range(SAMPLES):
            if pause:
                time.sleep(pause)
            samples.append(timed(commit)[0])
        check(database.execute("SELECT count(*) FROM records").fetchone() == (SAMPLES + 1,), "all committed")
    return median(samples)


def measure(subject: Subject) -> Figures:
    assert subject.quic_probe
    python = ipykernel_python()
    with tempfile.TemporaryDirectory() as folder:
        yield Figure("A bare QUIC round trip", printed_median([subject.quic_probe], folder), "ms")
        yield Figure("A bare commit", commit_millis(Path(folder, "busy.db"), 0), "ms")
        idle = commit_millis(Path(folder, "idle.db"), IDLE_SECONDS)
        yield Figure(f"A bare commit after {IDLE_SECONDS * 1000:.0f} ms of idleness", idle, "ms")
        yield Figure("A cell in ipykernel", printed_median([python, "-c", IPYKERNEL_CELLS], folder), "ms")
