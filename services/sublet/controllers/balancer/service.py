"""The balancer's controller. It takes in readings, and decides when each grid has a round of planning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from sublet.api.envelope import Envelope
from sublet.api.events import Eviction
from sublet.api.policy import Grid
from sublet.controllers.balancer.cancellation import obsolete_moves
from sublet.controllers.balancer.moves import MoveLog, MoveRecord
from sublet.controllers.balancer.plan import MOVING, TOO_FAR_APART, RoundPlanner
from sublet.controllers.balancer.pods import PodIndex
from sublet.controllers.balancer.readings import GridReadings, Reading, ReadingCache
from sublet.controllers.balancer.snapshot import GridSnapshot
from sublet.controllers.balancer.warning_limiter import WarningLimiter
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import FRESH_FOR_S, Emit, Input, Now, Output, Resync, Shard
from sublet.controllers.framework.messages.balancer import BalancerReport, Move, NodeLoad, PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.store import Store

COOLDOWN_S = 300
"""How long a node that lost a pod should get no new ones."""
BATCH_WINDOW_S = 5
"""A node's first reading triggers a round after this delay, since other nodes' may be just behind it."""


@dataclass(slots=True)
class _RoundSchedule:
    """When one grid's rounds ran and are due, and what the last one found."""

    moved_at: float
    """The time of the last round that moved a pod."""
    due: float
    ran_at: float = -math.inf
    is_unsettled: bool = False
    """Whether a cool node's reading matters: a hot node has nowhere to send pods, or a worker has notice."""
    heat: dict[str, NodeLoad] = field(default_factory=dict)


class Balancer:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._cache = Cache()
        self._pods = PodIndex()
        self._warnings = WarningLimiter()
        self._readings = ReadingCache(self._cache, self._pods, self._warnings)
        self._moves = MoveLog(store)
        self._schedules: dict[str, _RoundSchedule] = {}
        self._next_overdue = math.inf

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        report = BalancerReport(full=any(isinstance(each, Resync) for each in inputs))
        for each in inputs:
            if isinstance(each, PodInventory):
                self._pods.apply(each)
        # Skip all work until a policy turns balancing on. That policy arrives with a full report.
        if not (self._schedules or any(isinstance(each, ClusterReport) and each.policy for each in inputs)):
            return [report] if report.full else []
        self._read(inputs, now, report)
        self._next_overdue = self._moves.end_finished(self._pods, now.watermark)
        outputs: list[Output] = []
        for grid in self._cache.policy.grids:
            if (
                grid.name in self._schedules
                and self._schedules[grid.name].due <= now.watermark
                and not now.stale
            ):
                outputs += self._run_round(grid, now.time, report)
                self._next_overdue = self._moves.end_finished(self._pods, now.watermark)
        report.moves = self._moves.take_news(everything=report.full)
        if report.full:
            report.node_loads = {
                node: heat for each in self._schedules.values() for node, heat in each.heat.items()
            }
        outputs += self._warnings.take()
        return [*outputs, report] if report.full or report.moves or report.node_loads else outputs

    def next_deadline(self) -> float | None:
        due = min([self._next_overdue, *(schedule.due for schedule in self._schedules.values())])
        return None if due == math.inf else due

    def _read(self, inputs: Sequence[Input], now: Now, report: BalancerReport) -> None:
        changes = self._cache.read(inputs)
        if changes.policy:
            self._apply_policy(now.time, report)
        for name, old in changes.nodes.items():
            if old and name not in self._cache.nodes:
                self._readings.drop(name)
        envelopes = (each for each in inputs if isinstance(each, Envelope))
        read = {
            reading.node.name: reading
            for _, instant in groupby(envelopes, key=lambda envelope: envelope.time)
            for reading in self._readings.add(instant, now.time)
        }
        for key, record in list(self._moves.pending.items()) if read else ():
            if (
                not record.in_cluster
                and record.move.node in read
                and read[record.move.node].at > record.read_at
            ):
                self._moves.end(key, record.move.at)
        for reading in read.values():
            self._schedule_round(reading, now.time)

    def _apply_policy(self, time: float, report: BalancerReport) -> None:
        self._readings.apply_policy()
        by_grid = self._readings.by_grid
        for grid in self._schedules.keys() - by_grid.keys():
            report.node_loads |= dict.fromkeys(self._schedules.pop(grid).heat)
        for grid in by_grid.keys() - self._schedules.keys():
            times = [record.move.at for record in self._moves.of_grid(grid).values()]
            moved_at = max(times, default=-math.inf)
            due = max(time, moved_at + by_grid[grid].balance.interval) if times else math.inf
            self._schedules[grid] = _RoundSchedule(moved_at, due)
        for key, record in list(self._moves.pending.items()):
            if record.grid not in by_grid:
                self._moves.end(key, time, stayed=True)

    def _schedule_round(self, reading: Reading, time: float) -> None:
        """Bring the next round forward. A newly hot node waits only for the last round that moved a pod."""
        schedule = self._schedules[reading.grid]
        balance = self._readings.by_grid[reading.grid].balance
        is_hot = reading.hot_streak >= (1 if reading.is_after_gap else balance.samples)
        if is_hot or schedule.is_unsettled or reading.node.name in schedule.heat:
            last = schedule.moved_at if is_hot and reading.node.name not in schedule.heat else schedule.ran_at
            schedule.due = min(schedule.due, max(time, max(last, schedule.moved_at) + balance.interval))
        if reading.is_first and (schedule.is_unsettled or balance.use_deviation_thresholds):
            schedule.due = min(schedule.due, max(time + BATCH_WINDOW_S, schedule.moved_at + balance.interval))

    def _run_round(self, grid: Grid, time: float, report: BalancerReport) -> list[Emit]:
        schedule = self._schedules[grid.name]
        readings = self._readings.by_grid[grid.name]
        readings.drop_stale(time, scan_all=True)
        self._moves.forget_old(time)
        for key in obsolete_moves(self._snapshot(grid, readings, time)):
            self._moves.end(key, time, stayed=True)
        plan = RoundPlanner(self._snapshot(grid, readings, time)).plan()
        for key, record in plan.moves.items():
            self._moves.begin(key, record)
        recent = [
            each for each in self._moves.of_grid(grid.name).values() if time < each.move.at + COOLDOWN_S
        ]
        seldom_read = _seldom_read(schedule.heat, readings, time)
        kept = {node: schedule.heat[node] for node in seldom_read}
        self._report_loads(schedule, _cooling(recent) | kept | plan.heat, time, report)
        ends = [readings.fresh[node].at + FRESH_FOR_S for node in plan.heat] + [*seldom_read.values()]
        ends += [record.move.at + COOLDOWN_S for record in recent]
        is_stuck = any(heat.reason != MOVING for heat in plan.heat.values())
        schedule.is_unsettled = is_stuck or any(record.move.worker for record in self._moves.pending.values())
        schedule.ran_at = time
        schedule.moved_at = time if plan.moves else schedule.moved_at
        schedule.due = max(min(ends, default=math.inf), time + readings.balance.interval)
        moves = [record.move for record in plan.moves.values()]
        return [_eviction(move, plan.figures[move.node]) for move in moves if move.worker is None]

    def _snapshot(self, grid: Grid, readings: GridReadings, time: float) -> GridSnapshot:
        return GridSnapshot(grid, readings, self._cache, self._pods, self._moves.of_grid(grid.name), time)

    def _report_loads(
        self, schedule: _RoundSchedule, heat: dict[str, NodeLoad], time: float, report: BalancerReport
    ) -> None:
        for node, old in (dict.fromkeys(heat) | schedule.heat).items():
            if (new := heat.get(node)) != old:
                report.node_loads[node] = new
                if new and new.over and new.reason not in (MOVING, old and old.reason):
                    self._warnings.add(node, new.reason, new.message, time)
        schedule.heat = heat


def _seldom_read(heat: dict[str, NodeLoad], readings: GridReadings, time: float) -> dict[str, float]:
    """The hot nodes whose readings are too far apart, each with the time when its next one is overdue.

    They stay hot until then, so that the Grid's status does not flap between two readings.
    """
    seldom = [readings.expired.get(node) for node, each in heat.items() if each.reason == TOO_FAR_APART]
    overdue = {last.node.name: last.at + last.gap_s + FRESH_FOR_S for last in seldom if last}
    return {node: at for node, at in overdue.items() if time < at}


def _cooling(records: Sequence[MoveRecord]) -> dict[str, NodeLoad]:
    grids = {record.move.node: record.grid for record in records if not record.stayed}
    return {
        node: NodeLoad(grid, "Cooling", f"Node {node} has lately lost pods for its load.", over=False)
        for node, grid in grids.items()
    }


def _eviction(move: Move, figures: str) -> Emit:
    event = Eviction(
        reason=move.reason,
        message=f"Pod {move.name} leaves node {move.node}, where {figures}; {move.destination} has room.",
        worker=move.name,
        namespace=move.namespace,
        uid=move.uid,
        node=move.node,
        tasks=[],
    )
    return Emit(event, move.cause)
