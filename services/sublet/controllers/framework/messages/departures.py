"""The state machine of a worker that is on its way out.

The scaler alone moves a worker from stage to stage, and only along `TRANSITIONS`. It reports each worker's
`Departure` to the other controllers, which act on the predicates of its `Stage`. A preemption usually goes:

    RUNNING --RECLAIM--> NOTICED --EVICT--> EVICTED --TERMINATE--> LEAVING, until the pod is gone
                            |
                            +--REMOVE--> REMOVED, if the worker finishes its tasks before the deadline
"""

from dataclasses import dataclass
from enum import StrEnum, auto, nonmember
from functools import cached_property
from typing import Literal, cast

from sublet.api.envelope import Cause
from sublet.controllers.framework.messages.balancer import Overload

DRAIN_LATENCY_S = 1
"""How long an application has to learn that a worker is leaving, and to report a task just given to it."""


def _one_of(*stages: str) -> "nonmember[bool]":
    """A predicate of `Stage`. It is cached on each member, since a plan asks it of every worker."""
    return cast("nonmember[bool]", cached_property(lambda stage: stage in stages))


class Stage(StrEnum):
    """How far a worker is on its way out. The values are stored in Kafka."""

    RUNNING = "running"
    """The worker has no `Departure`."""
    MARKED = "marked"
    """The worker goes when it falls idle, unless another does first. This is neither stored nor reported."""
    DRAINING = "draining"
    """The worker is told to take no new task, and goes when it falls idle."""
    NOTICED = "noticed"
    """The worker goes when it falls idle, or at its deadline. A claimant has booked its capacity."""
    DISPLACED = "displaced"
    """Like `NOTICED`, but for a hold, a move or a rollout, so nobody has booked its capacity for a time."""
    SPARED = "spared"
    """The worker's notice will be withdrawn as soon as an idle worker has really gone in its place."""
    REMOVED = "removed"
    """The worker is idle, and its pod is to be deleted unless it has taken a task at the last moment."""
    EVICTED = "evicted"
    """The worker's pod is to be deleted, busy or not."""
    LEAVING = "leaving"
    """The worker's pod is terminating."""
    STUCK = "stuck"
    """The pod is slow to terminate. It counts against its tenant, and nobody may book its capacity."""

    is_replica = _one_of(RUNNING, MARKED, DRAINING, NOTICED, DISPLACED)
    """The worker still counts among its pool's replicas."""
    takes_tasks = _one_of(RUNNING, MARKED)
    """The worker has been told nothing."""
    goes_when_idle = _one_of(MARKED, DRAINING, NOTICED, DISPLACED)
    is_preemptible = _one_of(RUNNING, MARKED, DRAINING, DISPLACED)
    """The worker can become a new victim of a reclaim."""
    has_notice = _one_of(NOTICED, DISPLACED)
    is_unhurried = _one_of(DRAINING, DISPLACED)
    """The worker takes no new task, and nobody is promised its capacity by any time."""
    awaits_deletion = _one_of(REMOVED, EVICTED)
    is_exiting = _one_of(REMOVED, EVICTED, LEAVING)
    """The worker's capacity is about to be free, so it no longer counts against its tenant's quota."""
    frees_capacity = _one_of(MARKED, DRAINING, NOTICED, DISPLACED, REMOVED, EVICTED, LEAVING)
    """The worker's capacity may be booked from `Departure.due` on."""
    is_running = _one_of(RUNNING)
    is_marked = _one_of(MARKED)
    is_draining = _one_of(DRAINING)
    is_noticed = _one_of(NOTICED)
    is_displaced = _one_of(DISPLACED)
    is_spared = _one_of(SPARED)
    is_removed = _one_of(REMOVED)
    is_evicted = _one_of(EVICTED)
    is_leaving = _one_of(LEAVING)
    is_stuck = _one_of(STUCK)

    def allows(self, trigger: "Trigger") -> bool:
        return (self, trigger) in TRANSITIONS

    def after(self, trigger: "Trigger") -> "Stage":
        if (stage := TRANSITIONS.get((self, trigger))) is None:
            raise ValueError(f"A worker in stage {self} has no transition for the trigger {trigger}.")
        return stage


class Trigger(StrEnum):
    """What moves a worker to another stage."""

    MARK = auto()
    """A pool that is below its fair share wants the worker's capacity."""
    DRAIN = auto()
    """The worker is to finish its tasks and go, with no deadline."""
    RECLAIM = auto()
    """A tenant takes back its reserved capacity, or an idle victim turns out to have taken a task."""
    DISPLACE = auto()
    """A hold, a move or a rollout gives the worker a deadline."""
    SPARE = auto()
    """An idle worker has been chosen in place of this victim."""
    REMOVE = auto()
    """The worker is to go now, because it is idle or its pod cannot run."""
    EVICT = auto()
    """The preemptor has announced that the worker's notice has run out."""
    CANCEL = auto()
    """The departure is no longer needed or justified, or the actuator could not carry it out."""
    CANCEL_AFTER_DRAIN = auto()
    """Like `CANCEL`, but the worker was already told to take no new task, which cannot be taken back."""
    TERMINATE = auto()
    """The worker's pod is seen to be terminating."""
    TIME_OUT = auto()
    """The worker's pod is terminating, and no claimant can wait for it to end."""


_REPLICAS = [stage for stage in Stage if stage.is_replica]
_NOT_TERMINATING = [*_REPLICAS, Stage.REMOVED, Stage.EVICTED]

TRANSITIONS = {
    (before, trigger): after
    for stages, trigger, after in [
        ([Stage.RUNNING], Trigger.MARK, Stage.MARKED),
        ([Stage.RUNNING, Stage.MARKED, Stage.DRAINING, Stage.DISPLACED], Trigger.DRAIN, Stage.DRAINING),
        ([*_REPLICAS, Stage.REMOVED], Trigger.RECLAIM, Stage.NOTICED),
        ([*_REPLICAS, Stage.REMOVED], Trigger.DISPLACE, Stage.DISPLACED),
        ([Stage.NOTICED], Trigger.SPARE, Stage.SPARED),
        ([*_REPLICAS, Stage.REMOVED], Trigger.REMOVE, Stage.REMOVED),
        ([*_REPLICAS, Stage.REMOVED], Trigger.EVICT, Stage.EVICTED),
        (_NOT_TERMINATING, Trigger.CANCEL, Stage.RUNNING),
        (_NOT_TERMINATING, Trigger.CANCEL_AFTER_DRAIN, Stage.DRAINING),
        ([*_NOT_TERMINATING, Stage.LEAVING], Trigger.TERMINATE, Stage.LEAVING),
        ([*_NOT_TERMINATING, Stage.LEAVING], Trigger.TIME_OUT, Stage.STUCK),
    ]
    for before in stages
}


@dataclass(frozen=True, slots=True)
class CapacityClaim:
    """Why a busy worker must go, and how long it has."""

    pool: str
    """The claimant's pool. A move or a rollout has no claimant, and then this is the worker's own pool."""
    since: float
    grace_s: float
    cause: Cause
    reason: Literal["Reclaim", "Hold", "Rollout", Overload] = "Reclaim"
    budget_wait_s: float | None = None
    """Set if the eviction overrides disruption budgets: the part of the grace that was added for them."""
    department: str | None = None
    """Set if the capacity lies in this department's reservation, and not in the claimant's own."""

    @property
    def deadline(self) -> float:
        return self.since + self.grace_s

    @property
    def has_claimant(self) -> bool:
        return self.reason in ("Reclaim", "Hold")

    @property
    def room(self) -> str:
        """What the claimant takes back, in the words of a message."""
        return (
            f"the reserved room of its department {self.department}"
            if self.department
            else "its reserved room"
        )

    @property
    def is_move(self) -> bool:
        return not self.has_claimant and self.reason != "Rollout"


@dataclass(frozen=True, slots=True)
class Departure:
    stage: Stage
    since: float
    due: float
    """When the worker's capacity is free at the latest."""
    claim: CapacityClaim | None = None
    """The reason for the worker's notice, if it has had one."""
    reason: str = ""
    """Why the worker goes, if that is known yet."""
    kill_by: float | None = None
    """The pod has its own termination grace, cut off at this time. With `None` it has `killAfter`."""


def stage_of(departure: Departure | None) -> Stage:
    return departure.stage if departure else Stage.RUNNING
