"""Saves and restores the namespace. This file decides when; `saver` writes, usually in a fork."""

import fcntl
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import system
from ..channel import start_thread
from ..project.reloading import RELOADER
from ..skills.dependencies import EXPOSED, ON_PATH
from . import restore, saver, store
from .allowance import Allowance, processor_seconds
from .folder import Folder, open_lock
from .small import is_small_and_plain
from .threaded import ThreadedTypes
from .variables import Variables

# Up to this many cells in quick succession are each saved at once. After that, saves are rate-limited.
BURST = 10
SAVES_PER_SECOND = 2
# A value that crashed or hung a save is skipped for this long, and then tried again: it may have been locked.
QUARANTINE_SECONDS = 60

_KERNELS_OWN = ("PWD", system.CELL_VARIABLE)


@dataclass
class _Saver:
    group: int
    generation: int
    # The processor seconds that were charged for it in advance.
    charged: float
    is_checkpoint: bool
    superseded: bool = False
    done: threading.Event = field(default_factory=threading.Event)


class Snapshots:
    """Only `_collect`, `hurry` and `_ask_again` run outside the main thread."""

    def __init__(
        self,
        variables: Variables,
        folder: Folder,
        state_dir: Path,
        request_save: Callable[[], None],
        on_saved: Callable[[], None] | None,
    ) -> None:
        self.restored = False
        self._variables = variables
        self._folder = folder
        self._state_dir = state_dir
        self._first_cwd = os.getcwd()
        self._first_path = list(sys.path)
        self._first_environment = dict(os.environ)
        self._secrets: dict[str, bytes] = {}
        self._request_save = request_save
        self._on_saved = on_saved
        self._threaded = ThreadedTypes()
        self._cells_on_environment: list[str] = []
        self._generation = 0
        self._through_cell = 0
        self._mid_cell = False
        self._changed = False
        self._tokens, self._tokens_at = float(BURST), time.monotonic()
        self._allowance = Allowance()
        self._is_put_off = self._is_wanted_now = self._has_timer = False
        self._savers: list[_Saver] = []
        self._report: saver.Report = {"verified": True}
        self._reported_generation = 0
        self._fatal: dict[str, tuple[int, str]] = {}
        self._fatal_until = 0.0
        self._failure_told = False

    def note_environment(
        self, changed: Iterable[str], secret_names: list[str], import_path: list[str]
    ) -> None:
        """Records what the node has set. That never counts as lost, since the next kernel gets it too."""
        self._first_environment |= {name: os.environ[name] for name in changed if name in os.environ}
        self._first_path += [entry for entry in import_path if entry not in self._first_path]
        secrets = store.secrets_named(secret_names)
        # Variables may still hold a secret that the environment has lost.
        earlier = {name: value for name, value in self._secrets.items() if secrets.get(name) != value}
        secrets |= {
            f"an earlier {name}" if name in secrets else name: value for name, value in earlier.items()
        }
        self._secrets = dict(sorted(secrets.items(), key=lambda pair: -len(pair[1])))

    def restore(self, way: str) -> dict[str, Any]:
        """Returns the `Restored` for the node."""
        try:
            found = restore.restore(self._folder, self._variables.namespace, way)
            self._generation = max(self._folder.generations(None), default=0)
        except FileNotFoundError:
            found = restore.Restored()
        except OSError as error:
            found = restore.Restored(remarks=[f"The snapshots cannot be read: {error}."])
        self.restored, self._through_cell = found.found, found.through_cell
        # Save again after a partial restore, so that the next restore does not report the same losses.
        self._changed = found.found and bool(found.missing or found.remarks or found.mid_cell)
        missing = [{"name": name, "reason": reason} for name, reason in found.missing.items()]
        return {
            "through_cell": found.through_cell,
            "mid_cell": found.mid_cell,
            "missing": missing,
            "remarks": found.remarks,
        }

    def keep_checkpoint(self, number: int) -> None:
        """Keeps the variables as they are now. Usually the newest snapshot only needs a second name."""
        is_saved = not self._changed and "error" not in self._report
        if is_saved and all(started.done.is_set() for started in self._savers):
            with suppress(OSError, IndexError):
                newest = self._folder.file(self._folder.generations()[0], "snapshot")
                self._folder.keep_checkpoint(newest, number)
                return
        self.save(still_changing=False, checkpoint=number)

    def cell_began(self, source: str) -> None:
        self._mid_cell = self._changed = True
        if "env" in source:
            self._cells_on_environment = [*self._cells_on_environment[-99:], source]

    def cell_ended(self, number: int) -> bool:
        """Whether to save at once."""
        self._through_cell, self._mid_cell, self._changed = number, False, True
        now = time.monotonic()
        self._tokens = min(BURST, self._tokens + (now - self._tokens_at) * SAVES_PER_SECOND)
        self._tokens_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def take_notices(self) -> list[str]:
        """Reports a failed save once, and not again until a save has succeeded."""
        error, told = self._report.get("error"), self._failure_told
        self._failure_told = error is not None
        is_new = error and not told
        return [f"Variables could not be saved, so a crash would lose them: {error}"] if is_new else []

    def save_when_affordable(self, still_changing: bool) -> None:
        if self._is_wanted_now or not (wait := self._allowance.seconds_until_affordable()):
            self.save(still_changing)
            return
        self._changed = self._is_put_off = True
        if not self._has_timer:
            self._has_timer = True
            start_thread(lambda: self._ask_again(wait))

    def hurry(self) -> None:
        """From any thread."""
        if self._changed:
            self._is_wanted_now = True
            self._request_save()

    def _ask_again(self, seconds: float) -> None:
        """On a thread of its own."""
        time.sleep(seconds)
        self._has_timer = False
        if self._is_put_off:
            self._request_save()

    def save(
        self,
        still_changing: bool,
        verify: bool = False,
        report: Callable[[], None] = lambda: None,
        checkpoint: int | None = None,
    ) -> None:
        """Returns once the state is captured, which for all but a small one is long before it is written."""
        self._changed, used = still_changing, processor_seconds()
        self._is_put_off = self._is_wanted_now = False
        self._generation += 1
        values = self._variables.current()
        job = self._job(values, verify)
        job.checkpoint = checkpoint
        try:
            self._folder.create()
            is_alone = not still_changing and all(started.done.is_set() for started in self._savers)
            is_quick = not values or (is_alone and is_small_and_plain(values))
            if is_quick and (written := job.write_now(values)):
                self._record(job.generation, written)
            else:
                job.reductions = self._threaded.reduce_instances(values.values(), report)
                self._fork(job)
        except (OSError, RuntimeError) as error:
            self._record(job.generation, {"error": str(error)})
        self._allowance.spend(processor_seconds() - used)

    def save_and_wait(self, report: Callable[[], None]) -> None:
        """Calls `report` often while it waits."""
        self._changed |= "error" in self._report
        while True:
            if self._changed:
                report()
                self.save(still_changing=False, report=report)
            self._wait(report)
            # A save may have found that it needs another.
            if not self._changed:
                return

    def reason_to_stay_awake(self, give_up: Callable[[], bool]) -> str | None:
        """Saves the latest state. Returns what ending the kernel would lose, if anything."""
        # Libraries set variables again on import, so only one that a cell mentions counts as lost.
        for name in self._changed_environment():
            if any(name in source for source in self._cells_on_environment):
                return f"the environment variable {name} was set, and those are never saved"
        if not self._wait(give_up):
            return "it has work again"
        if self._changed or not (self._report.get("verified") or self._report.get("unsaved")):
            self._fatal.clear()
            self.save(still_changing=False, verify=True)
            if not self._wait(give_up):
                return "it has work again"
        if error := self._report.get("error"):
            return f"its variables could not be saved: {error}"
        if self._report.get("held_key"):
            return "a variable holds a provider's key, and those are never saved"
        names = [*self._report.get("unsaved", ()), *self._report.get("unloadable", ())]
        return f"these cannot be saved: {', '.join(names[:10])}" if names else None

    def _job(self, values: dict[str, Any], verify: bool) -> saver.Job:
        path = [entry for entry in sys.path if isinstance(entry, str) and entry not in ON_PATH]
        first = next((place for place, entry in enumerate(path) if entry == self._first_path[0]), 0)
        cwd = self._first_cwd
        with suppress(OSError):
            cwd = os.getcwd()
        details = {
            "through_cell": self._through_cell,
            "mid_cell": self._mid_cell,
            "first_cwd": self._first_cwd,
            # `None` lets the kernel start wherever the node now says.
            "cwd": None if cwd == self._first_cwd else cwd,
            "path_before": path[:first],
            "path_after": [entry for entry in path[first:] if entry not in self._first_path],
            "skills": list(EXPOSED),
            "reloader": RELOADER.saved(),
            "environment_names": self._changed_environment(),
        }
        if time.monotonic() > self._fatal_until:
            self._fatal = {}
        fatal = {
            name: reason for name, (which, reason) in self._fatal.items() if id(values.get(name)) == which
        }
        suspects = self._report.get("suspects", [])
        return saver.Job(
            self._variables,
            self._folder,
            self._state_dir,
            self._secrets,
            self._generation,
            details,
            suspects,
            verify,
            fatal,
        )

    def _changed_environment(self) -> list[str]:
        now, first = dict(os.environ), self._first_environment
        return [name for name in now if now[name] != first.get(name) and name not in _KERNELS_OWN]

    def _fork(self, job: saver.Job) -> None:
        descriptors = [open_lock(self._folder.path / "savers.lock")]
        # Until it has left the group, the saver would take an interrupt that is meant for the cell.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            # Taken here and inherited, so that a replacement kernel waits even if this one dies at once.
            fcntl.flock(descriptors[0], fcntl.LOCK_SH)
            descriptors += os.pipe()
            pid = os.fork()
            if not pid:
                saver.run(job, report_to=descriptors[2], keep_open=descriptors[0])
            # A cell's thread or signal handler may have reaped it.
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
            report_pipe = descriptors.pop(1)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for descriptor in descriptors:
                os.close(descriptor)
        self._savers = [other for other in self._savers if not other.done.is_set()]
        # The oldest saver is writing. Kill those that wait behind it, since the new one has later state.
        for waiting in [other for other in self._savers if not other.superseded][1:]:
            if not waiting.is_checkpoint:
                waiting.superseded = True
                with suppress(OSError):
                    os.killpg(waiting.group, signal.SIGKILL)
        self._savers.append(
            started := _Saver(pid, job.generation, self._allowance.estimate, job.checkpoint is not None)
        )
        self._allowance.spend(started.charged)
        identities = {name: id(value) for name, value in self._variables.current().items()}
        start_thread(lambda: self._collect(started, report_pipe, identities))

    def _collect(self, started: _Saver, report_pipe: int, identities: dict[str, int]) -> None:
        """On a thread of its own."""
        try:
            with open(report_pipe, "rb") as pipe:
                report = json.loads(pipe.read())
        except (OSError, ValueError):
            report = {} if started.superseded else {"error": "the process that was saving them was killed"}
        self._allowance.estimate = report.get("cost", self._allowance.estimate)
        self._allowance.spend(report.get("cost", 0) - started.charged)
        if report:
            fatal = report.get("fatal", {})
            if not self._fatal:
                self._fatal_until = time.monotonic() + QUARANTINE_SECONDS
            self._fatal = {name: (identities.get(name, 0), reason) for name, reason in fatal.items()}
            self._record(started.generation, report)
        # Its process group id may now be reused, so it must not be signalled.
        started.superseded = True
        if self._threaded.learn(report.get("waited_on", ())):
            self._fatal, self._changed = {}, True
            self._request_save()
        started.done.set()

    def _record(self, generation: int, report: saver.Report) -> None:
        if generation > self._reported_generation:
            self._reported_generation, self._report = generation, report
            if self._on_saved:
                self._on_saved()

    def _wait(self, give_up: Callable[[], bool | None]) -> bool:
        for started in self._savers:
            while not started.done.wait(0.01):
                if give_up():
                    return False
        return True
