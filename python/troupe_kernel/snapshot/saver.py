"""The process that writes one snapshot. It is a copy of the kernel, and goes on if the kernel dies."""

import fcntl
import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from .. import system
from . import loading, store, watchdog
from .allowance import processor_seconds
from .folder import WRITING_LOCK, Folder, open_lock
from .order import largest_first
from .pickling import Discard, NamespacePickler, SnapshotPickler
from .threaded import Reductions
from .variables import Variables, is_finished

# How many kernels of one node may write a snapshot at once.
SLOTS = max(4, os.cpu_count() or 1)
DEADLINE_SECONDS = 15 * 60

_SLOT_POLL_SECONDS = 0.02
_NICENESS = 5
# Long chains of objects need it, and an overflowing stack costs only this attempt.
_RECURSION_LIMIT = 50_000

Report = dict[str, Any]


@dataclass
class Job:
    variables: Variables
    folder: Folder
    state_dir: Path
    secrets: dict[str, bytes]
    generation: int
    details: dict[str, Any]
    # Names that failed last time. Trying them first saves a pass over all the others.
    suspects: list[str]
    # Also load the snapshot, to find the values that save but would not come back.
    verify: bool
    # Names that are not tried at all, because they crash or hang the attempt, and why.
    fatal: dict[str, str]
    reductions: Reductions = field(default_factory=dict)
    checkpoint: int | None = None

    def write_now(self, values: dict[str, Any]) -> Report | None:
        """Writes without forking. Returns None if the values need a fork, as deeply nested ones do."""
        try:
            if values:
                self.folder.remove_temp_files(self.generation)
            report = self.write(values, {}, is_small=True)
        except _Unpicklable:
            return None
        self.folder.remove_unused_chunks_unless_busy()
        return report

    def pickler(self, file: Any) -> NamespacePickler:
        return SnapshotPickler(file, self.variables.namespace, self.reductions)

    def write(
        self,
        values: dict[str, Any],
        unsaved: dict[str, str],
        is_small: bool,
    ) -> Report:
        """Raises if a value will not pickle. A failure of the disk goes into the report."""
        left_out = {name: reason for name, reason in unsaved.items() if not is_finished(values[name])}
        durable = bool(values)
        report = {"unsaved": left_out, "suspects": list(unsaved), "fatal": self.fatal}
        try:
            file = self.folder.file(self.generation, "tmp")
            with store.Writer(file, self.secrets, self.folder.chunks()) as writer:
                pickler = (
                    NamespacePickler(writer, self.variables.namespace) if is_small else self.pickler(writer)
                )
                saved = {name: value for name, value in values.items() if name not in unsaved}
                try:
                    pickler.dump(saved if is_small else largest_first(saved))
                except BaseException as error:
                    raise writer.failure or _Unpicklable(watchdog.describe(error)) from error
                writer.finish({**self.details, "names": list(saved), "unsaved": left_out}, durable)
            if self.checkpoint is not None:
                self.folder.keep_checkpoint(file, self.checkpoint)
            self.folder.publish(self.generation, durable)
        except OSError as error:
            with suppress(OSError):
                self.folder.remove_temp_files(self.generation)
            return {"error": str(error)}
        return {**report, "verified": pickler.plain, "held_key": writer.held_key}


class _Unpicklable(Exception):
    pass


def run(job: Job, report_to: int, keep_open: int) -> NoReturn:
    """Runs in a fork of the kernel. It forks again, so that a cell's `os.wait()` never reaps the saver."""
    try:
        gc.disable()
        os.setpgid(0, 0)
        system.tag(kernel=0)
        if os.fork():
            os._exit(0)
        _detach({report_to, keep_open})
        try:
            report = _save(job)
        except OSError as error:
            report = {"error": str(error)}
        with open(report_to, "w") as pipe:
            json.dump(report and {**report, "cost": processor_seconds()}, pipe)
    finally:
        os._exit(0)


def _detach(keep_open: set[int]) -> None:
    """Lets go of the kernel's pipes, sockets and files, so that none of them notices this process."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.alarm(DEADLINE_SECONDS)
    os.nice(_NICENESS)
    # Replaced, not closed: an object that still writes to its number must not hit the snapshot.
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(system.open_descriptors()) - keep_open:
        os.dup2(nothing, descriptor)


def _save(job: Job) -> Report:
    fcntl.flock(open_lock(job.folder.path / WRITING_LOCK), fcntl.LOCK_EX)
    if job.checkpoint is None and any(generation > job.generation for generation in job.folder.generations()):
        return {}
    _take_slot(job.state_dir)
    job.folder.remove_temp_files(job.generation)
    values = job.variables.current()
    names = list(values)
    waited_on = []
    while isinstance(
        report := watchdog.in_throwaway_process(lambda mark: _attempt(job, values, mark)), watchdog.Crash
    ):
        waited_on += [report.waited_on] if report.waited_on else []
        if report.place is not None and report.place < len(names):
            job.fatal[names[report.place]] = f"saving it failed: {report.cause}"
        elif job.suspects != names:
            job.suspects = names
        else:
            job.folder.remove_temp_files(job.generation)
            return {"error": report.cause}
    with suppress(OSError):
        job.folder.remove_unused_chunks()
    result: Report = {**report, "waited_on": waited_on}
    if job.verify and result.get("verified") is False:
        result["unloadable"] = _unloadable(job)
        result["verified"] = True
    return result


def _attempt(job: Job, values: dict[str, Any], mark: Callable[[int], None]) -> Report:
    unsaved = {name: reason for name, reason in job.fatal.items() if name in values}
    problem = ""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    for suspects in (set(job.suspects), set(values)):
        pickler = None
        for place, (name, value) in enumerate(values.items()):
            if name in suspects and name not in unsaved:
                mark(place)
                watchdog.progress()
                # Reuse the pickler so that shared values are walked once. A failure corrupts its memo.
                pickler = pickler or job.pickler(Discard())
                try:
                    pickler.dump({name: value})
                except BaseException as error:
                    unsaved[name], pickler = watchdog.describe(error), None
        mark(len(values))
        try:
            return job.write(values, unsaved, is_small=False)
        except _Unpicklable as error:
            problem = str(error)
    job.folder.remove_temp_files(job.generation)
    return {"error": problem}


def _unloadable(job: Job) -> list[str]:
    kept: list[object] = []

    def try_loading(_: Callable[[int], None]) -> list[str]:
        # Remove the variables, as in a new kernel. They are kept alive so that no finalizer runs.
        kept.extend(job.variables.namespace.pop(name) for name in job.variables.current())
        kept.append(loaded := loading.load(job.folder.open(job.generation), False))
        return list(loaded[1])

    names = watchdog.in_throwaway_process(try_loading)
    return [f"a value ({names.cause})"] if isinstance(names, watchdog.Crash) else list(names)


def _take_slot(state_dir: Path) -> None:
    os.makedirs(state_dir, exist_ok=True)
    while True:
        for number in range(SLOTS):
            slot = open_lock(state_dir / f"save-slot-{number}.lock")
            with suppress(BlockingIOError):
                return fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.close(slot)
        time.sleep(_SLOT_POLL_SECONDS)
