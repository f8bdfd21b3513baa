"""Calls from Python to the node, from any task or thread. The API modules are written on top of this."""

import itertools
import os
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from .channel import Channel
from .frames import Frame
from .records import Record, wrap

if TYPE_CHECKING:
    import asyncio

CALLS_IN_FLIGHT = 10_000
# The kinds of call: those that the node answers, and those that the keeper does.
HOST_CALL, JOB_CALL = "call", "job_call"


class Host:
    """The kernel's connection to its node."""

    channel: Channel
    session_dir: Path

    def __init__(self) -> None:
        self._pid = 0
        self._ids = itertools.count(1)
        self._calls: dict[int, Call] = {}
        # Spawns that nobody has awaited yet, so a refusal would go unnoticed.
        self.unawaited_spawns: dict[Call, None] = {}

    def connect(self, channel: Channel, session_dir: Path) -> None:
        self.channel, self.session_dir, self._pid = channel, session_dir, os.getpid()

    def require_own_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("only the kernel's own process can call the node; use a thread or a task")

    def begin(self, method: str, arguments: dict[str, Any], kind: str = HOST_CALL) -> "Call":
        """Queues the call. It leaves with the next flush."""
        self.require_own_process()
        if len(self._calls) >= CALLS_IN_FLIGHT:
            raise RuntimeError(
                f"{CALLS_IN_FLIGHT} calls are already waiting for the node; send fewer at once"
            )
        call = Call(next(self._ids))
        self._calls[call.id] = call
        try:
            self.channel.queue({"type": kind, "id": call.id, "call": {"method": method, **arguments}})
        except BaseException:
            del self._calls[call.id]
            raise
        return call

    def abandon(self, call: "Call", even_if_answered: bool = False) -> None:
        if self._calls.pop(call.id, None) or even_if_answered:
            self.channel.send({"type": "cancel", "id": call.id})

    def deliver(self, replies: list[Frame]) -> None:
        """Wakes each event loop once for all of its replies."""
        woken = defaultdict(list)
        for reply in replies:
            if call := self._calls.pop(reply["id"], None):
                for waiter in call.settle(reply):
                    woken[waiter.get_loop()].append(waiter)
        for loop, waiters in woken.items():
            # A loop that `asyncio.run` has closed has no one left to wake.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(_wake, waiters)


class Call:
    def __init__(self, id: int) -> None:
        self.id = id
        self.reply: Frame | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._pending = threading.Lock()
        self._pending.acquire()

    def settle(self, reply: Frame) -> "list[asyncio.Future[None]]":
        self.reply = reply
        self._pending.release()
        return self._waiters[:]

    def block(self, timeout: float = -1) -> bool:
        """Whether the reply has come."""
        HOST.require_own_process()
        HOST.channel.flush()
        if self.reply is None and self._pending.acquire(timeout=timeout):
            self._pending.release()
        return self.reply is not None

    async def wait(self) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        # The calls that tasks make in one round of the loop leave in one write.
        loop.call_soon(HOST.channel.flush)
        waiter = loop.create_future()
        # Register before checking the reply, or a reply that arrives in between would wake no one.
        self._waiters.append(waiter)
        if self.reply is None:
            await waiter

    def blocking_value(self) -> Any:
        try:
            self.block()
        finally:
            HOST.abandon(self)
        return self.value()

    def value(self) -> Any:
        assert self.reply is not None
        if self.reply["type"] == "refuse":
            raise RuntimeError(self.reply["message"])
        return self.reply["value"]


HOST = Host()


async def call(method: str, /, **arguments: Any) -> Any:
    """Makes a `HostCall` and returns its answer. A refusal raises `RuntimeError`."""
    made = HOST.begin(method, arguments)
    try:
        await made.wait()
    finally:
        HOST.abandon(made)
    return made.value()


async def record(method: str, /, **arguments: Any) -> Record:
    """As `call`, for an answer that is a dict."""
    return cast(Record, wrap(await call(method, **arguments)))


async def records(method: str, /, **arguments: Any) -> list[Record]:
    """As `call`, for an answer that is a list of dicts."""
    return [wrap(item) for item in await call(method, **arguments)]


def call_blocking(method: str, /, **arguments: Any) -> Any:
    return HOST.begin(method, arguments).blocking_value()


def _wake(waiters: "list[asyncio.Future[None]]") -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
