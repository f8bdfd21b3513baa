"""The fork of the template that runs one job. It is the parent of the job's shell and of its orphans.

The other side is `actors/kernel/src/job`.
"""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from typing import NoReturn

from . import system
from .channel import Channel, end_group
from .frames import Frame


def run(channel: Channel, job: Frame) -> NoReturn:
    """Stays until no process of the job is left, since the template kills those of a fork that has ended."""
    system.adopt_orphans()
    environment = dict(job["environment"] or os.environ) | {system.KERNEL_VARIABLE: str(os.getpid())}
    # An interrupt of the cell that started the job must not find it.
    environment.pop(system.CELL_VARIABLE, None)
    program = shutil.which("bash") or "/bin/sh"
    try:
        shell = subprocess.Popen(
            [program, "-c", "--", job["command"], os.path.basename(program)],
            cwd=job["cwd"],
            env=environment,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        channel.send({"type": "not_ready", "reason": str(error)})
        os._exit(1)
    system.die_with_template(group=shell.pid)
    channel.send({"type": "job_started", "pid": shell.pid})
    channel.listen(lambda orders: _signal(shell.pid, [order["number"] for order in orders]))
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == shell.pid:
                system.die_with_template(group=os.getpid())
                # That has killed the shell. Without a report, the keeper gives the true cause.
                if system.is_template_gone():
                    end_group()
                channel.send({"type": "job_exited", "code": os.waitstatus_to_exitcode(status)})
    os._exit(0)


def _signal(shell: int, numbers: list[int]) -> None:
    """The shell comes first. Otherwise it could see its command die, and run the next one."""
    for number in numbers:
        processes = sorted(system.own_descendants(), key=lambda pid: pid != shell)
        system.signal_all(processes, signal.Signals(number))
