"""IPython's shell, which supplies the syntax that Python lacks, and the magics."""

import os
import shlex
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from . import commands
from .project.packages import PROJECT_PACKAGES


def _embed(**_: object) -> NoReturn:
    raise RuntimeError("a kernel has no terminal to embed IPython in")


# IPython 8 imports its whole terminal front end and jedi, which take longer than all the rest.
_STUBS: dict[str, Any] = {"jedi": None, "IPython.terminal.embed": SimpleNamespace(embed=_embed)}
_STUBS = {name: stub for name, stub in _STUBS.items() if name not in sys.modules}
sys.modules.update(_STUBS)
try:
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.core.page import as_hook
    from IPython.utils.text import LSString, SList
    from traitlets.config import Config
finally:
    for _name in _STUBS:
        del sys.modules[_name]


class Magics(InteractiveShell):  # type: ignore[misc]
    @classmethod
    def create(cls, state_dir: Path, main: ModuleType, hidden: dict[str, Any]) -> "Magics":
        """Adds the names that IPython defines to `hidden`, and replaces none that `main` has."""
        config = Config({"HistoryManager": {"enabled": False, "hist_file": ":memory:"}})
        folder = state_dir / "ipython"
        os.makedirs(folder, exist_ok=True)
        namespace = vars(main)
        before = dict(namespace)
        try:
            shell: Magics = cls.instance(
                config=config, ipython_dir=str(folder), user_module=main, cache_size=0
            )
        finally:
            # `_` is kept among the builtins, as in plain Python, where no snapshot sees it.
            namespace.pop("_", None)
            namespace.update(before)
        hidden.update(shell.user_ns_hidden | hidden)
        shell.user_ns_hidden = hidden
        shell.colors = "nocolor"
        shell.db = {}
        shell.set_hook("show_in_pager", as_hook(_print_page))
        shell.register_magic_function(shell._pip, "line", "pip")
        return shell

    def _pip(self, line: str) -> None:
        """Runs pip on the packages that this project's kernels have."""
        try:
            commands.run_line(
                f"{shlex.quote(PROJECT_PACKAGES.python())} -m pip --disable-pip-version-check {line}"
            )
        finally:
            PROJECT_PACKAGES.refresh()

    def announce(self, source: str) -> None:
        """Extensions such as autoreload listen for this."""
        self.events.trigger("pre_execute")
        self.events.trigger("pre_run_cell", SimpleNamespace(raw_cell=source, transformed_cell=source))

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if magic_name in ("bash", "sh"):
            return commands.run_script(magic_name, self.var_expand(line, depth=1), cell, self.user_ns)
        return super().run_cell_magic(magic_name, line, cell)

    def system(self, cmd: str) -> None:
        self.user_ns["_exit_code"] = commands.run_line(self.var_expand(cmd, depth=1))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        output = commands.capture_line(self.var_expand(cmd, depth=depth + 1))
        return SList(output.splitlines()) if split else LSString(output)

    def reset(self, new_session: bool = True, aggressive: bool = False) -> None:
        """`%reset` keeps the preloaded names."""
        hidden = dict(self.user_ns_hidden)
        super().reset(new_session, aggressive)
        self.push(hidden, interactive=False)
        self.user_ns.pop("_", None)

    def init_virtualenv(self) -> None:
        """The kernel has chosen its packages already."""

    def init_completer(self) -> None:
        """Nothing is typed here, so nothing is completed."""

    def enable_gui(self, gui: str | None = None) -> None:
        """There is no screen; `%matplotlib` only picks a back end."""


def _print_page(data: str | dict[str, str], **_: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)
