"""The `status` that Sublet writes on its custom resources. Amounts are cores, bytes or counts."""

from typing import Literal

from pydantic import AwareDatetime

from sublet.api.policy import AnyObject, Grid, Headroom, Pool, Tenant
from sublet.api.policy.base import Spec

Totals = dict[str, int | float]


class Condition(Spec):
    type: Literal[
        "Accepted",
        "Available",
        "Satisfied",
        "PodsHealthy",
        "DemandKnown",
        "ReservationCovered",
        "PromiseKept",
        "EventsCurrent",
        "ReservedAsWritten",
        "SoleOwner",
        "Balanced",
        "Sized",
        "Warm",
        "EnoughPodSlots",
    ]
    """`Accepted`: this generation of the object is in force. `Available`: Sublet is making decisions; during
    an outage this is false, and the following conditions are unknown. `Satisfied`: the Pool has all the
    workers that it wants. `PodsHealthy`: none of the Pool's pods is rejected or unable to run; otherwise the
    reason is Kubernetes' own. `DemandKnown`: the Pool's `queue-depth` events still arrive, and all its tasks
    are accounted for. `SoleOwner`: no other controller sets the replicas of the Pool's Deployment.
    `ReservationCovered`: the Tenant's whole reservation is in force. `PromiseKept`: the Tenant has not waited
    longer than promised for reserved capacity. `EventsCurrent`: Sublet keeps up with the Tenant's events;
    otherwise the reason is `Backlog`, `OpenTransaction` or `TopicFault`. `ReservedAsWritten` is present, and
    false, only while the Tenant's `cores` overrides a different `reserved.cpu`. `Balanced`: no node of the
    Grid is overloaded. `Sized`: the Headroom's placeholders fit on a node. `Warm`: all its spare nodes are
    up. `EnoughPodSlots`: its nodes do not reach their pod limit long before they run out of cores."""
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: AwareDatetime
    observed_generation: int


class Status(Spec):
    conditions: list[Condition]


class HotNode(Spec):
    name: str
    reason: str
    message: str
    """What Sublet is doing about the node, or why the node stays overloaded."""


class GridStatus(Status):
    capacity: Totals | None = None
    reserved: Totals | None = None
    held: Totals | None = None
    waiting: int | None = None
    """How many tasks are waiting."""
    hot_nodes: list[HotNode] | None = None
    """The first few nodes that are above a high threshold, in a grid that has `balance`."""


class TenantStatus(Status):
    cores: int = 0
    """The whole cores that are reserved now, for `kubectl scale`."""
    namespaces: list[str] | None = None
    """The namespaces that may hold its Pools: `spec.namespaces`, or else those of its first Pools."""
    reserved: Totals | None = None
    """The reservation that the policy asks for at present. A department's amounts include its children's."""
    in_force: Totals | None = None
    """The part of the reservation that the tenant can reclaim from borrowers."""
    held: Totals | None = None
    borrowed: Totals | None = None
    """What the tenant holds beyond the reservation in force."""
    waiting: int | None = None
    """How many tasks are waiting."""


class HeadroomStatus(Status):
    wanted: int | None = None
    """How many spare nodes the spec and its schedule ask for at present."""
    warm: int | None = None
    """How many placeholders are on a node that can take a pod."""
    booting: int | None = None
    """How many placeholders are waiting for a node."""
    size: Totals | None = None
    """What one placeholder requests."""


class PoolStatus(Status):
    workers: int | None = None
    busy: int | None = None
    wanted: int | None = None
    share: int | None = None
    noticed: int | None = None
    waiting: int | None = None
    """How many tasks are waiting."""


STATUS_MODELS: dict[type[AnyObject], type[Status]] = {
    Grid: GridStatus,
    Tenant: TenantStatus,
    Pool: PoolStatus,
    Headroom: HeadroomStatus,
}
"""Every kind of custom resource, with the model of its status."""
