"""Loads a snapshot so that a value that fails costs only the variables that contain it."""

import pickle
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from . import store, watchdog

# Each crash costs another pass over the whole file.
_MOST_CRASHES = 12
_ATOMS = (str, bytes, int, float, bool, type(None))

Loaded = tuple[dict[str, Any], dict[str, str]]


def load(stored: store.Stored, careful: bool) -> Loaded:
    """Returns the values, and why each other name was lost.

    Unless `careful`, a value that crashes or hangs takes this process with it.
    """
    if not careful and stored.details["python"] == store.PYTHON:
        try:
            with watchdog.die_on_stall(), stored.open_pickle() as file:
                return _Unpickler(file).load(), {}
        except BaseException:
            return _salvage(stored, {}, lambda _: None)
    fatal: dict[int, str] = {}
    while careful and isinstance(
        crash := watchdog.in_throwaway_process(partial(_trial_load, stored, fatal)), watchdog.Crash
    ):
        if crash.place is None or crash.place in fatal or len(fatal) == _MOST_CRASHES:
            raise store.Unreadable(f"loading it failed again and again ({crash.cause})")
        fatal[crash.place] = f"loading it failed: {crash.cause}"
    return _salvage(stored, fatal, lambda _: None)


def _trial_load(stored: store.Stored, fatal: dict[int, str], mark: Callable[[int], None]) -> None:
    _trial_loads.append(_salvage(stored, fatal, mark))


# Keeps the values of a trial load alive until its process ends, so that no finalizer runs.
_trial_loads: list[Loaded] = []


def _salvage(stored: store.Stored, fatal: dict[int, str], mark: Callable[[int], None]) -> Loaded:
    with watchdog.die_on_stall(), stored.open_pickle() as file:
        unpickler = _Salvager(file, stored.details["python"], fatal, mark)
        try:
            values = unpickler.load()
        except Exception as error:
            raise store.Unreadable(watchdog.describe(error)) from error
    lost = {
        name: unpickler.failed[id(value)] for name, value in values.items() if id(value) in unpickler.failed
    }
    return {name: value for name, value in values.items() if name not in lost}, lost


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, owned: object) -> object:
        """The persistent id of a module's object has already been loaded as that object."""
        return owned


class _Salvager(pickle._Unpickler):
    """Continues after a failed opcode, and marks every value built from its result as failed.

    It is Python's own slow unpickler, so it is only used once the quick one has failed.
    """

    stack: list[Any]
    metastack: list[list[Any]]
    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012

    def __init__(
        self, file: IO[bytes], python: str, fatal: dict[int, str], mark: Callable[[int], None]
    ) -> None:
        super().__init__(file)
        self.failed: dict[int, str] = {}
        self._python = python
        self._fatal = fatal
        self._mark = mark
        self._steps = 0
        self._crashes_by_type: dict[int, list[str]] = defaultdict(list)
        # The keys stay unique because `_kept_alive` keeps every object alive.
        self._holders: dict[int, list[object]] = defaultdict(list)
        self._kept_alive: list[object] = []

    def persistent_load(self, owned: object) -> object:
        return owned

    def find_class(self, module: str, name: str) -> Any:
        # Bytecode from another version can crash the interpreter, and these two rebuild what holds some.
        is_code = name in ("_builtin_type", "CodeType", "_make_skeleton_class", "_make_skeleton_enum")
        if is_code and module.startswith(("cloudpickle", "types")) and self._python != store.PYTHON:
            raise _OtherPython(f"it holds code from Python {self._python}")
        return super().find_class(module, name)

    def step(self, run: Callable[[Any], None], taken: int | None, in_place: bool) -> None:
        """Runs an operation that takes `taken` values from the stack, or all since the last mark.

        It pushes what it makes of them, or is `in_place` and puts them into the value below.
        """
        self._steps += 1
        below = self.metastack[-1] if taken is None else self.stack
        floor = len(below) - (taken or 0)
        inputs = self.stack[:] if taken is None else self.stack[floor:]
        target = below[floor - 1] if in_place else None
        if _sets_state(run, inputs):
            target = inputs[1][0]
        # A dict, list or tuple may hold failed values, so that the other variables in it still load.
        is_plain = type(target) in (dict, list) or run.__name__.startswith("load_tuple")
        reason = None if is_plain else self._reason_to_skip(inputs, target)
        if reason is None:
            try:
                self._mark(self._steps)
                run(self)
            except BaseException as error:
                reason = str(error) if isinstance(error, _OtherPython) else watchdog.describe(error)
        if reason is not None:
            if taken is None and self.stack is not below:
                self.pop_mark()  # type: ignore[attr-defined]
            below[floor:] = [] if in_place else [_Lost()]
        holder = self.stack[-1] if target is None else target
        self._kept_alive += (holder, self.stack[-1])
        if reason is not None:
            self._mark_failed(holder, reason)
        for value in inputs:
            if type(value) not in _ATOMS:
                self._kept_alive.append(value)
                self._holders[id(value)].append(holder)
                if id(value) in self.failed:
                    self._mark_failed(holder, self.failed[id(value)])

    def _reason_to_skip(self, inputs: list[Any], target: object) -> str | None:
        # Once two objects of a class have been fatal, no third is tried.
        maker = self._crashes_by_type[id(inputs[0] if target is None and inputs else type(target))]
        if self._steps in self._fatal:
            maker.append(self._fatal[self._steps])
            return maker[-1]
        if len(maker) > 1:
            return maker[-1]
        return next((self.failed[id(value)] for value in (*inputs, target) if id(value) in self.failed), None)

    def _mark_failed(self, value: object, reason: str) -> None:
        values = [value]
        for value in values:
            if id(value) not in self.failed and type(value) not in _ATOMS:
                self.failed[id(value)] = reason
                values += self._holders.pop(id(value), ())


class _Lost:
    """Stands where a value would have been."""


class _OtherPython(Exception):
    pass


def _sets_state(run: Callable[[Any], None], inputs: list[Any]) -> bool:
    """Functions and classes are filled in by a call to `..._setstate(it, state)`, whose result is dropped."""
    return run.__name__ == "load_reduce" and str(getattr(inputs[0], "__name__", "")).endswith("_setstate")


for _opcode, _taken, _in_place in (
    (pickle.STACK_GLOBAL, 2, False),
    (pickle.REDUCE, 2, False),
    (pickle.NEWOBJ, 2, False),
    (pickle.NEWOBJ_EX, 3, False),
    (pickle.TUPLE1, 1, False),
    (pickle.TUPLE2, 2, False),
    (pickle.TUPLE3, 3, False),
    (pickle.TUPLE, None, False),
    (pickle.FROZENSET, None, False),
    (pickle.BUILD, 1, True),
    (pickle.APPEND, 1, True),
    (pickle.SETITEM, 2, True),
    (pickle.APPENDS, None, True),
    (pickle.SETITEMS, None, True),
    (pickle.ADDITEMS, None, True),
):
    _Salvager.dispatch[_opcode[0]] = partial(
        _Salvager.step, run=pickle._Unpickler.dispatch[_opcode[0]], taken=_taken, in_place=_in_place
    )
