"""What a pool's pods are really like once the API server has made them, and which other pods they heed."""

from dataclasses import dataclass, field

from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.constraints import Constraints, NodeTerms, TopologyRule
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.serialization import checksum


@dataclass(frozen=True, slots=True)
class PodShape:
    """A pool's next pod, after LimitRanges, sidecars, overhead and other admission."""

    requests: Resources
    constraints: Constraints = field(default_factory=Constraints)
    volumes: tuple[NodeTerms, ...] = ()
    """For each of its volumes that only some nodes can reach, those nodes."""
    pinned: bool = False
    """Whether its node depends on volumes or on other pods, and Sublet knows enough to choose it even so."""
    failure: Failure | None = None
    """Why no node would take it."""

    @property
    def fingerprint(self) -> int:
        """The same in every service, for shapes that can take the same seats."""
        return checksum(self)


@dataclass(frozen=True, slots=True)
class TopologyPeers:
    """The pods that one topology rule of a pool counts.

    Another pod's anti-affinity and a clash of host ports both show as an anti-affinity rule of the pool.
    """

    rule: TopologyRule
    others: dict[str, int] = field(default_factory=dict)
    """By node, how many there are that are not workers."""
    workers: tuple[tuple[str, str | None], ...] = ()
    """Each pool and revision whose workers it counts."""
    counts_itself: bool = False
    """Whether it counts the pool's own new pods."""
