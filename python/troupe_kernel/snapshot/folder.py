"""The generations in a `snapshots/` folder. `actors/kernel/src/snapshots.rs` reads it too."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path

from .. import system
from . import store
from .chunks import ChunkStore

# A saver holds it while it writes, and the node holds it while it copies the folder.
WRITING_LOCK = "writing.lock"
# The chunks of all checkpoints together. Past this, the oldest lose their variables.
CHECKPOINT_BYTES = 4 << 30
# An undo and its redo need two, whatever their size.
_LEAST_CHECKPOINTS = 2
_CHECKPOINT_INDEX = "checkpoints.index"


def open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


class Folder:
    """Files are named GENERATION.snapshot, or .tmp while written, .damaged, or .kept after a poor restore.

    A NUMBER.checkpoint is a snapshot that is kept for an undo. The node gives the number, and removes it.
    """

    def __init__(self, path: Path, context: Path | None) -> None:
        self.path = path
        self._context = context

    def chunks(self) -> ChunkStore:
        return ChunkStore(self.path, self._context)

    def open(self, generation: int) -> store.Stored:
        return store.Stored(self.file(generation, "snapshot"), self.chunks())

    def create(self) -> None:
        # Parents are not created, so a deleted session folder stays deleted.
        with suppress(FileExistsError):
            os.mkdir(self.path, 0o700)

    def file(self, generation: int, kind: str) -> Path:
        return self.path / f"{generation:012}.{kind}"

    def generations(self, kind: str | None = "snapshot") -> list[int]:
        """Newest first."""
        names = (name.partition(".") for name in os.listdir(self.path))
        return sorted(
            (int(stem) for stem, _, end in names if stem.isdigit() and kind in (None, end)), reverse=True
        )

    def publish(self, generation: int, durable: bool) -> None:
        """Makes the temporary file the newest snapshot, and keeps one older snapshot."""
        os.rename(self.file(generation, "tmp"), self.file(generation, "snapshot"))
        if durable:
            system.sync(self.path)
        for old in self.generations()[2:]:
            self.file(old, "snapshot").unlink(missing_ok=True)

    def remove_unused_chunks(self) -> None:
        """The caller holds the writing lock."""
        used: set[str] = set()
        for kind in ("snapshot", "kept", "damaged"):
            for generation in self.generations(kind):
                used |= self._chunks_of(self.file(generation, kind)).keys()
        self.chunks().keep_only(used | self._chunks_of_checkpoints())

    @staticmethod
    def _chunks_of(file: Path) -> dict[str, int]:
        """With their sizes. A file that is damaged here, or has just expired, has no use for any."""
        with suppress(ValueError, FileNotFoundError):
            chunks = store.read_details(file).get("chunks", [])
            return {name: length for name, length, offset in chunks if offset is None}
        return {}

    def _chunks_of_checkpoints(self) -> set[str]:
        """They are read once for each turn, not for each save."""
        numbers, index = self.generations("checkpoint"), self.path / _CHECKPOINT_INDEX
        with suppress(OSError, ValueError):
            indexed, names = json.loads(index.read_bytes())
            if indexed == numbers:
                return set(names)
        used: dict[str, int] = {}
        for place, number in enumerate(numbers):
            with_this = used | self._chunks_of(self.file(number, "checkpoint"))
            if place < _LEAST_CHECKPOINTS or sum(with_this.values()) <= CHECKPOINT_BYTES:
                used = with_this
            else:
                self.file(number, "checkpoint").unlink(missing_ok=True)
        if used:
            index.write_text(json.dumps([numbers, list(used)]))
        return set(used)

    def keep_checkpoint(self, snapshot: Path, number: int) -> None:
        # A cell that is given again after a crash finds it there.
        with suppress(FileExistsError):
            os.link(snapshot, self.file(number, "checkpoint"))

    def remove_unused_chunks_unless_busy(self) -> None:
        if self.chunks().exists():
            with suppress(OSError), open(open_lock(self.path / WRITING_LOCK), "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.remove_unused_chunks()

    def remove_temp_files(self, up_to: int) -> None:
        for generation in self.generations("tmp"):
            if generation <= up_to:
                self.file(generation, "tmp").unlink(missing_ok=True)

    def keep(self, generation: int) -> Path:
        """Keeps a snapshot under a name that later saves do not delete."""
        original, kept = self.file(generation, "snapshot"), self.file(generation, "kept")
        if not kept.exists():
            try:
                os.link(original, kept)
            except OSError:
                original.rename(kept)
        return kept
