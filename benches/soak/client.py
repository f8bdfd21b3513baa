"""A node's client protocol, which costs far less than a process for each command."""

import json
import secrets
import socket
import time
from typing import Any

from rig import Node

from .ledger import Json

VERSION = 2
# Far longer than any fault, so only a request that is stuck for good gets here.
PATIENCE = 180


class Refused(Exception):
    def __init__(self, refusal: Json) -> None:
        super().__init__(refusal["message"])
        self.kind = refusal["kind"]


def once(node: Node, **request: Any) -> list[Json]:
    """All the replies to one request."""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as incoming:

        def send(frame: Json) -> None:
            data = json.dumps(frame).encode()
            connection.sendall(len(data).to_bytes(4, "big") + data)

        def receive() -> Json:
            size = int.from_bytes(incoming.read(4), "big")
            if not size or len(data := incoming.read(size)) < size:
                raise ConnectionResetError
            frame: Json = json.loads(data)
            return frame

        connection.settimeout(PATIENCE)
        connection.connect(str(node.home / "node.sock"))
        send({"version": VERSION, "environment": node.environment})
        receive()
        send(request)
        replies = [receive()]
        while replies[-1]["type"] in ("remark", "output", "entry", "delta", "tree"):
            replies.append(receive())
    if replies[-1]["type"] == "refused":
        raise Refused(replies[-1]["refusal"])
    return replies


def ask(node: Node, **request: Any) -> list[Json]:
    """Repeats the request, as the protocol says to, while its node or the agent's is away."""
    deadline = time.monotonic() + PATIENCE
    # Mail waits for an agent that cannot be reached, so to refuse it for that is a fault.
    passing = ("restarting",) if request["type"] == "send" else ("restarting", "unreachable")
    while True:
        try:
            return once(node, **request)
        except (OSError, Refused) as error:
            if isinstance(error, Refused) and error.kind not in passing:
                raise
            if time.monotonic() > deadline:
                raise TimeoutError(f"node {node.name} never answered {request}: {error!r}") from error
        time.sleep(0.25)


def command(node: Node, **request: Any) -> Json:
    """The last reply to a request that acts once, however often it is repeated."""
    return ask(node, command=secrets.token_hex(8), **request)[-1]


def agents(node: Node) -> list[Json]:
    return [agent for reply in ask(node, type="list", all=True) for agent in reply.get("agents", ())]


def transcript(node: Node, agent: str) -> list[Json]:
    replies = ask(node, type="log", agent=agent, after=0, follow=False)
    return [reply["entry"] for reply in replies if reply["type"] == "entry"]
