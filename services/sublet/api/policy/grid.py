"""The Grid resource: a set of nodes, and the capacity that tenants share on them."""

from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from sublet.api.policy.balance import Balance
from sublet.api.policy.base import Object, QuotaAmounts, Spec
from sublet.api.policy.flavors import Flavor
from sublet.api.units import Duration


class GridSpec(Spec):
    capacity: QuotaAmounts = {}
    """The resources that the tenants share. The default and the limit is what the nodes have free for
    workers."""
    grace: Duration = 180
    """How long a borrowed worker has between its notice and its eviction."""
    kill_after: Duration = 30
    """The time from SIGTERM to SIGKILL when a notice expires. An idle worker gets its pod's own grace
    period."""
    node_selector: dict[str, str] = {}
    """The labels that a node needs to belong to this grid. A node belongs to the first grid that selects
    it."""
    flavors: Annotated[tuple[Flavor, ...], Field(max_length=32)] = ()
    """The kinds of node, for amounts such as `nvidia.com/gpu@a100`. A node has the first that selects it."""
    elastic: bool = False
    """Whether a node autoscaler adds nodes for pending pods. Sublet then hands out the whole `capacity`, and
    leaves the choice of nodes to Kubernetes' scheduler."""
    paused: bool = False
    """Whether all pools of the grid are paused. No capacity is reclaimed while they are."""
    sources_use_own_identity: bool = False
    """Whether the sources of this grid's pools may use the credentials that Sublet itself holds, such as its
    Kafka login or its cloud role. Every author of a Pool can then read what Sublet can."""
    balance: Balance | None = None
    """Turns on rebalancing, which moves pods off overloaded nodes according to their measured usage."""

    @field_validator("flavors")
    @classmethod
    def _each_flavor_can_have_nodes(cls, flavors: tuple[Flavor, ...]) -> tuple[Flavor, ...]:
        for earlier, later in combinations(flavors, 2):
            if earlier.name == later.name:
                raise ValueError(f"names the flavor {later.name} twice")
            if earlier.node_selector.items() <= later.node_selector.items():
                raise ValueError(
                    f"no node can have the flavor {later.name}, since {earlier.name} comes first and selects "
                    "all of its nodes. Put the narrower selector first"
                )
        return flavors

    @model_validator(mode="after")
    def _elastic_within_a_capacity(self) -> Self:
        if self.elastic and not self.capacity:
            raise ValueError("an elastic grid needs a capacity, since its nodes set no limit")
        return self


class Grid(Object):
    """A set of nodes and the capacity that its tenants share."""

    kind: Literal["Grid"]
    spec: GridSpec = GridSpec()
