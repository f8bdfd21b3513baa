"""IPython's shell, which supplies the syntax and the magics, and the compilation of cells."""

import ast
import builtins
import keyword
import linecache
import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

from . import commands
from .project.packages import PROJECT_PACKAGES
from .project.reloading import RELOADER
from .records import Done
from .signals import CELL_FILE_PREFIX


def _embed(**_: object) -> NoReturn:
    raise RuntimeError("a kernel has no terminal to embed IPython in")


# IPython 8 imports its whole terminal front end and jedi, which take longer than all the rest.
_STUBS: dict[str, Any] = {"jedi": None, "IPython.terminal.embed": SimpleNamespace(embed=_embed)}
sys.modules.update(_STUBS)
try:
    import IPython
    from IPython.core.error import UsageError
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.core.page import as_hook
    from IPython.utils.text import LSString, SList
    from traitlets.config import Config
finally:
    for _name in _STUBS:
        del sys.modules[_name]

__all__ = ["IPYTHON_FOLDER", "Shell", "UsageError"]

IPYTHON_FOLDER = os.path.dirname(IPython.__file__) + os.sep

_SHOW = "__show_result__"
_COMMENTS_BEFORE_MAGIC = re.compile(r"\A(?:[ \t]*(?:#.*)?\n)+(?=%%)")
_FIRST_WORD = re.compile(r"\s*([A-Za-z_]\w*)(?:\s+[^\s=(].*)?\s*")


class Shell(InteractiveShell):  # type: ignore[misc]
    _preloaded: Mapping[str, object] = {}

    @classmethod
    def create(cls, state_dir: str, preloaded: Mapping[str, object]) -> "Shell":
        config = Config({"HistoryManager": {"enabled": False, "hist_file": ":memory:"}})
        folder = os.path.join(state_dir, "ipython")
        os.makedirs(folder, exist_ok=True)
        shell: Shell = cls.instance(
            config=config, ipython_dir=folder, user_module=ModuleType("__main__"), cache_size=0
        )
        shell.colors = "nocolor"
        shell.db = {}
        shell.set_hook("show_in_pager", as_hook(_print_page))
        shell.builtin_trap.__enter__()
        shell._preloaded = {"exit": sys.exit, "quit": sys.exit, **preloaded}
        shell.init_user_ns()
        shell.register_magic_function(shell._pip, "line", "pip")
        setattr(builtins, _SHOW, _show)
        return shell

    def preload(self, names: Mapping[str, object]) -> None:
        self._preloaded = {**self._preloaded, **names}
        self.push(dict(names), interactive=False)

    def restore_preloaded(self) -> None:
        """Brings back the names that a cell has deleted."""
        for name in self._preloaded.keys() - self.user_ns.keys():
            self.user_ns[name] = self._preloaded[name]

    def _pip(self, line: str) -> None:
        """Runs pip on the packages that this project's kernels have."""
        try:
            commands.run_line(
                f"{shlex.quote(PROJECT_PACKAGES.python())} -m pip --disable-pip-version-check {line}"
            )
        finally:
            PROJECT_PACKAGES.refresh()

    def compile_cell(self, number: int, source: str) -> CodeType:
        """Code that also prints the last expression. It is a coroutine's if the cell awaits."""
        name = f"{CELL_FILE_PREFIX}{number}>"
        source = source.removeprefix("\ufeff").replace("\r\n", "\n")
        # IPython's transformations are slow, and would also rewrite the insides of long strings.
        tree = None
        if not self._is_bare_magic(source):
            with suppress(SyntaxError):
                tree = ast.parse(source, name)
        if tree is None:
            source = self.transform_cell(_COMMENTS_BEFORE_MAGIC.sub("", source))
            tree = ast.parse(source, name)
        linecache.cache[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)
        RELOADER.note_cell(tree)
        if self.ast_transformers:
            tree = self.transform_ast(tree)
        if tree.body and isinstance(last := tree.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
            show = ast.copy_location(ast.Name(_SHOW, ast.Load()), last)
            last.value = ast.copy_location(ast.Call(show, [last.value], []), last)
        with self.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            code: CodeType = self.compile(tree, name, "exec")
        return code

    def announce(self, source: str) -> None:
        """Extensions such as autoreload listen for this."""
        self.events.trigger("pre_execute")
        self.events.trigger("pre_run_cell", SimpleNamespace(raw_cell=source, transformed_cell=source))

    def _is_bare_magic(self, source: str) -> bool:
        """Whether the cell is a magic with no `%`. `pwd` and `ls -l` would also parse as Python."""
        match = _FIRST_WORD.fullmatch(source)
        if (
            not match
            or match[1] in self.user_ns
            or keyword.iskeyword(match[1])
            or hasattr(builtins, match[1])
        ):
            return False
        return self.find_line_magic(match[1]) is not None

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if magic_name in ("bash", "sh"):
            return commands.run_script(magic_name, self.var_expand(line, depth=1), cell, self.user_ns)
        return super().run_cell_magic(magic_name, line, cell)

    def system(self, cmd: str) -> None:
        self.user_ns["_exit_code"] = commands.run_line(self.var_expand(cmd, depth=1))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        output = commands.capture_line(self.var_expand(cmd, depth=depth + 1))
        return SList(output.splitlines()) if split else LSString(output)

    def init_user_ns(self) -> None:
        """Also runs on `%reset`."""
        super().init_user_ns()
        self.push(dict(self._preloaded), interactive=False)
        # `_` is kept among the builtins, as in plain Python, where no snapshot sees it.
        self.user_ns.pop("_", None)

    def init_virtualenv(self) -> None:
        """The template serves many projects, so it takes on the packages of none."""

    def init_completer(self) -> None:
        """Nothing is typed here, so nothing is completed."""

    def enable_gui(self, gui: str | None = None) -> None:
        """There is no screen; `%matplotlib` only picks a back end."""


def _show(value: object) -> None:
    if value is not None and type(value) is not Done:
        print(repr(value))
        builtins._ = value  # type: ignore[attr-defined]


def _print_page(data: str | dict[str, str], **_: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)
