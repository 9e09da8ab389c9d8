"""What controllers report to each other about tasks that have a `placement`.

The ledger reports such a task as a gang, and the scaler allocates a node for each of its workers. For a hold,
the actuator locks those nodes and the reserver grants them once they are empty. The allocation then gets its
seats, and the ledger begins the attempt when all their workers are ready. Both are keyed by `tenant/task`.

The ledger knows nothing of a tenant's own pods, so the scaler derives their gangs from the pods.
"""

from dataclasses import dataclass, field

from sublet.api.envelope import Cause
from sublet.api.events import Placement
from sublet.controllers.framework.replication import Delta

BROKEN_UP = "GangIncomplete"
"""Why a tenant's own pod is removed before it has started: its gang has lost a pod as it was admitted."""


@dataclass(frozen=True, slots=True)
class GangMember:
    """One pod in a gang of a tenant's own pods."""

    key: str
    uid: str
    pod_set: str
    gang: str


@dataclass(frozen=True, slots=True)
class Gang:
    """An open task that needs workers of its own. It is not reported while it backs off."""

    pool: str
    placement: Placement
    token: str | None
    priority: int
    since: float
    """When the task was submitted."""
    number: int
    """Orders the gangs that one tenant submitted at the same instant."""
    cause: Cause
    round: int = 0
    """A counter that goes up whenever the ledger is done with an allocation."""
    running: bool = False
    any_pool: bool = False
    """For a bare hold: whether the nodes of all the tenant's pools will do."""
    members: tuple[GangMember, ...] = ()
    """For a tenant's own pods, those that are to start together, sorted by pod set."""


@dataclass(frozen=True, slots=True)
class GangAllocation:
    id: str
    nodes: tuple[str, ...]
    """The node of each worker, by index."""
    gang: Gang
    """The gang as it was when the allocation was chosen."""
    at: float
    cleared: bool = False
    """For a hold: whether the scaler has freed all the quota that the hold needs, so it may be granted."""
    seated: bool = False
    """Whether the workers have seats. A hold's workers get theirs once the hold is granted."""
    deadline: float | None = None
    """For a borrowed hold, when a claimant takes the nodes back. The ledger ends a bare hold then."""
    beyond_share: bool = False
    """Whether the gang exceeds its tenant's share, and was admitted only because it had waited long."""

    def is_for(self, gang: Gang | None) -> bool:
        identity = self.gang.since, self.gang.number, self.gang.round
        return gang is not None and (gang.since, gang.number, gang.round) == identity

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(self.nodes))

    @property
    def seats(self) -> list[str]:
        """The seats' names, by index. A pod carries its seat's name, which shows the pod's allocation."""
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
    """For each `select` of a gang, the matching nodes, each with the time at which its metrics expire."""
    grants: Delta[str] = field(default_factory=dict)
    """By task, the id of its allocation, once all the nodes are locked and empty."""
