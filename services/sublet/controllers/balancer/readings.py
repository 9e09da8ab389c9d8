"""Validates `node-metric` events, and keeps each node's latest reading and how long the node has been hot."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from sublet.api.envelope import Cause, Envelope
from sublet.api.events import CLOCK_SKEW_S, NodeMetric, PodReading
from sublet.api.policy.balance import MEASURED, Balance
from sublet.api.units import format_duration
from sublet.controllers.balancer.load import NO_LOAD, Load, Thresholds, load_of, minus, plus, shares_of
from sublet.controllers.balancer.pods import PodIndex, rank_of
from sublet.controllers.balancer.warning_limiter import WarningLimiter
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.controller import FRESH_FOR_S
from sublet.controllers.framework.resources import ONE, thousandths

MAX_PLAUSIBLE_FACTOR = 2
"""Usage can exceed allocatable by what is reserved for the system, but never by this factor."""
REMEMBERED_FOR_S = 86400
"""How long a stale reading is kept, to measure the gap to the next one."""


@dataclass(slots=True)
class LoadReading:
    node: Node
    """The node as the event describes it."""
    grid: str
    at: float
    cause: Cause
    size: Load
    load: Load
    pods: list[PodReading]
    is_first: bool
    """Whether it is the node's first, or follows a gap. The mean may then have lacked other nodes."""
    gap_s: float = 0
    """The time since the node's previous reading, if that is remembered."""
    hot_streak: int = 0
    """The number of consecutive hot readings, up to this one."""

    @property
    def is_after_gap(self) -> bool:
        """Whether it came too long after the previous reading for the two to count as consecutive."""
        return self.gap_s >= FRESH_FOR_S


@dataclass(slots=True)
class GridReadings:
    """The readings of one grid."""

    balance: Balance
    fresh: OrderedDict[str, LoadReading] = field(default_factory=OrderedDict)
    """By node, in order of arrival."""
    expired: OrderedDict[str, LoadReading] = field(default_factory=OrderedDict)
    """The last reading, without its pods, of each node whose reading has gone stale."""
    _shares: Load = NO_LOAD

    def thresholds(self) -> Thresholds:
        return Thresholds(self.balance, tuple(-(-total // max(len(self.fresh), 1)) for total in self._shares))

    def put(self, reading: LoadReading) -> None:
        self.fresh[reading.node.name] = reading
        self._shares = plus(self._shares, shares_of(reading.load, reading.size))

    def drop(self, node: str) -> None:
        self.expired.pop(node, None)
        if reading := self.fresh.pop(node, None):
            self._shares = minus(self._shares, shares_of(reading.load, reading.size))

    def drop_stale(self, time: float, *, scan_all: bool = False) -> None:
        """Expire old readings. Without `scan_all`, stop at the first fresh one in order of arrival."""
        stale = []
        for reading in self.fresh.values():
            if reading.at + FRESH_FOR_S <= time:
                stale.append(reading)
            elif not scan_all:
                break
        for reading in stale:
            self.drop(reading.node.name)
            self.expired[reading.node.name] = replace(reading, pods=[])
        while self.expired and next(iter(self.expired.values())).at + REMEMBERED_FOR_S < time:
            self.expired.popitem(last=False)


class _InvalidError(Exception):
    """The arguments are a reason code, and a clause that says why the reading is ignored."""


@dataclass
class ReadingCache:
    cache: Cache
    pods: PodIndex
    warnings: WarningLimiter
    by_grid: dict[str, GridReadings] = field(default_factory=dict)
    """By the name of a grid that has `balance`."""

    def apply_policy(self) -> None:
        """Drop a grid's readings when its `balance` changes, since other thresholds judged them."""
        old = self.by_grid
        self.by_grid = {
            grid.name: old[grid.name]
            if grid.name in old and old[grid.name].balance == new
            else GridReadings(new)
            for grid in self.cache.policy.grids
            if (new := grid.spec.balance)
        }

    def drop(self, node: str) -> None:
        for readings in self.by_grid.values():
            readings.drop(node)

    def add(self, instant: Iterable[Envelope], time: float) -> list[LoadReading]:
        """Add one instant's readings, and return the valid ones. All enter the mean before any is judged."""
        for readings in self.by_grid.values():
            readings.drop_stale(time)
        earlier = {grid: readings.thresholds() for grid, readings in self.by_grid.items()}
        taken = [reading for envelope in instant if (reading := self._add_one(envelope, earlier, time))]
        thresholds = {grid: self.by_grid[grid].thresholds() for grid in {reading.grid for reading in taken}}
        for reading in taken:
            is_hot = thresholds[reading.grid].is_hot(reading.load, reading.size)
            reading.hot_streak = reading.hot_streak + 1 if is_hot else 0
        return taken

    def _add_one(
        self, envelope: Envelope, earlier: Mapping[str, Thresholds], time: float
    ) -> LoadReading | None:
        metric = envelope.event
        if not (isinstance(metric, NodeMetric) and metric.usage):
            return None
        described = Node(
            metric.node, thousandths(metric.allocatable), metric.labels or {}, (), bool(metric.unschedulable)
        )
        node = self.cache.nodes.get(metric.node, described)
        if not (grid := self.cache.grid_with(node)) or not (readings := self.by_grid.get(grid.name)):
            return None
        last = readings.fresh.get(node.name) or readings.expired.get(node.name)
        if last and last.at == envelope.time:
            return None
        try:
            _check_timing(envelope.time, last, time)
            self.drop(node.name)
            size = tuple(map(node.whole, MEASURED)) * 2
            load = self._load_in(metric, readings.balance)
            _check_amounts(metric, load, size, readings.balance, has_pods=node.name in self.pods.by_node)
        except _InvalidError as error:
            reason, why = error.args
            self.warnings.add(node.name, reason, f"A reading of node {node.name} is ignored: {why}.", time)
            return None
        cause = Cause(envelope.id, envelope.traceparent)
        gap_s = envelope.time - last.at if last else 0
        follows = last is not None and gap_s < FRESH_FOR_S
        pods = metric.pods or []
        reading = LoadReading(
            described, grid.name, envelope.time, cause, size, load, pods, not follows, gap_s
        )
        if last and follows:
            was_hot = last.is_first and earlier[grid.name].is_hot(last.load, last.size)
            reading.hot_streak = int(was_hot) if last.is_first else last.hot_streak
        readings.put(reading)
        return reading

    def _load_in(self, metric: NodeMetric, balance: Balance) -> Load:
        pods = metric.pods or []
        node = metric.node
        has_prod_thresholds = balance.prod_high_thresholds or balance.prod_low_thresholds
        prod = [
            load_of(reading.usage, prod=True)
            for _, reading, pod in self.pods.match(pods if has_prod_thresholds else [], node)
            if rank_of(reading, pod, balance)[0]
        ]
        # An event may omit a resource that has no threshold. The sum over its pods is used then.
        unnamed = {name for name in ("cpu", "memory") if name not in metric.usage}
        of_pods = {name: sum(pod.usage.get(name, 0) for pod in pods) for name in unnamed}
        cpu, memory, *_ = load_of({**of_pods, **metric.usage}, prod=False)
        count = max(metric.usage.get("pods", 0), len(pods), len(self.pods.by_node.get(node, ())))
        return (cpu, memory, round(count * ONE), *map(sum, list(zip(NO_LOAD, *prod, strict=True))[3:]))


def _check_timing(at: float, last: LoadReading | None, time: float) -> None:
    if at > time + CLOCK_SKEW_S:
        raise _InvalidError("FutureReading", f"it is dated {format_duration(at - time)} ahead")
    if last and at < last.at:
        raise _InvalidError("ReadingOutOfOrder", "a newer one came before it")
    if at + FRESH_FOR_S <= time:
        raise _InvalidError("StaleReading", f"it is {format_duration(time - at)} old")


def _check_amounts(metric: NodeMetric, load: Load, size: Load, balance: Balance, *, has_pods: bool) -> None:
    in_total = balance.low_thresholds | balance.high_thresholds
    with_threshold = in_total | balance.prod_low_thresholds | balance.prod_high_thresholds
    for name, whole in zip(MEASURED, size, strict=False):
        if name in with_threshold and not whole:
            raise _InvalidError("NoAllocatable", f"the node has no allocatable {name}")
        if name in in_total and name != "pods" and name not in metric.usage:
            raise _InvalidError("IncompleteReading", f"it has no usage of {name}")
    if balance.prod_high_thresholds and has_pods and metric.pods is None:
        raise _InvalidError("IncompleteReading", "it lists no pods, so its prod load is unknown")
    for name, used, whole in zip(("cpu", "memory"), load, size, strict=False):
        by_pods = sum([pod.usage.get(name, 0) for pod in metric.pods or ()]) * ONE
        if whole and max(used, by_pods) > MAX_PLAUSIBLE_FACTOR * whole:
            raise _InvalidError(
                "AbsurdReading", f"it has {name} at {max(used, by_pods) / whole:.0%} of allocatable"
            )
        # Pods and their node are sampled at different moments, which matters most on an idle node.
        if whole and used and by_pods > MAX_PLAUSIBLE_FACTOR * used + whole // 10:
            why = f"its pods use {by_pods / used:.1f} times as much {name} as the node"
            raise _InvalidError("AbsurdReading", why)
