"""What Sublet writes in the `status` of its objects. Amounts are cores, bytes or pieces."""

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
        "ReservedAsWritten",
        "SoleOwner",
        "Balanced",
        "Sized",
        "Warm",
        "EnoughPodSlots",
    ]
    """`Accepted`: this version is in force. `Available`: Sublet is making decisions; in an outage it is
    false, and the conditions below are unknown. `Satisfied`: a pool has the workers that it wants.
    `PodsHealthy`: none of its pods is refused or cannot run; if one is, the reason is Kubernetes' own.
    `DemandKnown`: its `queue-depth` has not gone silent, and no task of its is unaccounted for.
    `ReservationCovered`: all that a tenant reserves is in force. `PromiseKept`: it has not waited longer
    than promised for reserved room. `ReservedAsWritten` is there, and false, while its `cores` overrides
    another `reserved.cpu`.
    `SoleOwner`: nothing else sets its Deployment's replicas. `Balanced`: no node of a grid is hot.
    `Sized`: a Headroom's placeholders have a size that fits. `Warm`: all its spare nodes are up.
    `EnoughPodSlots`: its nodes' pod limit does not bind long before their cores do."""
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
    """What is being done about it, or why it stays hot."""


class GridStatus(Status):
    capacity: Totals | None = None
    reserved: Totals | None = None
    held: Totals | None = None
    waiting: int | None = None
    """Tasks."""
    hot_nodes: list[HotNode] | None = None
    """The first few that are over a high mark, in a grid that has `balance`."""


class TenantStatus(Status):
    cores: int = 0
    """The whole cores that are reserved now, for `kubectl scale`."""
    namespaces: list[str] | None = None
    """Where its Pools may live: those that it lists, or else those of its first Pools."""
    reserved: Totals | None = None
    """What it asks for now."""
    in_force: Totals | None = None
    """What it can take back from borrowers."""
    held: Totals | None = None
    borrowed: Totals | None = None
    """What it holds beyond the reservation in force."""
    waiting: int | None = None
    """Tasks."""


class HeadroomStatus(Status):
    wanted: int | None = None
    """Spare nodes, by the schedule."""
    warm: int | None = None
    """Placeholders that are on a node which can take a pod."""
    booting: int | None = None
    """Placeholders that wait for a node."""
    size: Totals | None = None
    """What one placeholder requests."""


class PoolStatus(Status):
    workers: int | None = None
    busy: int | None = None
    wanted: int | None = None
    share: int | None = None
    noticed: int | None = None
    waiting: int | None = None
    """Tasks."""


STATUS_MODELS: dict[type[AnyObject], type[Status]] = {
    Grid: GridStatus,
    Tenant: TenantStatus,
    Pool: PoolStatus,
    Headroom: HeadroomStatus,
}
"""Every kind of custom resource, with the model of its status."""
