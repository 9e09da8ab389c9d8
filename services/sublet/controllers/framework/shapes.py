"""A pool's pods as the scheduler sees them: after admission, and in relation to other pods."""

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
    """The node affinity of each of the pod's volumes that has one."""
    pinned: bool = False
    """Whether the pod's node depends on volumes or other pods, and Sublet knows enough to choose the node."""
    failure: Failure | None = None
    """Why no node would take the pod."""

    @property
    def fingerprint(self) -> int:
        """A hash that is equal in every service for shapes that can take the same seats. Seats store it."""
        return checksum(self)


@dataclass(frozen=True, slots=True)
class TopologyPeers:
    """The pods that one topology rule of a pool counts.

    Another pod's anti-affinity and a clash of host ports both show as an anti-affinity rule of the pool.
    """

    rule: TopologyRule
    others: dict[str, int] = field(default_factory=dict)
    """By node, the number of matching pods that are not workers."""
    workers: tuple[tuple[str, str | None], ...] = ()
    """Each pool and revision whose workers the rule counts."""
    counts_itself: bool = False
    """Whether the rule counts the pool's own new pods."""
