"""The modules that the model sees.

Each module or package in this folder is preloaded in every kernel and importable under its own name. One
that sets `PRELOAD` has those of its attributes preloaded too.
"""

import importlib
import pkgutil
import sys


def install() -> dict[str, object]:
    """Returns the names for the kernel's namespace."""
    preloaded: dict[str, object] = {}
    for found in pkgutil.walk_packages(__path__, f"{__name__}."):
        module = importlib.import_module(found.name)
        name = found.name.removeprefix(f"{__name__}.")
        sys.modules[name] = module
        if "." not in name:
            preloaded[name] = module
        preloaded |= {attribute: getattr(module, attribute) for attribute in getattr(module, "PRELOAD", ())}
    return preloaded
