"""What the balancer is told of pods, and what it asks for."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from sublet.api.envelope import Cause
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.serialization import stored_as

Overload = Literal["NodeOverloaded", "ProdOverloaded"]


@dataclass(slots=True)
class PodInventory:
    """From the observer, while some grid has `balance`: every bound pod, by `namespace/name`.

    Only the services that ask for it read it, since it can be large.
    """

    full: bool = False
    pods: dict[str, Pod | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Move:
    """A pod is to leave a hot node, and a cooler one can take it.

    The actuator evicts it, unless it is a worker: then the scaler sends it away, with notice if it is busy.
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
    """Its key, if it is one of Sublet's."""
    grace_s: float = 30
    """The termination grace that it asks for."""


@dataclass(frozen=True, slots=True)
class NodeLoad:
    """Of a node that is over a high mark, or has lost pods so lately that it should get no new ones."""

    grid: str
    reason: str
    message: str
    """What is being done about it, or why it stays hot."""
    over: bool = True


@dataclass(slots=True)
class BalancerReport:
    full: bool = False
    moves: dict[str, Move | None] = field(default_factory=dict)
    """By `namespace/name`, until the pod has gone or the move is given up."""
    node_loads: Annotated[dict[str, NodeLoad | None], stored_as("heat")] = field(default_factory=dict)
    """By node."""
