"""The slow modules, which a kernel imports only if it needs them.

Once one has, the template imports them too, so that later kernels share them.
"""

import gc
import importlib
import mmap
import sys
from contextlib import suppress

from .project import interpreter

# With how many kernels at once that pays for each.
_MODULES = {"asyncio": 2, f"{__package__}.sandbox": 2, f"{__package__}.magics": 4}
# One byte for each, in memory that the template shares with its forks.
_is_needed = mmap.mmap(-1, len(_MODULES))
_tried: set[str] = set()


def note_loaded() -> None:
    """In a kernel."""
    for place, name in enumerate(_MODULES):
        if name in sys.modules:
            _is_needed[place] = True


def import_needed(kernels: int) -> None:
    """In the template."""
    for place, (name, least_kernels) in enumerate(_MODULES.items()):
        if _is_needed[place] and kernels >= least_kernels and name not in _tried:
            _tried.add(name)
            # A kernel that needs it then reports the same error.
            with suppress(Exception), interpreter.own_packages_first():
                importlib.import_module(name)
            gc.freeze()
