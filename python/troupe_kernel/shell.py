"""The namespace, and the compilation of cells.

IPython takes as much time and memory as all the rest of a kernel, and plain Python and `%%bash` do not need
it. So it is loaded by the first cell that does.
"""

import ast
import builtins
import codeop
import keyword
import linecache
import re
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from . import commands
from .project import interpreter
from .project.reloading import RELOADER
from .records import Done
from .signals import CELL_FILE_PREFIX

if TYPE_CHECKING:
    from .magics import Magics

_SHOW = "__show_result__"
_RUN_SCRIPT = "__run_script__"
_COMMENTS_BEFORE_MAGIC = re.compile(r"\A(?:[ \t]*(?:#.*)?\n)+(?=%%)")
# IPython expands `$name` and `{name}` in the first line.
_PLAIN_SCRIPT = re.compile(r"%%(bash|sh)(?: ([^${?\n]*))?\n(.+)", re.DOTALL)
_FIRST_WORD = re.compile(r"\s*([A-Za-z_]\w*)(?:\s+[^\s=(].*)?\s*")


class Shell:
    def __init__(self, state_dir: Path, preloaded: Mapping[str, object]) -> None:
        self.state_dir = state_dir
        self._main = sys.modules["__main__"] = ModuleType("__main__")
        self.namespace: dict[str, Any] = vars(self._main)
        # The values that are not the model's own variables.
        self.hidden: dict[str, Any] = {}
        self._preloaded: dict[str, object] = {}
        self._magics: Magics | None = None
        self._loading = threading.RLock()
        # It remembers `from __future__` imports.
        self._compile = codeop.Compile()
        self._compile.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.namespace["__builtins__"] = builtins
        self.preload({"exit": sys.exit, "quit": sys.exit, "_dh": [], **preloaded})
        vars(builtins).update(
            {_SHOW: _show, _RUN_SCRIPT: self._run_script},
            __IPYTHON__=True,
            get_ipython=self.get_ipython,
            display=self._display,
        )

    def preload(self, names: Mapping[str, object]) -> None:
        for table in (self._preloaded, self.hidden, self.namespace):
            table.update(names)

    def restore_preloaded(self) -> None:
        """Brings back the names that a cell has deleted."""
        for name in self._preloaded.keys() - self.namespace.keys():
            self.namespace[name] = self._preloaded[name]

    def get_ipython(self) -> "Magics":
        with self._loading:
            if not self._magics:
                with interpreter.own_packages_first():
                    from .magics import Magics

                    self._magics = Magics.create(self.state_dir, self._main, self.hidden)
            return self._magics

    def compile_cell(self, number: int, source: str) -> CodeType:
        """Code that also prints the last expression. It is a coroutine's if the cell awaits."""
        name = f"{CELL_FILE_PREFIX}{number}>"
        source = _COMMENTS_BEFORE_MAGIC.sub("", source.removeprefix("\ufeff").replace("\r\n", "\n"))
        if script := _PLAIN_SCRIPT.fullmatch(source):
            return self._compile(f"{_RUN_SCRIPT}{script.groups('')!r}\n", name, "exec")
        source, tree = self._parse(source, name)
        linecache.cache[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)
        RELOADER.note_cell(tree)
        if self._magics and self._magics.ast_transformers:
            tree = self._magics.transform_ast(tree)
        if tree.body and isinstance(last := tree.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
            show = ast.copy_location(ast.Name(_SHOW, ast.Load()), last)
            last.value = ast.copy_location(ast.Call(show, [last.value], []), last)
        return self._compile(tree, name, "exec")  # type: ignore[arg-type]

    def announce(self, source: str) -> None:
        if self._magics:
            self._magics.announce(source)

    def _parse(self, source: str, name: str) -> tuple[str, ast.Module]:
        """Also returns the cell as plain Python."""
        # What the cell imports from IPython expects a shell to exist.
        if "IPython" in source:
            self.get_ipython()
        # IPython's transformations are slow, and would also rewrite the insides of long strings.
        if not self._is_bare_magic(source):
            with suppress(SyntaxError):
                return source, ast.parse(source, name)
        source = self.get_ipython().transform_cell(source)
        return source, ast.parse(source, name)

    def _is_bare_magic(self, source: str) -> bool:
        """Whether the cell is a magic with no `%`. `pwd` and `ls -l` would also parse as Python."""
        match = _FIRST_WORD.fullmatch(source)
        if (
            not match
            or match[1] in self.namespace
            or keyword.iskeyword(match[1])
            or hasattr(builtins, match[1])
        ):
            return False
        return self.get_ipython().find_line_magic(match[1]) is not None

    def _run_script(self, program: str, line: str, script: str) -> None:
        commands.run_script(program, line, script.removesuffix("\n") + "\n", self.namespace)

    def _display(self, *values: object, **options: object) -> object:
        self.get_ipython()
        from IPython.display import display

        return display(*values, **options)


def _show(value: object) -> None:
    if value is not None and type(value) is not Done:
        print(repr(value))
        builtins._ = value  # type: ignore[attr-defined]
