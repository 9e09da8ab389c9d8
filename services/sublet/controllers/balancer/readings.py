"""Each node's latest reading that can be believed, and for how many in a row it has been hot."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from sublet.api.envelope import Cause, Envelope
from sublet.api.events import CLOCK_SKEW_S, NodeMetric, PodReading
from sublet.api.policy.balance import MEASURED, Balance
from sublet.api.units import format_duration
from sublet.controllers.balancer.load import (
    NOTHING,
    Load,
    Marks,
    load_of,
    minus,
    overload_of,
    plus,
    shares_of,
)
from sublet.controllers.balancer.pods import Pods, rank_of
from sublet.controllers.balancer.remarks import Remarks
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.controller import FRESH_FOR_S
from sublet.controllers.framework.resources import ONE, thousandths

ABSURD = 2
"""Usage can pass allocatable, by what is kept for the system, but not so many times over."""
REMEMBERED_FOR_S = 86400
"""How long a stale reading is kept, to measure the gap to the next one."""


@dataclass(slots=True)
class Reading:
    node: Node
    """As the event describes it."""
    grid: str
    at: float
    cause: Cause
    size: Load
    load: Load
    pods: list[PodReading]
    is_first: bool
    """Of its node, or after a gap. It may have been judged before the other nodes were in the mean."""
    gap_s: float = 0
    """The time since the node's previous reading, if that is remembered."""
    streak: int = 0

    @property
    def is_after_gap(self) -> bool:
        """Whether it came too long after the previous reading for the two to count as in a row."""
        return self.gap_s >= FRESH_FOR_S

    def is_hot(self, marks: Marks) -> bool:
        return overload_of(self.load, marks.high(self.size)) is not None


@dataclass(slots=True)
class Gauge:
    """The readings of one grid."""

    balance: Balance
    of: OrderedDict[str, Reading] = field(default_factory=OrderedDict)
    """By node, in the order in which they came."""
    expired: OrderedDict[str, Reading] = field(default_factory=OrderedDict)
    """The last reading, without its pods, of each node whose reading has gone stale."""
    _shares: Load = NOTHING

    def marks(self) -> Marks:
        return Marks(self.balance, tuple(-(-total // max(len(self.of), 1)) for total in self._shares))

    def put(self, reading: Reading) -> None:
        self.of[reading.node.name] = reading
        self._shares = plus(self._shares, shares_of(reading.load, reading.size))

    def drop(self, node: str) -> None:
        self.expired.pop(node, None)
        if reading := self.of.pop(node, None):
            self._shares = minus(self._shares, shares_of(reading.load, reading.size))

    def drop_stale(self, time: float, *, thoroughly: bool = False) -> None:
        stale = []
        for reading in self.of.values():
            if reading.at + FRESH_FOR_S <= time:
                stale.append(reading)
            elif not thoroughly:
                break
        for reading in stale:
            self.drop(reading.node.name)
            self.expired[reading.node.name] = replace(reading, pods=[])
        while self.expired and next(iter(self.expired.values())).at + REMEMBERED_FOR_S < time:
            self.expired.popitem(last=False)


class Readings:
    def __init__(self, cache: Cache, pods: Pods, remarks: Remarks) -> None:
        self._cache, self._pods, self._remarks = cache, pods, remarks
        self.gauges: dict[str, Gauge] = {}
        """By the name of a grid that has `balance`."""

    def follow_policy(self) -> None:
        """Readings that were judged by other marks count for nothing."""
        old = self.gauges
        self.gauges = {
            grid.name: old[grid.name] if grid.name in old and old[grid.name].balance == new else Gauge(new)
            for grid in self._cache.policy.grids
            if (new := grid.spec.balance)
        }

    def drop(self, node: str) -> None:
        for gauge in self.gauges.values():
            gauge.drop(node)

    def take(self, instant: Iterable[Envelope], time: float) -> list[Reading]:
        """None is judged before all are in the mean. Returns those that were believed."""
        for gauge in self.gauges.values():
            gauge.drop_stale(time)
        earlier = {grid: gauge.marks() for grid, gauge in self.gauges.items()}
        taken = [reading for envelope in instant if (reading := self._take(envelope, earlier, time))]
        marks = {grid: self.gauges[grid].marks() for grid in {reading.grid for reading in taken}}
        for reading in taken:
            reading.streak = reading.streak + 1 if reading.is_hot(marks[reading.grid]) else 0
        return taken

    def _take(self, envelope: Envelope, earlier: Mapping[str, Marks], time: float) -> Reading | None:
        metric = envelope.event
        if not (isinstance(metric, NodeMetric) and metric.usage):
            return None
        described = Node(
            metric.node, thousandths(metric.allocatable), metric.labels or {}, (), bool(metric.unschedulable)
        )
        node = self._cache.nodes.get(metric.node, described)
        if not (grid := self._cache.grid_with(node)) or not (gauge := self.gauges.get(grid.name)):
            return None
        last = gauge.of.get(node.name) or gauge.expired.get(node.name)
        if last and last.at == envelope.time:
            return None
        if fault := _untimely(envelope.time, last, time):
            self._pass_over(node, *fault, time)
            return None
        self.drop(node.name)
        size = tuple(map(node.whole, MEASURED)) * 2
        load = self._load_in(metric, gauge.balance)
        has_pods = node.name in self._pods.on
        if fault := _incomplete(metric, size, gauge.balance, has_pods) or _absurd(metric, load, size):
            self._pass_over(node, *fault, time)
            return None
        cause = Cause(envelope.id, envelope.traceparent)
        gap_s = envelope.time - last.at if last else 0
        follows = last is not None and gap_s < FRESH_FOR_S
        pods = metric.pods or []
        reading = Reading(described, grid.name, envelope.time, cause, size, load, pods, not follows, gap_s)
        if last and follows:
            reading.streak = int(last.is_hot(earlier[grid.name])) if last.is_first else last.streak
        gauge.put(reading)
        return reading

    def _load_in(self, metric: NodeMetric, balance: Balance) -> Load:
        pods, node = metric.pods or [], metric.node
        has_prod_marks = balance.prod_high_thresholds or balance.prod_low_thresholds
        prod = [
            load_of(reading.usage, prod=True)
            for _, reading, pod in self._pods.match(pods if has_prod_marks else [], node)
            if rank_of(reading, pod, balance)[0]
        ]
        # The node's own figure may be left out where no mark names it, but its pods still fill it.
        unnamed = {name for name in ("cpu", "memory") if name not in metric.usage}
        of_pods = {name: sum(pod.usage.get(name, 0) for pod in pods) for name in unnamed}
        cpu, memory, *_ = load_of({**of_pods, **metric.usage}, prod=False)
        count = max(metric.usage.get("pods", 0), len(pods), len(self._pods.on.get(node, ())))
        return (cpu, memory, round(count * ONE), *map(sum, list(zip(NOTHING, *prod, strict=True))[3:]))

    def _pass_over(self, node: Node, reason: str, why: str, time: float) -> None:
        self._remarks.add(node.name, reason, f"A reading of node {node.name} is passed over: {why}.", time)


def _untimely(at: float, last: Reading | None, time: float) -> tuple[str, str] | None:
    if at > time + CLOCK_SKEW_S:
        return "FutureReading", f"it is dated {format_duration(at - time)} ahead"
    if last and at < last.at:
        return "ReadingOutOfOrder", "a newer one came before it"
    if at + FRESH_FOR_S <= time:
        return "StaleReading", f"it is {format_duration(time - at)} old"
    return None


def _incomplete(metric: NodeMetric, size: Load, balance: Balance, has_pods: bool) -> tuple[str, str] | None:
    in_total = balance.low_thresholds | balance.high_thresholds
    marked = in_total | balance.prod_low_thresholds | balance.prod_high_thresholds
    for name, whole in zip(MEASURED, size, strict=False):
        if name in marked and not whole:
            return "NoAllocatable", f"the node has no allocatable {name}"
        if name in in_total and name != "pods" and name not in metric.usage:
            return "IncompleteReading", f"it has no usage of {name}"
    if balance.prod_high_thresholds and has_pods and metric.pods is None:
        return "IncompleteReading", "it lists no pods, so its prod load is unknown"
    return None


def _absurd(metric: NodeMetric, load: Load, size: Load) -> tuple[str, str] | None:
    for name, used, whole in zip(("cpu", "memory"), load, size, strict=False):
        by_pods = sum([pod.usage.get(name, 0) for pod in metric.pods or ()]) * ONE
        if whole and max(used, by_pods) > ABSURD * whole:
            return "AbsurdReading", f"it has {name} at {max(used, by_pods) / whole:.0%} of allocatable"
        # Pods and their node are measured at different moments, which tells most on an idle one.
        if whole and used and by_pods > ABSURD * used + whole // 10:
            return "AbsurdReading", f"its pods use {by_pods / used:.1f} times as much {name} as the node"
    return None
