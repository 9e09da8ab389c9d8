"""The pods that the balancer considers, and its report: which nodes are overloaded, and which pods move."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from sublet.api.envelope import Cause
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.replication import Delta
from sublet.controllers.framework.serialization import stored_as

Overload = Literal["NodeOverloaded", "ProdOverloaded"]


@dataclass(slots=True)
class PodInventory:
    """From the observer, while some grid has `balance`: every bound pod, by `namespace/name`.

    The inventory can be large, so only a service with `reads_inventory` gets it.
    """

    full: bool = False
    pods: Delta[Pod] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Move:
    """A pod should leave an overloaded node, and a less loaded node can take it.

    The actuator evicts an ordinary pod. The scaler removes a worker, with notice if the worker is busy.
    """

    namespace: str
    name: str
    uid: str | None
    node: str
    destination: str
    reason: Overload
    at: float
    cause: Cause
    worker: str | None = None
    """The worker's key, if the pod is one of Sublet's workers."""
    grace_s: float = 30
    """The pod's termination grace period."""


@dataclass(frozen=True, slots=True)
class NodeLoad:
    """A node that is over a high threshold, or lost pods so recently that it should get no new ones."""

    grid: str
    reason: str
    message: str
    """What the balancer is doing about the load, or why it can do nothing."""
    over: bool = True


@dataclass(slots=True)
class BalancerReport:
    full: bool = False
    moves: Delta[Move] = field(default_factory=dict)
    """By `namespace/name`, until the pod has gone or the move is given up."""
    node_loads: Annotated[Delta[NodeLoad], stored_as("heat")] = field(default_factory=dict)
    """By node."""
