"""Checks that an environment can run a kernel, and prints the installed files that it needs."""

import importlib
import sys

from .project import interpreter


def main() -> None:
    interpreter.pin_packages("")
    importlib.import_module("troupe_kernel.kernel")
    importlib.import_module("troupe_kernel.magics")
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) or ""
        if "." not in name and file.startswith(sys.prefix):
            print(file)
