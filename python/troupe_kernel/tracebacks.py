"""Short, colourless tracebacks that show the model's code and none of the driver's."""

import os
from traceback import TracebackException

from .commands import CommandError
from .modules import is_instance
from .project import interpreter
from .signals import DRIVER_FOLDER

FIRST_FRAMES, LAST_FRAMES = 6, 6
LONGEST_CHARS = 1_000_000

_HIDDEN = (
    DRIVER_FOLDER,
    interpreter.ipython_folder(),
    os.path.join(os.path.dirname(os.__file__), "asyncio", ""),
    "<frozen importlib",
)
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")


def render(error: BaseException) -> str:
    # IPython may not be loaded.
    if isinstance(error, CommandError) or type(error).__module__ == "IPython.core.error":
        return f"{type(error).__name__}: {error}\n"
    if isinstance(error, SystemExit):
        return f"SystemExit: {error.code}. The cell ended; the kernel goes on.\n"
    try:
        report = TracebackException.from_exception(error, lookup_lines=False)
        _trim(report, isinstance(error, KeyboardInterrupt) or is_instance(error, "asyncio", "CancelledError"))
        text = "".join(report.format())
    except Exception:
        return f"{type(error).__name__}, which cannot be printed\n"
    text = text if len(text) <= LONGEST_CHARS else text[:LONGEST_CHARS] + " [...]\n"
    return text + _import_advice() if isinstance(error, ModuleNotFoundError) else text


def _import_advice() -> str:
    if interpreter.borrowed:
        return "[`%pip install` adds a package for the kernel, and leaves the project's Python as it is.]\n"
    pythons = (
        os.path.join(venv, "bin", "python")
        for venv in (os.environ.get("VIRTUAL_ENV"), ".venv", "venv")
        if venv
    )
    python = next(filter(os.path.exists, pythons), "python3")
    return (
        "[The kernel's Python is not the project's, and lacks the packages of its venv. Run the "
        f"project's code with `{python}` in `%%bash`, or `%pip install` what the kernel needs.]\n"
    )


def _is_a_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) or "/site-packages/" in file or "/dist-packages/" in file


def _trim(report: TracebackException, is_interrupt: bool) -> None:
    reports = [report]
    for report in reports:
        frames = [frame for frame in report.stack if not frame.filename.startswith(_HIDDEN)]
        if is_interrupt:
            # Where a library happened to be says nothing about the cell.
            frames = [frame for frame in frames if not _is_a_library(frame.filename)]
        if (skipped := len(frames) - FIRST_FRAMES - LAST_FRAMES) > 1:
            gap = type(frames[0])("...", 0, f"{skipped} more frames", line="")
            frames[FIRST_FRAMES:-LAST_FRAMES] = [gap]
        report.stack[:] = frames
        linked = [report.__cause__, report.__context__, *(getattr(report, "exceptions", None) or [])]
        reports += [other for other in linked if other is not None]
