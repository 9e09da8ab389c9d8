"""How a worker leaves."""

from dataclasses import dataclass
from typing import Literal

from sublet.api.envelope import Cause
from sublet.controllers.framework.messages.balancer import Overload

HEED_S = 1
"""For an application to hear that a worker is leaving, and to report a task that it has just given it."""


@dataclass(frozen=True, slots=True)
class RoomClaim:
    """Why a busy worker must go."""

    pool: str
    """The claimant's. A move or a rollout has no claimant, and this is the worker's own."""
    since: float
    grace_s: float
    cause: Cause
    reason: Literal["Reclaim", "Hold", "Rollout", Overload] = "Reclaim"
    budget_wait_s: float | None = None
    """If no disruption budget can stop the eviction, how much of the grace was added for the budget."""

    @property
    def deadline(self) -> float:
        return self.since + self.grace_s

    @property
    def has_claimant(self) -> bool:
        return self.reason in ("Reclaim", "Hold")

    @property
    def is_move(self) -> bool:
        return not self.has_claimant and self.reason != "Rollout"


Stage = Literal[
    "marked", "draining", "noticed", "displaced", "spared", "removed", "evicted", "leaving", "stuck"
]
"""How far a worker is on its way out.

marked    It goes when it falls idle, unless another does first. It is neither stored nor reported.
draining  It is told to take no new task, and goes when it falls idle.
noticed   It goes when it falls idle, or at its deadline.
displaced Like `noticed`, but for a hold, a move or a rollout, and nobody counts on its room by any time.
spared    Its notice is withdrawn as soon as an idle worker has really gone in its place.
removed   It is idle, and goes unless it has taken a task at the last moment.
evicted   It goes, busy or not.
leaving   Its pod is terminating.
stuck     Its pod is slow to terminate. It counts against its tenant, and nobody counts on its room.
"""


@dataclass(frozen=True, slots=True)
class Departure:
    stage: Stage
    since: float
    due: float
    """When its room is free at the latest."""
    claim: RoomClaim | None = None
    """The reason for its notice, if it has had one."""
    reason: str = ""
    """Why it goes, if that is known yet."""
    kill_by: float | None = None
    """It has its own termination grace, as far as that ends by this time. With `None` it has `killAfter`."""
