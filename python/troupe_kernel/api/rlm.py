"""Child agents and plain model calls.

    child = await rlm("Review src/db for races", name="db")   # returns at once, not with the answer
    answer = await child.result()                             # or end your turn: it comes as a message
    answers = await rlm.collect([await rlm(task, context=part) for part in parts])
    text = await rlm.query("Summarize: " + chunk)             # one model call, no tools

Options of `rlm(...)`, which `help(rlm.spawn)` explains:
    name, model, thinking, node, workspace, cwd, context, budget, max_cost, timeout, spec

A child has `name`, `rlm_child_id`, `node`, `model` and `session_dir`, and:
    await child.result(timeout=None)    its last answer, once it has settled
    await child.diff()                  the changes in its worktree, as a patch
    await child.merge()                 takes them into your files; a conflict raises and changes nothing
    await child.sync()                  brings your newer files to its worktree

Also, each with its own `help`:
    await rlm.collect(children=None, timeout=None)    many answers, in order
    await rlm.list_subagents()                        your children and their status
    await rlm.delete_subagent(child)                  stops and removes one
    await rlm.find_models("words")                    what `model=` takes
    await rlm.nodes()                                 what `node=` takes
    await rlm.progress_note("3 of 7 done")            shows your parent and the user, and wakes no one
    rlm.harness                                       keeps what you have learned
"""

import os
import sys
from collections.abc import Coroutine, Generator, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from troupe_kernel import checks, harness, host
from troupe_kernel import context as contexts
from troupe_kernel.modules import make_callable
from troupe_kernel.project.folder import FOLDER
from troupe_kernel.records import Record

__all__ = [
    "Child",
    "collect",
    "delete_subagent",
    "find_models",
    "harness",
    "list_subagents",
    "nodes",
    "progress_note",
    "query",
    "run",
    "spawn",
]

_NO_CONTEXT: Any = ...


@dataclass(frozen=True)
class Child:
    """A handle to a child agent. It survives a restore of your variables."""

    rlm_child_id: str
    name: str
    session_dir: str
    model: str
    node: str

    async def result(self, timeout: float | None = None) -> str:
        """The child's last answer, once it has settled. You then get no message with that answer.

        Raises RuntimeError if it failed, was stopped or hit a limit. Raises TimeoutError after `timeout`
        seconds; the child works on, and you can wait again.
        """
        return (await collect([self], timeout=timeout))[0]

    async def diff(self) -> str:
        """What the child has changed in its worktree and you have not merged, as a patch of up to 4 MiB.

        Its paths start at the top of the repository. A binary file is named, not shown.
        """
        patch: str = await host.call("diff", child=self.rlm_child_id)
        return patch

    async def merge(
        self, paths: Iterable[str | os.PathLike[str]] | None = None, conflicts: str = "refuse"
    ) -> list[str]:
        """Merges the child's changes into your files, and returns the paths that changed.

        It takes the worktree as it is now, committed or not, and stages and commits nothing. A conflict
        raises RuntimeError, names the paths and changes nothing. A later merge takes only what is new.

        `paths` takes only these files or folders. `conflicts="markers"` takes everything, and leaves both
        sides of each conflict in your file for you to edit.
        """
        chosen = [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
        if paths is not None and not chosen:
            return []
        options = {"paths": [os.fspath(path) for path in chosen], "conflicts": _on_conflict(conflicts)}
        return _changed(await host.call("merge", child=self.rlm_child_id, options=options), "your folder")

    async def sync(self, conflicts: str = "markers") -> list[str]:
        """Merges your newer files into the child's worktree, and returns the paths that changed there.

        A conflict is marked in the child's file; mail the child to have it resolved. With
        `conflicts="refuse"` it raises RuntimeError and changes nothing.
        """
        merged = await host.call("sync", child=self.rlm_child_id, conflicts=_on_conflict(conflicts))
        return _changed(merged, f"the folder of {self.name}")

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


def _on_conflict(choice: str) -> str:
    if choice not in ("refuse", "markers"):
        raise ValueError(f'conflicts must be "refuse" or "markers", not {choice!r}')
    return choice


def _changed(merged: dict[str, list[str]], place: str) -> list[str]:
    if merged["conflicts"]:
        print(f"Conflicts to resolve in {place}: {', '.join(merged['conflicts'])}")
    return merged["paths"]


class Listed(Record):
    """A child as it is listed. It has the methods of its handle too."""

    def __getattr__(self, name: str) -> Any:
        if name in ("result", "diff", "merge", "sync"):
            return getattr(Child(**{field: self[field] for field in Child.__dataclass_fields__}), name)
        return super().__getattr__(name)


class _Admission(Coroutine[Any, Any, Child]):
    """A spawn that is already on its way. Await it for the `Child`, or just use it as one."""

    def __init__(self, call: host.Call) -> None:
        self._call = call
        self._waiting: Coroutine[Any, Any, Child] | None = None
        host.HOST.unawaited_spawns[call] = None
        host.HOST.channel.flush()

    def __await__(self) -> Generator[Any, None, Child]:
        return self._wait().__await__()

    def send(self, value: Any) -> Any:
        return self._as_task().send(value)

    def throw(self, *error: Any) -> Any:
        return self._as_task().throw(*error)

    def close(self) -> None:
        self._as_task().close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name in Child.__dataclass_fields__ or hasattr(Child, name)):
            raise AttributeError(f"a child has no {name!r}")
        return getattr(self._block(), name)

    def __getitem__(self, key: str) -> Any:
        return self._block()[key]

    def __repr__(self) -> str:
        return repr(self._block())

    def __reduce__(self) -> tuple[Any, ...]:
        return Child, tuple(vars(self._block()).values())

    def _as_task(self) -> Coroutine[Any, Any, Child]:
        self._waiting = self._waiting or self._wait()
        return self._waiting

    async def _wait(self) -> Child:
        host.HOST.unawaited_spawns.pop(self._call, None)
        await self._call.wait()
        return self._block()

    def _block(self) -> Child:
        if self._call.reply is None:
            self._call.block()
        host.HOST.unawaited_spawns.pop(self._call, None)
        handle = self._call.value()
        return Child(**{field: handle[field] for field in Child.__dataclass_fields__})


def spawn(
    prompt: str,
    *,
    name: str | None = None,
    model: str | None = None,
    thinking: str | None = None,
    node: str | Mapping[str, object] | None = None,
    workspace: str | None = None,
    cwd: "str | os.PathLike[str] | None" = None,
    context: object = _NO_CONTEXT,
    budget: int | None = None,
    max_cost: float | None = None,
    timeout: float | None = None,
    spec: harness.Name | None = None,
) -> Coroutine[Any, Any, Child]:
    """Starts a child agent on `prompt`. Awaited, it gives the `Child` as soon as that is admitted.

    The child has its own kernel and sees nothing of your conversation, so say all that it needs. It starts
    even if you do not await. Its answer reaches you as a message, unless you take it with `result` or
    `collect`. Children past the concurrency limit wait in a queue.

    name       unique among your children; made up if not given
    model      "provider/id"; by default the configured child model, or yours (see `rlm.find_models`)
    thinking   "off", "minimal", "low", "medium", "high", "xhigh" or "max"; by default yours
    node       a node's name, a dict of labels, or "any" for the least loaded (see `rlm.nodes`); by
               default yours
    workspace  "shared": your files, the default on your node
               "worktree": its own copy of your files, less ignored ones; take its changes with
               `child.diff()` and `child.merge()`. The default on another node, or with "any" or labels
               "empty": a new folder
    cwd        the folder that it starts in, or gets a copy of; by default the one that you are in now
    context    any picklable value up to 1 GiB; the child finds it in its variable `context`
    budget     the tokens, input and output, that it and its descendants may spend
    max_cost   the same in US dollars
    timeout    seconds of work after which the child fails
    spec       a subagent of `rlm.harness`, or its id or title: its content follows the task, and its model
               and thinking are the defaults

    Raises RuntimeError if it is refused, say at the depth limit.
    """
    arguments = {
        "prompt": checks.text("prompt", prompt),
        "name": checks.optional_text("name", name),
        "model": checks.optional_text("model", model),
        "thinking": None if thinking is None else checks.one_of("thinking", thinking, checks.THINKING),
        "node": _placement(node),
        "workspace": checks.optional_text("workspace", workspace),
        "cwd": _folder(cwd, workspace),
        "budget": None if budget is None else checks.count("budget", budget),
        "max_cost": checks.optional_dollars("max_cost", max_cost),
        "timeout": checks.optional_seconds("timeout", timeout),
        "spec": None if spec is None else harness.identify(spec),
    }
    if context is _NO_CONTEXT:
        return _Admission(host.HOST.begin("spawn", arguments))
    file = contexts.write(context, host.HOST.session_dir)
    try:
        call = host.HOST.begin("spawn", {**arguments, "context_file": file.name})
    except Exception:
        file.unlink()
        raise
    return _Admission(call)


run = spawn


async def collect(children: Iterable[object] | None = None, *, timeout: float | None = None) -> list[str]:
    """Waits until the children have settled, and returns their answers in the same order.

    `children` holds handles, listed children, names or ids; by default all of yours, oldest first. Raises
    RuntimeError if any of them has no answer, and TimeoutError after `timeout` seconds. In both cases no
    answer is taken, so each still reaches you as a message or through another call.
    """
    seconds = checks.optional_seconds("timeout", timeout)
    if children is None:
        children = await list_subagents()
    elif isinstance(children, str | Child | _Admission | Mapping):
        children = [children]
    ids = [_identify(child) for child in children]
    if not ids:
        return []
    import asyncio

    loop = asyncio.get_running_loop()
    began = loop.time()
    outcomes = None
    while outcomes is None:
        left = None if seconds is None else began + seconds - loop.time()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(host.call("await_children", children=ids), left)
        # Not under the timeout: answers that the node has handed over must reach the caller.
        outcomes = await host.call("take_outcomes", children=ids)
        if outcomes is None and seconds is not None and loop.time() >= began + seconds:
            raise TimeoutError(f"still at work after {seconds:g} s; wait again, or end your turn to be told")
    if failures := [_failure(**entry) for entry in outcomes if entry["outcome"]["kind"] != "answered"]:
        raise RuntimeError("; ".join(failures))
    return [entry["outcome"]["answer"] for entry in outcomes]


async def query(prompt: str, model: str | None = None) -> str:
    """One plain model call, with no tools and none of your conversation. Returns the reply's text.

    Use `asyncio.gather` to make many at once.
    """
    prompt, model = checks.text("prompt", prompt), checks.optional_text("model", model)
    text: str = await host.call("query", prompt=prompt, model=model)
    return text


async def find_models(query: str = "", limit: int = 20) -> list[Record]:
    """Up to `limit` models whose names hold every word of `query`, as dicts whose keys are also attributes.

    Keys: selector (what `model=` takes), provider, id, name, context_window, max_output_tokens and price.
    """
    most = checks.count("limit", limit)
    models = (await host.records("find_models", query=checks.text("query", query)))[:most]
    return [Record(model, name=model["id"]) for model in models]


async def progress_note(message: str) -> None:
    """Says how far you are, in up to 512 characters. It shows in listings, and wakes no one."""
    await host.call("progress_note", text=checks.text("message", message))


async def list_subagents() -> list[Record]:
    """Your children, oldest first, as dicts whose keys are also attributes.

    Keys: id, name, rlm_child_id, session_id, active_session_id, session_name, session_dir, node, model,
    status (queued, running, completed or error), progress_note and result_path (the file with its answer,
    or None). Each also has `result`, `diff` and `merge`.
    """
    return [Listed(child) for child in await host.call("list_children")]


async def delete_subagent(child: object) -> Record:
    """Stops a child and its descendants and removes them for good. Returns the child as it was last listed.

    `child` is a handle, a listed child, a name or an id. Its unmerged changes are kept as a patch.
    """
    last = await host.record("delete_child", child=_identify(child))
    for sentence in last.pop("remarks", ()):
        print(f"[{sentence}]")
    return last


async def nodes() -> list[Record]:
    """The nodes of the cluster, as dicts whose keys are also attributes.

    Keys: name, status (up, down or draining), labels, current (it is yours), agents, running, cores and
    free_memory (bytes).
    """
    return await host.records("nodes")


def _folder(cwd: "str | os.PathLike[str] | None", workspace: str | None) -> str | None:
    """None for the agent's own folder."""
    if workspace == "empty":
        if cwd is not None:
            raise ValueError('workspace="empty" is a new folder, so it takes no cwd')
        return None
    path = os.path.expanduser(os.curdir if cwd is None else os.fspath(cwd))
    if not os.path.isdir(path):
        raise ValueError(f"cwd must be a folder that exists, and {path!r} is not")
    portable = FOLDER.portable(path)
    return None if portable == os.curdir else portable


def _placement(node: object) -> str | dict[str, str] | None:
    if node is None or isinstance(node, str):
        return checks.optional_text("node", node)
    if not isinstance(node, Mapping):
        raise TypeError(f"node must be a name or a dict of labels, not {type(node).__name__}")
    # Labels are text, as they were typed after --label.
    return {
        checks.text("a label's name", key): str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in node.items()
    }


def _identify(child: object) -> str:
    if isinstance(child, str):
        return child
    if isinstance(child, Child | _Admission):
        return str(child.rlm_child_id)
    if isinstance(child, Mapping) and (id := child.get("rlm_child_id") or child.get("id")):
        return str(id)
    raise TypeError(f"a child is a handle, a listed child, a name or an id, not {type(child).__name__}")


def _failure(name: str, outcome: dict[str, str], **_: object) -> str:
    ending = {"failed": "failed", "limited": "hit a limit"}.get(outcome["kind"], f"was {outcome['kind']}")
    return f"child {name} {ending}" + (f": {outcome['reason']}" if "reason" in outcome else "")


# For `from rlm import rlm`.
rlm = sys.modules[__name__]
make_callable(rlm, spawn)
