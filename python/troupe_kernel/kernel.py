"""A kernel's main loop: it runs cells one at a time, and the event loop between them."""

import importlib
import inspect
import json
import os
import select
import signal
import socket
import sys
import time
import warnings
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from . import activity, api, context, job_runner, shared_imports, tracebacks
from .channel import Channel
from .event_loop import EventLoop
from .frames import Frame
from .host import HOST
from .names import Names
from .project import interpreter
from .project.environment import Environment
from .project.folder import FOLDER
from .project.isolation import Copy
from .project.packages import PROJECT_PACKAGES
from .project.reloading import RELOADER
from .shell import Shell
from .signals import Cell, Signals
from .skills.packages import PACKAGES
from .snapshot import Snapshots, keys
from .snapshot.folder import Folder
from .snapshot.variables import Variables
from .streams import Streams
from .tooling import values

_WARM_UP = ("x = [1]\nx", "await x", "%%bash\ntrue")
# How often a closing kernel tells the node that its save goes on.
_SAVING_REPORT_SECONDS = 0.5


class Kernel:
    """Built in the template; `main` runs in each fork."""

    _channel: Channel
    _names: Names
    _signals: Signals
    _streams: Streams
    _pid: int
    _confinement: Frame | None
    _copy: Copy | None

    def __init__(self, state_dir: str) -> None:
        self._shell = Shell(Path(state_dir), api.install())
        self._namespace = self._shell.namespace
        self._variables = Variables(self._namespace, preloaded=self._shell.hidden)
        self._snapshots: Snapshots | None = None
        self._history: Path | None = None
        self._requests: deque[Frame] = deque()
        self._loop = EventLoop()
        self._is_closing = False
        self._environment = Environment()
        self._notices: list[str] = []
        # The driver's own thread would make every fork warn.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        self._warm_up()
        RELOADER.install()
        FOLDER.install()
        sys.argv = [""]

    def main(self, keeper: socket.socket) -> NoReturn:
        self._pid = os.getpid()
        self._streams = Streams()
        self._channel = Channel(keeper)
        if not select.select([keeper], [], [], 0)[0]:
            self._warm_up()
        start = self._channel.first_frame()
        if reason := self._enter(start):
            self._channel.send({"type": "not_ready", "reason": reason})
            os._exit(1)
        if "job" in start:
            job_runner.run(self._channel, start["job"])
        self._signals = Signals(self._save_on_request, is_asked=lambda: bool(self._requests))
        self._loop.enter_kernel()
        self._channel.send(self._start(start))
        self._channel.listen(self._handle_frames)
        while True:
            self._loop.run_until(lambda: bool(self._requests))
            self._exit_if_forked()
            request = self._requests.popleft()
            if request["type"] == "run":
                self._run(Cell(request["number"], request["code"], request["checkpoint"]))
            elif request["type"] == "environment":
                self._set_environment(request)
            elif request["type"] == "close":
                self._close()
            elif reason := self._reason_to_stay_awake():
                self._channel.send({"type": "stays_awake", "reason": reason})
            else:
                self._channel.send({"type": "may_end"})

    def _warm_up(self) -> None:
        """Does what most kernels will, with no lasting effect.

        In the template, this fills caches for all. In a spare fork, it copies pages before a cell needs them.
        """
        for source in _WARM_UP:
            self._shell.compile_cell(0, source)
        json.loads(json.dumps(dict(os.environ)))
        Path("/").joinpath("warm").with_suffix(".up").exists()
        importlib.invalidate_caches()
        self._loop.warm_up()

    def _enter(self, start: Frame) -> str | None:
        """Enters the sandbox, the environment and the folder. Returns the reason if it cannot."""
        cwd, session_dir = start["cwd"], Path(start["session_dir"])
        self._confinement = confinement = start["sandbox"]
        self._copy = Copy(**start["copy"], packages=start["packages"]) if start["copy"] else None
        if confinement:
            from . import sandbox

            # This comes first, while there is only one thread and no code from a cell has been loaded.
            try:
                sandbox.enter(confinement, start["environment"])
            except OSError as error:
                return f"the sandbox cannot be enforced: {error}"
            # Use private locks. With the node's, sandboxed code could block every other kernel's saves.
            self._shell.state_dir = session_dir / "locks"
        # A cell's job brings the folder and the environment that its kernel has now.
        if start.get("job", {}).get("environment"):
            return None
        if self._copy:
            self._copy.relocate_venvs()
        if start["python"]:
            interpreter.become(start["python"])
        if start["packages"]:
            PROJECT_PACKAGES.attach(start["packages"], self._copy)
        if self._copy:
            self._copy.prune_import_path()
        self._set_environment(start)
        try:
            FOLDER.enter(cwd)
        except OSError as error:
            return f"its working folder {cwd} cannot be entered ({error.strerror}). Create it again"
        # Removes the key fingerprints from the environment before a snapshot or a subprocess sees them.
        keys.fingerprints()
        return None

    def _start(self, start: Frame) -> Frame:
        cwd, session_dir, confinement = start["cwd"], Path(start["session_dir"]), self._confinement
        # A failure here is reported later, when something is written to the folder.
        with suppress(OSError):
            session_dir.mkdir(parents=True, exist_ok=True)
        self._namespace["_dh"][:] = [cwd]
        HOST.connect(self._channel, session_dir)
        self._history = session_dir / "history.py" if start["save_history"] else None
        skill_remarks = PACKAGES.adopt(start["skills"])
        self._shell.preload(PACKAGES.preloaded)
        restored: Frame = {"remarks": []}
        if start["snapshots"]:
            on_saved = partial(self._channel.send, {"type": "saved"}) if start.get("reports_saves") else None
            folder = Folder(
                session_dir / "snapshots", Path(start["context"][0]) if start["context"] else None
            )
            self._snapshots = Snapshots(
                self._variables, folder, self._shell.state_dir, self._signals.request_save, on_saved
            )
            self._snapshots.note_environment((), start["secret_names"], self._environment.import_path)
            restored = self._snapshots.restore(start["loading"])
        is_first = not (self._snapshots and self._snapshots.restored)
        if start["start_in"] and is_first:
            try:
                FOLDER.enter(FOLDER.resolve(start["start_in"]))
            except OSError as error:
                restored["remarks"].append(f"You start in {cwd}, since your own folder is closed: {error}.")
        if start["context"] and is_first:
            path, format = start["context"]
            if start["loading"] == "skip":
                restored["remarks"].append("The variable `context` is missing: loading it killed the kernel.")
            else:
                restored["remarks"] += context.load(
                    Path(path), format, self._namespace, start["loading"] == "careful"
                )
        if confinement and confinement["caveat"]:
            restored["remarks"].append(confinement["caveat"])
        restored["remarks"] += skill_remarks
        PACKAGES.may_call = True
        self._names = Names(session_dir)
        self._names.note(self._variables.current())
        return {"type": "ready", "restored": restored}

    def _set_environment(self, frame: Frame) -> None:
        variables = frame["environment"]
        if self._copy:
            variables = self._copy.isolate(variables)
        if self._confinement:
            from . import sandbox

            variables = sandbox.environment(self._confinement, variables)
        changed = self._environment.apply(variables)
        values.forget_secrets()
        context.secret_names = frame["secret_names"]
        if self._snapshots:
            self._snapshots.note_environment(changed, frame["secret_names"], self._environment.import_path)

    def _handle_frames(self, batch: list[Frame]) -> None:
        """On the reading thread."""
        HOST.deliver([frame for frame in batch if frame["type"] in ("answer", "refuse")])
        for frame in batch:
            if frame["type"] == "save":
                self._signals.request_save()
            elif frame["type"] == "save_now" and self._snapshots:
                self._snapshots.hurry()
            elif frame["type"] == "interrupt":
                self._signals.signal_processes(signal.SIGINT)
            elif frame["type"] in ("run", "environment", "sleep", "close"):
                self._requests.append(frame)
                if frame["type"] == "close":
                    # A cell or a task may never return to the main loop, so a signal triggers the save.
                    self._signals.request_save()
                    self._signals.signal_processes(signal.SIGKILL)
                self._loop.wake()

    def _run(self, cell: Cell) -> None:
        self._signals.begin(cell)
        self._channel.send({"type": "accepted"})
        self._streams.restore()
        self._write_history(cell)
        if self._snapshots:
            if cell.checkpoint is not None:
                self._snapshots.keep_checkpoint(cell.checkpoint)
            self._snapshots.cell_began(cell.code)
        error = None if cell.interrupted else self._execute(cell)
        self._exit_if_forked()
        self._loop.restore()
        self._await_spawns(cell)
        self._signals.end(cell)
        status, epilogue = "ok", ""
        if error and not (isinstance(error, SystemExit) and error.code in (None, 0)):
            status, epilogue = "error", tracebacks.render(error)
        del error
        self._streams.flush()
        self._names.note(self._variables.current())
        save_now = True
        if self._snapshots:
            save_now = self._snapshots.cell_ended(cell.number)
            self._notices += self._snapshots.take_notices()
        epilogue += "".join(f"[{notice}]\n" for notice in self._notices)
        self._notices.clear()
        status = "interrupted" if cell.interrupted else status
        self._channel.send(
            {"type": "finished", "status": status, "epilogue": epilogue, "save_owed": not save_now}
        )
        if self._snapshots and save_now:
            self._snapshots.save_when_affordable(
                still_changing=activity.work_in_python(self._loop.current) is not None
            )

    def _execute(self, cell: Cell) -> BaseException | None:
        """A cell that does not await runs outside the loop, so that it can call `asyncio.run`."""
        self._shell.restore_preloaded()
        try:
            code = self._shell.compile_cell(cell.number, cell.code)
        except Exception as error:
            return error.with_traceback(None)
        try:
            self._reload_project()
            self._shell.announce(cell.code)
            loop = self._loop.get() if code.co_flags & inspect.CO_COROUTINE else None
            shared_imports.note_loaded()
            result = eval(code, self._namespace)
        except BaseException as error:
            return error
        if not loop:
            return None
        task = cell.task = loop.create_task(_outcome(result))
        task.add_done_callback(lambda _: loop.stop())
        self._loop.run_until(task.done)
        self._exit_if_forked()
        result.close()
        return None if task.cancelled() else task.result()

    def _reload_project(self) -> None:
        if notice := FOLDER.enter_again_if_replaced():
            self._notices.append(notice)
        api.forget_imports()
        self._notices += RELOADER.reload_changed(self._namespace)

    def _await_spawns(self, cell: Cell) -> None:
        """Waits for the spawns that the cell did not await, and reports any that were refused."""
        for call in list(HOST.unawaited_spawns):
            while not cell.interrupted and not call.block(timeout=0.05):
                pass
            if (
                call.reply
                and HOST.unawaited_spawns.pop(call, False) is None
                and call.reply["type"] == "refuse"
            ):
                self._notices.append(f"rlm(...) started no child: {call.reply['message']}")

    def _write_history(self, cell: Cell) -> None:
        if self._history:
            try:
                with open(self._history, "ab") as file:
                    file.write(f"# %% cell {cell.number}\n{cell.code.rstrip()}\n\n".encode())
            except OSError as error:
                self._notices.append(f"This cell could not be added to history.py: {error}")

    def _save_on_request(self) -> None:
        if any(request["type"] == "close" for request in self._requests.copy()):
            self._close()
        elif self._snapshots and not self._is_closing:
            self._snapshots.save_when_affordable(
                still_changing=bool(self._signals.cell or activity.work_in_python(self._loop.current))
            )

    def _close(self) -> NoReturn:
        """Saves, and then waits for the node to end the process."""
        self._is_closing = True
        self._requests.clear()
        reported = 0.0

        def report() -> None:
            nonlocal reported
            if time.monotonic() > reported + _SAVING_REPORT_SECONDS:
                reported = time.monotonic()
                self._channel.send({"type": "saving"})

        if self._snapshots:
            self._snapshots.save_and_wait(report)
        self._channel.send({"type": "may_end"})
        while True:
            signal.pause()

    def _reason_to_stay_awake(self) -> str | None:
        if reason := activity.work_in_python(self._loop.current) or activity.work_in_processes():
            return reason
        if self._snapshots:
            return self._snapshots.reason_to_stay_awake(give_up=lambda: bool(self._requests))
        return "snapshots are off, so its variables would be lost" if self._variables.current() else None

    def _exit_if_forked(self) -> None:
        """A process that a cell has forked must not go on to act as the kernel."""
        if os.getpid() != self._pid:
            os._exit(0)


async def _outcome(cell: Coroutine[Any, Any, None]) -> BaseException | None:
    try:
        await cell
    except BaseException as error:
        return error
    return None
