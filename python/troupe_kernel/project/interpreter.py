"""Runs kernels on a project's Python, with IPython borrowed from an environment of Troupe's.

The template is the Python behind the project's virtual environment, started with `-S`. So it serves every
such environment, and no code of a project runs outside a sandbox. Each kernel adds the packages for itself.
"""

import importlib
import os
import site
import sys
import sysconfig
from importlib.machinery import PathFinder

# The kernel depends on these, so a project's own versions must not replace them.
_PINNED = ("IPython", "traitlets", "cloudpickle")

# The folder with IPython. Empty unless the kernel runs on the project's Python.
borrowed = ""


def borrow(packages: str) -> None:
    """In the template, before anything else is imported."""
    global borrowed
    borrowed = packages
    sys.path.append(packages)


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
    loaded = (name for name, module in sys.modules.items() if "." not in name and _is_borrowed(module))
    shadowed = {name for name in list(loaded) if name not in _PINNED and PathFinder.find_spec(name)}
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]
    sys.path.append(borrowed)


def _is_borrowed(module: object) -> bool:
    return str(getattr(module, "__file__", "")).startswith(borrowed)
