"""Draws the faults and which of them overlap. The seed decides that, but not the state that each one hits."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import Literal, NamedTuple

from loadtest.stack.rigs.installation import SERVICES

Action = Literal["SIGKILL", "short SIGSTOP", "long SIGSTOP", "more partitions"]

BROKER, API_SERVER, TOPIC = "broker", "API server", "topic"
GROWING = ("task-submitted", "eviction", "task-started", "task-finished", "worker-changed", "notice")
"""The topics that gain partitions."""

_SIGNALS: tuple[Action, ...] = ("SIGKILL", "short SIGSTOP", "long SIGSTOP")
_COMBINATIONS: Sequence[tuple[str, Action]] = [
    *((target, action) for target in (*SERVICES, *[BROKER] * 3, *[API_SERVER] * 2) for action in _SIGNALS),
    *((TOPIC, "more partitions") for _ in range(4)),
]
_LASTS_S: dict[Action, tuple[float, float]] = {
    "SIGKILL": (0, 3),
    "short SIGSTOP": (0.5, 3),
    # Longer than a group's session timeout, and either shorter or longer than Sublet's call timeout.
    "long SIGSTOP": (7, 12),
    "more partitions": (0, 0),
}
_SPREAD_S = 3


class Fault(NamedTuple):
    target: str
    action: Action
    after_s: float
    """When the fault begins, from the start of its round."""
    lasts_s: float
    pick: int
    """Chooses among the brokers, the topics or a service's leaders."""

    def __str__(self) -> str:
        return f"{self.target}: {self.action}"

    @property
    def outlasts_recovery(self) -> bool:
        """Whether the target stays frozen until a peer has taken over. The API server has no peer."""
        return self.action == "long SIGSTOP" and self.target != API_SERVER

    @property
    def kind(self) -> str:
        return f"{'service' if self.target in SERVICES else self.target}: {self.action}"


def rounds(faults: int, seed: int, together: int = 4) -> Iterator[list[Fault]]:
    """Yield rounds of overlapping faults, each with its own target, so that a quorum and a standby remain."""
    random = Random(seed)
    waiting = list(islice(_shuffled(random), faults))
    while waiting:
        size, chosen = max(random.randint(1, together), random.randint(1, together)), dict[str, Fault]()
        for fault in waiting:
            if len(chosen) < size:
                # A ledger's process runs an intake too.
                chosen.setdefault("ledger" if fault.target == "intake" else fault.target, fault)
        waiting = [fault for fault in waiting if fault not in chosen.values()]
        yield list(chosen.values())


def _shuffled(random: Random) -> Iterator[Fault]:
    """Yield every combination of target and action in random order, before any comes again."""
    while True:
        for target, action in random.sample(_COMBINATIONS, len(_COMBINATIONS)):
            after_s, lasts_s = random.uniform(0, _SPREAD_S), random.uniform(*_LASTS_S[action])
            yield Fault(target, action, after_s, lasts_s, random.getrandbits(16))
