"""Keeps Troupe's packages and a project's apart, and runs kernels on a project's Python.

There IPython is borrowed from an environment of Troupe's. The template is the Python behind the project's
virtual environment, started with `-S`. So it serves every such environment, and no code of a project runs
outside a sandbox. Each kernel adds the packages for itself.
"""

import importlib
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# The kernel depends on these, so a project's own versions must not replace them.
_PINNED = ("IPython", "traitlets", "cloudpickle")
_KERNELS_OWN = (*_PINNED, "troupe_kernel", "__main__")

# The folder with IPython. Empty unless the kernel runs on the project's Python.
borrowed = ""


class _OwnPackages:
    """Finds the pinned packages where the template would. For the thread that loads IPython, it finds all."""

    def __init__(self) -> None:
        self.path: list[str] = []
        self.thread: int | None = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_own = name in _PINNED or (self.thread == threading.get_ident() and _may_be_installed(name))
        return PathFinder.find_spec(name, self.path) if is_own else None


_OWN = _OwnPackages()


def pin_packages(borrowed_packages: str) -> None:
    """In the template, before anything else is imported."""
    global borrowed
    if borrowed := borrowed_packages:
        sys.path.append(borrowed)
    _OWN.path = list(sys.path)
    sys.meta_path.insert(0, _OWN)
    if lacking := [name for name in _PINNED if not _OWN.find_spec(name)]:
        raise ModuleNotFoundError(f"No module named {lacking[0]!r}")


def ipython_folder() -> str:
    return os.path.dirname(_origin("IPython", _OWN.path)) + os.sep


@contextmanager
def own_packages_first() -> Iterator[None]:
    """IPython gets the packages that it was installed with, and the project keeps its own of those names."""
    projects = _take_modules(lambda name, file: _origin(name, _OWN.path) not in ("", file))
    _OWN.thread = threading.get_ident()
    try:
        yield
    finally:
        _OWN.thread = None
        _forget_shadowed()
        sys.modules.update(projects)


def become(executable: str) -> None:
    """In a kernel: acts as if started as `executable`. The project's packages win over borrowed ones."""
    sys.executable = executable
    prefix = os.path.dirname(os.path.dirname(executable))
    if os.path.isfile(os.path.join(prefix, "pyvenv.cfg")):
        sys.prefix = sys.exec_prefix = prefix
    sys.path.remove(borrowed)
    site.main()
    # `sysconfig` caches the old prefix.
    importlib.reload(sysconfig)
    sys.path.append(borrowed)
    _forget_shadowed()


def _forget_shadowed() -> None:
    """Makes the next import give the project's package, where one of Troupe's is loaded under its name."""
    _take_modules(lambda name, file: file == _origin(name, _OWN.path) != _origin(name, sys.path))


def _take_modules(is_chosen: Callable[[str, str], bool]) -> dict[str, ModuleType]:
    """Removes packages from `sys.modules`, by their names and files, and returns them."""
    modules = dict(sys.modules)
    files = {name: getattr(modules[name], "__file__", None) for name in modules if _may_be_installed(name)}
    chosen = {name for name, file in files.items() if file and is_chosen(name, file)}
    return {name: sys.modules.pop(name) for name in modules if name.partition(".")[0] in chosen}


def _may_be_installed(name: str) -> bool:
    return "." not in name and name not in sys.stdlib_module_names and name not in _KERNELS_OWN


def _origin(name: str, path: list[str]) -> str:
    spec = PathFinder.find_spec(name, path)
    return (spec and spec.origin) or ""
