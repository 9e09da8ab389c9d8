"""What one round knows of a grid. Its nodes' readings are corrected for moves that they cannot show yet."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sublet.api.policy import Grid
from sublet.api.policy.balance import Balance
from sublet.controllers.balancer.load import NO_LOAD, Load, above, overload_of, plus
from sublet.controllers.balancer.moves import MoveRecord
from sublet.controllers.balancer.pods import PodIndex
from sublet.controllers.balancer.readings import GridReadings, LoadReading
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.messages.balancer import Overload
from sublet.controllers.framework.resources import UNLIMITED, Resources


@dataclass(slots=True)
class NodeUsage:
    node: Node
    in_cluster: bool
    """Whether the node is in the cluster, rather than known only from its readings."""
    reading: LoadReading
    low: Load
    high: Load
    incoming: Load = NO_LOAD
    incoming_requests: list[Resources] = field(default_factory=list)
    """The requests of the pods that are moving to this node."""

    @property
    def load(self) -> Load:
        return plus(self.reading.load, self.incoming)

    @property
    def ceiling(self) -> Load:
        """How far moves may fill the node: to its high thresholds, or to allocatable where it has none."""
        return tuple(
            min(threshold, whole or threshold)
            for threshold, whole in zip(self.high, self.reading.size, strict=True)
        )

    def add_incoming(self, load: Load, requests: Resources) -> None:
        self.incoming = plus(self.incoming, load)
        self.incoming_requests.append(requests)

    def is_cool(self, overload: Overload, balance: Balance) -> bool:
        """Nodes with equal total loads can still trade prod pods, if those have low thresholds."""
        by = overload if balance.prod_low_thresholds else "NodeOverloaded"
        return not (above(self.reading.load, self.low, by) or overload_of(self.load, self.high))

    def free(self, pods: PodIndex) -> Resources:
        """The allocatable resources that no pod requests, incoming pods included."""
        node = self.node
        taken = self.incoming_requests
        free = {name: node.whole(name) for name in node.allocatable}
        if self.in_cluster:
            bound = pods.by_node.get(node.name, {}).values()
            taken = taken + [pod.requests for pod in bound if not pod.ended]
        else:
            free["pods"] = free.get("pods", UNLIMITED) - self.reading.load[2]
        for requests in taken:
            for name, amount in requests.items():
                free[name] = free.get(name, 0) - amount
        return free


@dataclass
class GridSnapshot:
    grid: Grid
    readings: GridReadings
    cache: Cache
    pods: PodIndex
    records: Mapping[str, MoveRecord]
    """The grid's current and recent moves, by the pod's `namespace/name`."""
    time: float

    @cached_property
    def nodes(self) -> dict[str, NodeUsage]:
        """The nodes that have a fresh reading."""
        thresholds = self.readings.thresholds()
        nodes = {}
        for name, reading in self.readings.fresh.items():
            node = self.cache.nodes.get(name)
            low_and_high = thresholds.low(reading.size), thresholds.high(reading.size)
            nodes[name] = NodeUsage(node or reading.node, node is not None, reading, *low_and_high)
        for record in self.records.values():
            usage = nodes.get(record.move.destination)
            is_shown = usage and record.shows_after is not None and usage.reading.at > record.shows_after
            if usage and not (record.stayed or is_shown):
                usage.add_incoming(record.load, record.requests)
        return nodes
