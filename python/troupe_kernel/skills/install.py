"""Installs a skill's dependencies, once and atomically. The node runs this as a separate process."""

import fcntl
import importlib.util
import os
import runpy
import shutil
import sys
import sysconfig
from pathlib import Path

from .. import system

# Compiled packages fit one kind of interpreter, so each kind has its own installation.
INTERPRETER = f"{sys.implementation.cache_tag}{sys.abiflags}-{sysconfig.get_platform()}"

_STARTS = {"subprocess.Popen", "os.exec", "os.fork", "os.posix_spawn", "os.system"}
_OPTIONS = ("--quiet", "--no-input", "--no-user", "--retries=2", "--disable-pip-version-check")


def main(folder: str, source: str, kinds: str, *requirements: str) -> None:
    target, temporary = Path(folder, INTERPRETER), Path(folder, ".draft")
    with open(Path(folder, ".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if target.is_dir():
            return
        if not importlib.util.find_spec("pip"):
            sys.exit(f"This Python has no pip. Run `{sys.executable} -m ensurepip`.")
        shutil.rmtree(temporary, ignore_errors=True)
        try:
            _fill(temporary, source, kinds == "wheels", requirements)
            _flush(temporary / "packages")
            (temporary / "packages").rename(target)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def _fill(temporary: Path, source: str, wheels_only: bool, requirements: tuple[str, ...]) -> None:
    for name in ("packages", "tmp"):
        (temporary / name).mkdir(parents=True, exist_ok=True)
    os.environ.update(TMPDIR=str(temporary / "tmp"), PIP_ROOT_USER_ACTION="ignore")
    os.chdir(source)
    options = [*_OPTIONS, f"--target={temporary / 'packages'}"]
    if os.path.isdir("wheels"):
        options.append("--find-links=wheels")
    if wheels_only:
        options.append("--only-binary=:all:")
        sys.addaudithook(_forbid_programs)
    sys.argv = ["pip", "install", *options, "--", *requirements]
    try:
        runpy.run_module("pip", run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise


def _forbid_programs(event: str, _: object) -> None:
    """`--only-binary` does not cover what is named by a URL or path, but every build needs a process."""
    if event in _STARTS:
        raise PermissionError("only wheels are installed under --sandbox, and this would run a program")


def _flush(top: Path) -> None:
    for folder, _, names in os.walk(top):
        for name in (*names, "."):
            system.sync(os.path.join(folder, name))
