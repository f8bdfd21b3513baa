"""The process that has imported the driver, forks kernels from itself, and cleans up after them."""

import gc
import os
import resource
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from . import frames, shared_imports, system
from .project import interpreter

# How long a save that is under way may go on after the keeper has gone.
SAVE_GRACE_SECONDS = 1.0


def main(state_dir: str, borrowed_packages: str = "") -> NoReturn:
    # Before the slow imports, so that Ctrl-C at the keeper's terminal never reaches this process.
    os.setsid()
    system.adopt_orphans()
    gc.disable()
    keeper = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    interpreter.pin_packages(borrowed_packages)
    from .kernel import Kernel

    # The keeper sends nothing before the hello, so a readable socket means that it has exited.
    if select.select([keeper], [], [], 0)[0]:
        os._exit(0)
    template = Template(keeper, Kernel(state_dir).main)
    # The collector would otherwise write to every object, and each kernel would need its own copy of them.
    gc.freeze()
    try:
        template.serve()
    except ConnectionError:
        pass
    finally:
        template.kill_everything()
    os._exit(0)


class Template:
    def __init__(self, keeper: socket.socket, run_kernel: Callable[[socket.socket], NoReturn]) -> None:
        self._keeper = keeper
        self._run_kernel = run_kernel
        self._pid = os.getpid()
        self._death_pipes: dict[int, int] = {}
        self._signals, self._signalled = os.pipe()
        os.set_blocking(self._signalled, False)
        signal.set_wakeup_fd(self._signalled, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._file_limits[1], self._file_limits[1]))

    def serve(self) -> None:
        self._send({"type": "hello", "version": frames.VERSION})
        while True:
            ready, _, _ = select.select([self._keeper.fileno(), self._signals], [], [])
            if self._signals in ready:
                if signal.SIGTERM in os.read(self._signals, 4096):
                    return
                self._reap()
            if self._keeper.fileno() in ready:
                header, descriptors, _, _ = socket.recv_fds(self._keeper, frames.HEADER.size, 2)
                if not header:
                    return
                (length,) = frames.HEADER.unpack(header)
                request = frames.decode(self._keeper.recv(length, socket.MSG_WAITALL))
                self._send({"id": request["id"], **self._fork(descriptors)})
                shared_imports.import_needed(len(self._death_pipes))

    def kill_everything(self) -> None:
        for pid in self._death_pipes:
            _kill_group(pid)
        deadline = time.monotonic() + SAVE_GRACE_SECONDS
        with suppress(ChildProcessError):
            while time.monotonic() < deadline:
                pid, _ = os.waitpid(-1, os.WNOHANG)
                if pid in self._death_pipes:
                    self._clean_up_after(pid)
                elif not pid:
                    time.sleep(0.005)
        system.kill_all(system.own_descendants)

    def _fork(self, descriptors: list[int]) -> frames.Frame:
        try:
            descriptors += os.pipe()
            channel, output, death_pipe, holder = descriptors
            pid = os.fork()
            if not pid:
                self._become_kernel(channel, output, death_pipe, holder)
            self._death_pipes[pid] = descriptors.pop()
            return {"type": "forked", "pid": pid}
        except (OSError, ValueError) as error:
            return {"type": "not_forked", "reason": str(error)}
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _become_kernel(self, channel: int, output: int, death_pipe: int, holder: int) -> NoReturn:
        try:
            os.setsid()
            system.tag(os.getpid())
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            os.dup2(output, 1)
            os.dup2(output, 2)
            system.watch_template(death_pipe)
            system.volunteer_for_oom_kill()
            self._keeper.close()
            for descriptor in (output, holder, self._signals, self._signalled, *self._death_pipes.values()):
                os.close(descriptor)
            resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limits)
            os.set_inheritable(channel, False)
            gc.enable()
            self._run_kernel(socket.socket(fileno=channel))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self._death_pipes:
                    self._clean_up_after(pid)
                    self._send({"type": "exited", "pid": pid, "how": system.describe_exit(status)})

    def _clean_up_after(self, kernel: int) -> None:
        """Kills a dead kernel's processes. Its savers survive: they are untagged and not in its group."""

        def leftovers() -> list[int]:
            processes = system.Processes()
            orphans = (pid for pid in processes.orphans(self._pid) if pid not in self._death_pipes)
            return processes.with_descendants(pid for pid in orphans if system.belongs_to(kernel, pid))

        system.kill_all(leftovers)
        with suppress(OSError):
            os.killpg(kernel, signal.SIGKILL)
        os.close(self._death_pipes.pop(kernel))

    def _send(self, frame: frames.Frame) -> None:
        self._keeper.sendall(frames.encode(frame))


def _kill_group(leader: int) -> None:
    # One that was only just forked does not lead its group yet.
    for kill in (os.kill, os.killpg):
        with suppress(OSError):
            kill(leader, signal.SIGKILL)
