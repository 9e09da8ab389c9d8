"""A grid's nodes as a round sees them: their readings, corrected for the moves that those cannot show."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sublet.api.policy.balance import Balance
from sublet.controllers.balancer.load import NOTHING, Load, above, overload_of, plus
from sublet.controllers.balancer.memory import Entry
from sublet.controllers.balancer.pods import Pods
from sublet.controllers.balancer.readings import Gauge, Reading
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.messages.balancer import Overload
from sublet.controllers.framework.resources import ONE, UNLIMITED, Resources


@dataclass(slots=True)
class Host:
    node: Node
    in_cluster: bool
    """Otherwise only its events tell of it."""
    reading: Reading
    low: Load
    high: Load
    coming: Load = NOTHING
    booked: list[Resources] = field(default_factory=list)
    """The requests of the pods that are coming."""

    @property
    def load(self) -> Load:
        return plus(self.reading.load, self.coming)

    @property
    def ceiling(self) -> Load:
        """How far moves may fill it: to its high marks, and to allocatable where there is no mark."""
        return tuple(
            min(mark, whole or mark) for mark, whole in zip(self.high, self.reading.size, strict=True)
        )

    def expect(self, load: Load, requests: Resources) -> None:
        self.coming = plus(self.coming, load)
        self.booked.append(requests)

    def is_cool(self, overload: Overload, balance: Balance) -> bool:
        """Nodes with equal totals can still trade prod pods, if there are low marks for those."""
        by = overload if balance.prod_low_thresholds else "NodeOverloaded"
        return not (above(self.reading.load, self.low, by) or overload_of(self.load, self.high))

    def free(self, pods: Pods) -> Resources:
        """What the scheduler has left to give."""
        node, taken = self.node, self.booked
        free = {name: node.whole(name) for name in node.allocatable}
        if self.in_cluster:
            taken = taken + [pod.requests for pod in pods.on.get(node.name, {}).values() if not pod.ended]
        else:
            free["pods"] = free.get("pods", UNLIMITED) - self.reading.load[2]
        for requests in taken:
            for name, amount in requests.items():
                free[name] = free.get(name, 0) - amount
        return free


ONE_SLOT: Resources = {"pods": ONE}
"""All that is known to be asked for by a pod that only events tell of."""


def closure_of(node: Node) -> str | None:
    """Why it takes no pods."""
    if node.down_since is not None:
        return "down"
    if node.full:
        return "full"
    return "cordoned" if node.cordoned else "held" if node.lock is not None else None


def survey(gauge: Gauge, nodes: Mapping[str, Node], entries: Iterable[Entry]) -> dict[str, Host]:
    marks = gauge.marks()
    hosts = {
        name: Host(
            nodes.get(name, reading.node),
            name in nodes,
            reading,
            marks.low(reading.size),
            marks.high(reading.size),
        )
        for name, reading in gauge.of.items()
    }
    for entry in entries:
        host = hosts.get(entry.move.destination)
        if host and not entry.stayed and (entry.shows_after is None or host.reading.at <= entry.shows_after):
            host.expect(entry.load, entry.requests)
    return hosts
