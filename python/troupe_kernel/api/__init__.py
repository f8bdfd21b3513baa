"""The modules that the model sees.

Each module or package in this folder is preloaded in every kernel, and importable under its own name unless
the project has a module of that name. One that sets `PRELOAD` has those of its attributes preloaded too.
"""

import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_MODULES: dict[str, ModuleType] = {}


def install() -> dict[str, object]:
    """Returns the names for the kernel's namespace."""
    preloaded: dict[str, object] = {"help": _help}
    for found in pkgutil.walk_packages(__path__, f"{__name__}."):
        module = importlib.import_module(found.name)
        name = found.name.removeprefix(f"{__name__}.")
        _MODULES[name] = module
        if "." not in name:
            preloaded[name] = module
        preloaded |= {attribute: getattr(module, attribute) for attribute in getattr(module, "PRELOAD", ())}
    _MODULES["rlm.harness"] = _MODULES["rlm"].harness
    sys.meta_path.insert(0, _Finder())
    return preloaded


def has_module(name: str) -> bool:
    return name in _MODULES


def forget_imports() -> None:
    """Makes the next import search again, since the project may now have a module of the same name."""
    for name, module in _MODULES.items():
        # Keep a module that has merged with an installed package, since it is that package too.
        if sys.modules.get(name) is module and module.__name__ != name:
            del sys.modules[name]


class _Finder:
    """Finds and loads the API's modules, unless the project has one of the same name."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        package = name.rpartition(".")[0]
        if package:
            return self._spec(name) if sys.modules.get(package) is _MODULES[package] else None
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        other = next(filter(None, specs), None)
        folders = list(other.submodule_search_locations or ()) if other else []
        # The API's `mcp` merges with an installed package of that name by itself.
        if name == "mcp" and (folders or not other):
            return self._spec(name)
        if other and other.origin:
            return other
        # The modules in a project's folder with no `__init__.py` become submodules of the API's.
        vars(_MODULES[name])["__path__"] = folders
        return self._spec(name)

    def _spec(self, name: str) -> ModuleSpec:
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The default will do, since `exec_module` replaces it."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _MODULES[module.__name__]


def _help(*topics: object) -> None:
    """Python's `help`, except that `rlm` gets its one page and not that of each of its functions."""
    if topics and topics[0] is _MODULES["rlm"]:
        print(_MODULES["rlm"].__doc__)
    else:
        import pydoc

        pydoc.help(*topics)
