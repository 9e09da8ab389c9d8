"""What controllers report to each other about tasks that have a `placement`.

The ledger reports such a task as a gang, and the scaler allocates a node for each of its workers. For a hold,
the actuator locks those nodes and the reserver grants them once they are empty. The allocation then gets its
seats, and the ledger begins the attempt when all their workers are ready. Both are keyed by `tenant/task`.
"""

from dataclasses import dataclass, field

from sublet.api.envelope import Cause
from sublet.api.events import Placement


@dataclass(frozen=True, slots=True)
class Gang:
    """An open task that needs workers of its own. It has no row while it backs off."""

    pool: str
    placement: Placement
    token: str | None
    priority: int
    since: float
    """When it was submitted."""
    number: int
    """Orders those of one tenant and instant."""
    cause: Cause
    round: int = 0
    """Goes up whenever the ledger is done with an allocation."""
    running: bool = False
    any_pool: bool = False
    """For a bare hold: whether the nodes of all the tenant's pools will do."""


@dataclass(frozen=True, slots=True)
class GangAllocation:
    id: str
    nodes: tuple[str, ...]
    """Each worker's, by index."""
    gang: Gang
    """As it was when the allocation was chosen."""
    at: float
    cleared: bool = False
    """For a hold: whether the scaler has all the room that it counts for, so that it may be granted."""
    seated: bool = False
    """Whether its workers have been given seats. For a hold, that is once it is granted."""
    deadline: float | None = None
    """For a borrowed hold, when a claimant takes it back. The ledger ends a bare one then."""
    beyond_share: bool = False
    """Whether it has its turn only for having waited long."""

    def is_for(self, gang: Gang | None) -> bool:
        own = self.gang
        return gang is not None and (gang.since, gang.number, gang.round) == (
            own.since,
            own.number,
            own.round,
        )

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(self.nodes))

    @property
    def seats(self) -> list[str]:
        """By index. A pod carries its seat's name, so whoever sees it knows at once what it is for."""
        count = 0 if self.gang.placement.bare else len(self.nodes)
        return [f"seat-{self.id}-w{index}" for index in range(count)]


def allocation_of(seat: str | None) -> str | None:
    """The id of the allocation that has this seat, if one has."""
    return seat.removeprefix("seat-").rpartition("-w")[0] or None if seat else None


@dataclass(frozen=True, slots=True)
class GangDelay:
    """Why a gang has no allocation."""

    reason: str
    message: str


@dataclass(slots=True)
class ReserverReport:
    full: bool = False
    matches: dict[str, dict[str, float | None] | None] = field(default_factory=dict)
    """By each `select` that a gang has, the nodes that match it, each until when its readings are fresh."""
    grants: dict[str, str | None] = field(default_factory=dict)
    """By task, the id of its allocation, once that is locked and empty."""
