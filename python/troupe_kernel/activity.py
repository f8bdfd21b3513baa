"""What is still going on in a kernel between cells."""

import os
import sys
import threading
from typing import TYPE_CHECKING

from . import system

if TYPE_CHECKING:
    import asyncio

_POOL_FILE = os.path.join("concurrent", "futures", "thread.py")


def work_in_python(loop: "asyncio.AbstractEventLoop | None") -> str | None:
    """Describes any task, callback or thread that could change variables between cells."""
    if loop:
        import asyncio

        if asyncio.all_tasks(loop):
            return "a background task is running"
        if any(not timer.cancelled() for timer in getattr(loop, "_scheduled", ())):
            return "a callback is scheduled"
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if thread is threading.main_thread() or isinstance(thread, threading._DummyThread):
            continue
        code = frames[thread.ident].f_code if thread.ident in frames else None
        # The pool behind `asyncio.to_thread` keeps its idle workers for ever.
        if code and not (code.co_name == "_worker" and code.co_filename.endswith(_POOL_FILE)):
            return f"the thread {thread.name} is running"
    return None


def work_in_processes() -> str | None:
    processes, kernel = system.Processes(), os.getpid()
    children = processes.children(kernel)
    orphans = [
        pid for pid in processes.orphans(os.getppid()) if pid != kernel and system.belongs_to(kernel, pid)
    ]
    live = processes.with_descendants(children + orphans)
    return f"the process {live[0]} is running" if live else None
