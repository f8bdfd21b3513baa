"""The cast, and all that is done to it. It follows from the seed alone."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from .ledger import Json

NODES = ("a", "b", "c")
MODES = ("auto", "steer", "follow_up")
FAMILY = 10
LEASE = 5
VISITOR = "visitor"

# Each deck is dealt to its end and shuffled again, so that even a short run has every kind.
WORK = {
    "user_mail": 6,
    "user_broadcast": 1,
    "agent_mail": 10,
    "agent_broadcast": 1,
    "shell": 2,
    "job": 2,
    "exec": 1,
    "spawn": 1,
    "move": 2,
    "schedule": 1,
    "repeating_schedule": 1,
    "user_heartbeat": 1,
    "agent_heartbeat": 1,
    "compact": 1,
}
SMALL_FAULTS = {"crash_worker": 4, "kill_kernel": 3, "freeze_kernel": 2, "kill_template": 1}
NODE_FAULTS = {
    "kill_keeper": 2,
    "kill_node": 2,
    "restart_node": 1,
    "freeze_node": 2,
    "terminate_node": 1,
    "restore_node": 1,
}
MODEL_FAULTS = {"429": 1, "500": 1, "503": 1, "cut": 1, "hang": 1}


@dataclass(frozen=True)
class Member:
    name: str
    node: str
    parent: str | None
    replicated: bool


@dataclass(frozen=True)
class Action:
    at: float
    kind: str
    token: str
    agent: str
    # The node that the user talks to, and the one that the action is about.
    via: str
    node: str
    mode: str
    seconds: float
    orders: list[Json] = field(default_factory=list)


class Plan:
    def __init__(self, seed: int, agents: int, seconds: float, rate: float, fault_rate: float = 0.5) -> None:
        self._random, self._numbers, self._seconds = random.Random(seed), itertools.count(), seconds
        # It is frozen like the others but never ended, so that its memory has a trend.
        self.elder = self._random.choice(NODES)
        self.cast = list(self._families(agents))
        self._turns = self._deal(dict.fromkeys((member.name for member in self.cast), 1))
        streams = [
            self._work(rate),
            self._small_faults(fault_rate),
            self._node_faults(),
            self._model_faults(),
        ]
        self.actions = sorted(itertools.chain(*streams), key=lambda action: action.at)

    def births(self, parent: str) -> list[Json]:
        """The orders by which an agent spawns its descendants."""
        children = (member for member in self.cast if member.parent == parent)
        return [
            {"do": "spawn", "name": child.name, "node": child.node, "then": self.births(child.name)}
            for child in children
        ]

    def _families(self, agents: int) -> Iterator[Member]:
        size, nodes = min(FAMILY, agents // 2), self._deal(dict.fromkeys(NODES, 1))
        for number in range(agents):
            family, place = divmod(number, size)
            root = f"f{family}"
            # The last third of a family are grandchildren.
            parent = f"{root}-{1 + place % 2}" if place > max(2, 2 * size // 3) else root
            name = f"{root}-{place}" if place else root
            yield Member(name, next(nodes), parent if place else None, family % 3 == 0)

    def _deal(self, deck: dict[str, int]) -> Iterator[str]:
        """The first round has one of each."""
        cards = list(deck)
        while True:
            yield from self._random.sample(cards, len(cards))
            cards = [kind for kind, count in deck.items() for _ in range(count)]

    def _times(self, gap: float, fewest: int) -> Iterator[float]:
        count = max(fewest, round(self._seconds / gap))
        return ((number + self._random.random()) * self._seconds / count for number in range(count))

    def _action(self, at: float, kind: str, seconds: float, agent: str = "", node: str = "") -> Action:
        pick = self._random.choice
        agent, node = agent or pick(self.cast).name, node or pick(NODES)
        return Action(at, kind, f"u{next(self._numbers)}", agent, pick(NODES), node, pick(MODES), seconds)

    def _work(self, rate: float) -> Iterator[Action]:
        for at, kind in zip(self._times(1 / rate, len(WORK)), self._deal(WORK), strict=False):
            # Only these may spawn, and have descendants to broadcast to.
            parents = [member.parent for member in self.cast if member.parent]
            agent = self._random.choice(parents) if kind in ("spawn", "user_broadcast") else ""
            action = self._action(at, kind, self._random.uniform(1, 8), agent)
            action.orders.extend(self._orders(action))
            yield action

    def _orders(self, action: Action) -> list[Json]:
        match action.kind:
            case "agent_mail":
                return self._mail(action.agent, hops=2)
            case "agent_broadcast":
                return [{"do": "mail", "role": "all", "mode": action.mode, "then": []}]
            case "spawn":
                name = f"{VISITOR}-{action.token}"
                return [{"do": "spawn", "name": name, "node": action.node, "then": [{"do": "shell"}]}]
            case "agent_heartbeat":
                return [{"do": "beat", "mode": action.mode.replace("auto", "steer")}]
            case "shell" | "exec" | "schedule":
                return [{"do": "shell"}]
            case "job":
                return [{"do": "job", "seconds": action.seconds, "awaits": action.mode == "steer"}]
            case "compact" if action.mode == "auto":
                return [{"do": "compact"}]
        return []

    def _mail(self, sender: str, hops: int) -> list[Json]:
        """A burst to one relative, who may be ordered to write on in turn."""
        parent = next(member.parent for member in self.cast if member.name == sender)
        roster: list[tuple[str, str | None]] = [("parent", None)] if parent else []
        roster += [("child", member.name) for member in self.cast if member.parent == sender]
        siblings = [member.name for member in self.cast if member.parent == parent and member.name != sender]
        roster += [("sibling", name) for name in siblings[:3]]
        role, to = self._random.choice(roster)
        burst: list[Json] = [
            {"do": "mail", "role": role, "to": to, "mode": self._random.choice(MODES), "then": []}
            for _ in range(self._random.randint(1, 6))
        ]
        if hops and self._random.random() < 0.3:
            burst[0]["then"] = self._mail(to or parent or sender, hops - 1)
        return burst

    def _small_faults(self, rate: float) -> Iterator[Action]:
        # Victims take turns, so that none passes its restart budget and fails, as it then should.
        for at, kind in zip(self._times(1 / rate, len(SMALL_FAULTS)), self._deal(SMALL_FAULTS), strict=False):
            yield self._action(at, kind, self._random.uniform(0.5, 6), next(self._turns))

    def _node_faults(self) -> Iterator[Action]:
        """Half outlast the lease. Some overlap, which leaves no quorum."""
        lengths = self._deal({"short": 1, "long": 1})
        for at, kind in zip(self._times(20, len(NODE_FAULTS)), self._deal(NODE_FAULTS), strict=False):
            is_long = next(lengths) == "long"
            seconds = (
                self._random.uniform(LEASE + 2, LEASE + 7) if is_long else self._random.uniform(0, LEASE)
            )
            victims = [node for node in NODES if kind == "freeze_node" or node != self.elder]
            yield self._action(at, kind, seconds, node=self._random.choice(victims))

    def _model_faults(self) -> Iterator[Action]:
        for at, kind in zip(self._times(12, len(MODEL_FAULTS)), self._deal(MODEL_FAULTS), strict=False):
            yield self._action(at, f"model_{kind}", self._random.uniform(0.5, 3))
