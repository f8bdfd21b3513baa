"""Acting on a module as soon as it has been imported.

No signal handler raises into the code of this file, so the import is never left half done.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType


def after_import(name: str, then: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        then(sys.modules[name])
        return
    spec = find_spec(name)
    assert spec and spec.origin

    class Loader(SourceFileLoader):
        def find_spec(self, wanted: str, path: object = None, target: object = None) -> ModuleSpec | None:
            return spec if wanted == name else None

        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            sys.meta_path.remove(self)
            then(module)

    spec.loader = loader = Loader(name, spec.origin)
    sys.meta_path.insert(0, loader)
