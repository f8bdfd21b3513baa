"""`%%bash` and `!cmd`. Commands write straight to the kernel's output, and only the shell is waited for."""

import importlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from typing import IO, Any

# The system refuses an argument of 128 KiB.
_LONGEST_ARGUMENT_CHARS = 30_000

_found: dict[tuple[str, str | None], str] = {}


class CommandError(subprocess.CalledProcessError):
    def __str__(self) -> str:
        ending = f"exited with status {self.returncode}" if self.returncode > 0 else "was killed by a signal"
        return f"{self.cmd} {ending}"


def run_line(command: str) -> int:
    status = _run([*_shell(), command])
    if status:
        print(f"[exit status {status}]", file=sys.stderr)
    return status


def capture_line(command: str) -> str:
    with tempfile.TemporaryFile() as output:
        _run([*_shell(), command], output, output)
        return _text(output)


def run_script(program: str, line: str, script: str, namespace: dict[str, Any]) -> None:
    """Takes `--out NAME`, `--err NAME`, `--bg` and `--no-raise-error`; the rest goes to the shell."""
    words = shlex.split(line)
    names = {option: _take_value(words, option) for option in ("--out", "--err")}
    background, tolerant = "--bg" in words, "--no-raise-error" in words
    words = [word for word in words if word not in ("--bg", "--no-raise-error")]
    split = words.index("-s") if "-s" in words else len(words)
    with ExitStack() as stack:
        files = {option: stack.enter_context(tempfile.TemporaryFile()) for option in names if names[option]}
        if len(script) > _LONGEST_ARGUMENT_CHARS and not background:
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".sh"))
            file.write(script)
            file.flush()
            script = f". {shlex.quote(file.name)}"
        elif background:
            script = f"{{\n{script}\n}} &"
        arguments = [program, *words[:split], "-c", script, program, *words[split + 1 :]]
        status = _run(arguments, files.get("--out"), files.get("--err"))
        namespace.update({names[option]: _text(file) for option, file in files.items()})
    if status and not tolerant:
        raise CommandError(status, program)


def _run(arguments: list[str], stdout: IO[bytes] | None = None, stderr: IO[bytes] | None = None) -> int:
    try:
        executable = _find(arguments[0])
        return subprocess.Popen(arguments, executable=executable, stdout=stdout, stderr=stderr).wait()
    finally:
        # The command may have installed or written modules.
        importlib.invalidate_caches()


def _shell() -> list[str]:
    return ["bash" if _find("bash") else "/bin/sh", "-c"]


def _find(program: str) -> str | None:
    """Remembers where programs are, as a shell does. A search costs a tenth of a short command."""
    key = (program, os.environ.get("PATH"))
    if not os.access(_found.get(key, ""), os.X_OK):
        _found[key] = shutil.which(program) or ""
    return _found[key] or None


def _take_value(words: list[str], option: str) -> str:
    if option not in words[:-1]:
        return ""
    index = words.index(option)
    del words[index]
    return words.pop(index)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
