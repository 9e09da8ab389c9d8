"""The balancer's core: it keeps the readings, and says when each grid has a round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from sublet.api.envelope import Envelope
from sublet.api.events import Eviction
from sublet.api.policy import Grid
from sublet.controllers.balancer.doubts import pointless
from sublet.controllers.balancer.memory import Entry, Memory
from sublet.controllers.balancer.plan import MOVING, TOO_FAR_APART, Round
from sublet.controllers.balancer.pods import Pods
from sublet.controllers.balancer.readings import Gauge, Reading, Readings
from sublet.controllers.balancer.remarks import Remarks
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import FRESH_FOR_S, Emit, Input, Now, Output, Resync, Shard
from sublet.controllers.framework.messages.balancer import BalancerReport, Move, NodeLoad, PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.store import Store

COOLS_FOR_S = 300
"""How long a node that lost a pod should get no new ones."""
GATHERS_FOR_S = 5
"""A new node's reading calls for a round, but others may be just behind it."""


@dataclass(slots=True)
class _Rounds:
    """Of one grid."""

    moved_at: float
    """The last that moved a pod."""
    due: float
    held_at: float = -math.inf
    is_unsettled: bool = False
    """Whether a cool node's reading matters: a hot node has nowhere to send pods, or a worker has notice."""
    heat: dict[str, NodeLoad] = field(default_factory=dict)


class Balancer:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._cache, self._pods, self._remarks = Cache(), Pods(), Remarks()
        self._readings = Readings(self._cache, self._pods, self._remarks)
        self._memory = Memory(store)
        self._rounds: dict[str, _Rounds] = {}
        self._patience_ends = math.inf

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        report = BalancerReport(full=any(isinstance(each, Resync) for each in inputs))
        for each in inputs:
            if isinstance(each, PodInventory):
                self._pods.read(each)
        # A policy comes with a full report, so until one asks for balance no other needs reading.
        if not (self._rounds or any(isinstance(each, ClusterReport) and each.policy for each in inputs)):
            return [report] if report.full else []
        self._read(inputs, now, report)
        self._patience_ends = self._memory.follow(self._pods, now.watermark)
        outputs: list[Output] = []
        for grid in self._cache.policy.grids:
            if grid.name in self._rounds and self._rounds[grid.name].due <= now.watermark and not now.stale:
                outputs += self._hold_round(grid, now.time, report)
                self._patience_ends = self._memory.follow(self._pods, now.watermark)
        report.moves = self._memory.take_news(everything=report.full)
        if report.full:
            report.node_loads = {
                node: heat for each in self._rounds.values() for node, heat in each.heat.items()
            }
        outputs += self._remarks.take()
        return [*outputs, report] if report.full or report.moves or report.node_loads else outputs

    def next_deadline(self) -> float | None:
        due = min([self._patience_ends, *(rounds.due for rounds in self._rounds.values())])
        return None if due == math.inf else due

    def _read(self, inputs: Sequence[Input], now: Now, report: BalancerReport) -> None:
        changes = self._cache.read(inputs)
        if changes.policy:
            self._follow_policy(now.time, report)
        for name, old in changes.nodes.items():
            if old and name not in self._cache.nodes:
                self._readings.drop(name)
        envelopes = (each for each in inputs if isinstance(each, Envelope))
        read = {
            reading.node.name: reading
            for _, instant in groupby(envelopes, key=lambda envelope: envelope.time)
            for reading in self._readings.take(instant, now.time)
        }
        for key, entry in list(self._memory.pending.items()) if read else ():
            if not entry.in_cluster and entry.move.node in read and read[entry.move.node].at > entry.read_at:
                self._memory.end(key, entry.move.at)
        for reading in read.values():
            self._call_round(reading, now.time)

    def _follow_policy(self, time: float, report: BalancerReport) -> None:
        self._readings.follow_policy()
        gauges = self._readings.gauges
        for grid in self._rounds.keys() - gauges.keys():
            report.node_loads |= dict.fromkeys(self._rounds.pop(grid).heat)
        for grid in gauges.keys() - self._rounds.keys():
            times = [entry.move.at for entry in self._memory.of_grid(grid).values()]
            moved_at = max(times, default=-math.inf)
            due = max(time, moved_at + gauges[grid].balance.interval) if times else math.inf
            self._rounds[grid] = _Rounds(moved_at, due)
        for key, entry in list(self._memory.pending.items()):
            if entry.grid not in gauges:
                self._memory.end(key, time, stayed=True)

    def _call_round(self, reading: Reading, time: float) -> None:
        """A round that moved nothing does not hold up a node that has only now been hot for long enough."""
        rounds, balance = self._rounds[reading.grid], self._readings.gauges[reading.grid].balance
        is_hot = reading.streak >= (1 if reading.is_after_gap else balance.samples)
        if is_hot or rounds.is_unsettled or reading.node.name in rounds.heat:
            last = rounds.moved_at if is_hot and reading.node.name not in rounds.heat else rounds.held_at
            rounds.due = min(rounds.due, max(time, max(last, rounds.moved_at) + balance.interval))
        if reading.is_first and (rounds.is_unsettled or balance.use_deviation_thresholds):
            rounds.due = min(rounds.due, max(time + GATHERS_FOR_S, rounds.moved_at + balance.interval))

    def _hold_round(self, grid: Grid, time: float, report: BalancerReport) -> list[Emit]:
        rounds, gauge, memory = self._rounds[grid.name], self._readings.gauges[grid.name], self._memory
        gauge.drop_stale(time, thoroughly=True)
        memory.forget_old(time)
        for key in pointless(gauge, self._cache, self._pods, memory.of_grid(grid.name)):
            memory.end(key, time, stayed=True)
        plan = Round(grid, gauge, self._cache, self._pods, memory.of_grid(grid.name), time).plan()
        for key, entry in plan.moves.items():
            memory.begin(key, entry)
        lately = [each for each in memory.of_grid(grid.name).values() if time < each.move.at + COOLS_FOR_S]
        awaited = _awaited(rounds.heat, gauge, time)
        kept = {node: rounds.heat[node] for node in awaited}
        self._tell_heat(rounds, _cooling(lately) | kept | plan.heat, time, report)
        ends = [gauge.of[node].at + FRESH_FOR_S for node in plan.heat] + [*awaited.values()]
        ends += [entry.move.at + COOLS_FOR_S for entry in lately]
        is_stuck = any(heat.reason != MOVING for heat in plan.heat.values())
        rounds.is_unsettled = is_stuck or any(entry.move.worker for entry in memory.pending.values())
        rounds.held_at, rounds.moved_at = time, time if plan.moves else rounds.moved_at
        rounds.due = max(min(ends, default=math.inf), time + gauge.balance.interval)
        moves = [entry.move for entry in plan.moves.values()]
        return [_eviction(move, plan.figures[move.node]) for move in moves if move.worker is None]

    def _tell_heat(
        self, rounds: _Rounds, heat: dict[str, NodeLoad], time: float, report: BalancerReport
    ) -> None:
        for node, old in (dict.fromkeys(heat) | rounds.heat).items():
            if (new := heat.get(node)) != old:
                report.node_loads[node] = new
                if new and new.over and new.reason not in (MOVING, old and old.reason):
                    self._remarks.add(node, new.reason, new.message, time)
        rounds.heat = heat


def _awaited(heat: dict[str, NodeLoad], gauge: Gauge, time: float) -> dict[str, float]:
    """The hot nodes that are seldom read, each with the time at which its next reading is overdue.

    They stay hot until then, so that the Grid's status does not flap between two readings.
    """
    seldom = [gauge.expired.get(node) for node, each in heat.items() if each.reason == TOO_FAR_APART]
    overdue = {last.node.name: last.at + last.gap_s + FRESH_FOR_S for last in seldom if last}
    return {node: at for node, at in overdue.items() if time < at}


def _cooling(entries: Sequence[Entry]) -> dict[str, NodeLoad]:
    grids = {entry.move.node: entry.grid for entry in entries if not entry.stayed}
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
