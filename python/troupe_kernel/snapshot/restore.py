"""Brings the newest usable snapshot back into a new kernel, and says what did not come back."""

import fcntl
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..project.reloading import RELOADER
from ..skills import dependencies
from . import loading, store
from .folder import Folder, open_lock


@dataclass
class Restored:
    found: bool = False
    through_cell: int = 0
    mid_cell: bool = False
    missing: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def restore(folder: Folder, namespace: dict[str, Any], way: str) -> Restored:
    restored = Restored()
    # Each saver holds a shared lock on this file until it ends, even if its kernel has died.
    with open(open_lock(folder.path / "savers.lock"), "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    for generation in folder.generations():
        path = folder.file(generation, "snapshot")
        try:
            stored = folder.open(generation)
        except store.Damaged as error:
            aside = folder.file(generation, "damaged")
            with suppress(OSError):
                path.rename(aside)
            restored.remarks.append(f"A snapshot is damaged ({error}) and was set aside as {aside}.")
        except (store.Unreadable, OSError) as error:
            restored.remarks.append(
                f"A snapshot cannot be read ({error}). It is kept as {folder.keep(generation)}."
            )
        else:
            if restored.remarks:
                restored.remarks.append("The variables come from the snapshot before it.")
            if not _apply(stored, namespace, way, restored):
                restored.remarks.append(f"The snapshot is kept as {folder.keep(generation)}.")
            break
    return restored


def _apply(stored: store.Stored, namespace: dict[str, Any], way: str, restored: Restored) -> bool:
    """Whether all that the snapshot holds has come back."""
    details = stored.details
    # First, because the modules of the values may only be found from there.
    restored.remarks += _apply_folders(details)
    restored.remarks += dependencies.restore(details.get("skills", []))
    RELOADER.restore(details.get("reloader", {}))
    try:
        if way == "skip":
            raise store.Unreadable("loading the snapshot killed the kernel")
        values, lost = loading.load(stored, careful=way == "careful")
    except (store.Unreadable, OSError) as error:
        values, lost = {}, dict.fromkeys(details["names"], str(error))
    # In the order in which they were made, which is not that of the pickle.
    namespace.update({name: values[name] for name in details["names"] if name in values})
    restored.found = bool(values) or not lost
    if restored.found:
        restored.through_cell, restored.mid_cell = details["through_cell"], details["mid_cell"]
    restored.missing = {**details["unsaved"], **lost}
    if details["python"] != store.PYTHON and details["names"]:
        restored.remarks.append(
            f"The snapshot is from Python {details['python']} and this is {store.PYTHON}, so only data was "
            "restored: no function or class from a cell."
        )
    if unset := [name for name in details["environment_names"] if name not in os.environ]:
        restored.remarks.append(
            f"Environment variables are never saved; set these again: {', '.join(unset)}."
        )
    if unfilled := stored.unfilled - {store.PROVIDER_KEY}:
        restored.remarks.append(
            f"Secrets are never saved, and {', '.join(sorted(unfilled))} has changed or is unset, so "
            "variables that held it now hold asterisks in its place."
        )
    if store.PROVIDER_KEY in stored.unfilled:
        restored.remarks.append(
            "A provider's key is never saved, so variables that held one now hold asterisks in its place. "
            "Read it again before you use them or write them to a file."
        )
    return not lost


def _apply_folders(details: dict[str, Any]) -> list[str]:
    """Restores `sys.path` and the working folder, with the old start folder mapped to the new one."""
    start = os.getcwd()
    old_start = details.get("first_cwd", start)

    def rebased(path: str) -> str:
        plain = Path(os.path.normpath(path))
        if old_start == start or not plain.is_relative_to(old_start):
            return path
        return str(start / plain.relative_to(old_start))

    sys.path[:0] = map(rebased, details["path_before"])
    sys.path += [entry for entry in map(rebased, details["path_after"]) if entry not in sys.path]
    if details["cwd"]:
        cwd = rebased(details["cwd"])
        try:
            os.chdir(cwd)
        except OSError:
            return [f"The working folder {cwd} is gone; it is now {start}."]
        os.environ["PWD"] = cwd
    return []
