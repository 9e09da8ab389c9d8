"""The balancer's controller. It takes in pods and readings, and runs each grid's round when that is due."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from sublet.api.envelope import Envelope
from sublet.api.policy import Grid
from sublet.controllers.balancer.moves import MoveLog
from sublet.controllers.balancer.pods import PodIndex
from sublet.controllers.balancer.readings import LoadReading, ReadingCache
from sublet.controllers.balancer.rounds import GridRounds
from sublet.controllers.balancer.snapshot import GridSnapshot
from sublet.controllers.balancer.warning_limiter import WarningLimiter
from sublet.controllers.framework import slices
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import AT_ONCE, Input, Now, Output, Resync, Shard
from sublet.controllers.framework.messages.balancer import BalancerReport, PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.store import Store


class Balancer:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._cache = Cache()
        self._pods = PodIndex()
        self._warnings = WarningLimiter()
        self._readings = ReadingCache(self._cache, self._pods, self._warnings)
        self._moves = MoveLog(store)
        self._rounds: dict[str, GridRounds] = {}
        self._next_overdue = math.inf
        self._slices = slices.SlicedSteps(self._run)

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        return self._slices.step(inputs, now)

    def _run(self, inputs: Sequence[Input], now: Now) -> Iterator[Output | slices.Pause]:
        report = BalancerReport(full=any(isinstance(each, Resync) for each in inputs))
        for each in inputs:
            if isinstance(each, PodInventory):
                self._pods.apply(each)
            elif isinstance(each, ClusterReport) and each.full:
                self._pods.end_resync()
        # Skip all work until a policy turns balancing on. That policy arrives with a full report.
        if not (self._rounds or any(isinstance(each, ClusterReport) and each.policy for each in inputs)):
            yield from [report] if report.full else []
            return
        yield from self._read(inputs, now, report)
        self._next_overdue = self._moves.end_finished(self._pods, now.watermark)
        for grid in self._cache.policy.grids:
            if (rounds := self._rounds.get(grid.name)) is None:
                continue
            if rounds.due <= now.watermark and not (now.stale or self._pods.is_resyncing):
                yield from rounds.run(self._snapshot(grid, now.time), self._warnings)
                self._next_overdue = self._moves.end_finished(self._pods, now.watermark)
            report.node_loads |= rounds.loads.take_delta(full=report.full)
        report.moves = self._moves.reported.take_delta(full=report.full)
        yield from self._warnings.take()
        if report.full or report.moves or report.node_loads:
            yield report

    def next_deadline(self) -> float | None:
        if self._slices.is_behind:
            return AT_ONCE
        due = min([self._next_overdue, *(rounds.due for rounds in self._rounds.values())])
        return None if due == math.inf else due

    def _read(self, inputs: Sequence[Input], now: Now, report: BalancerReport) -> Iterator[slices.Pause]:
        changes = self._cache.read(inputs)
        if changes.policy:
            self._apply_policy(now.time, report)
        for name, old in changes.nodes.items():
            if old and name not in self._cache.nodes:
                self._readings.drop(name)
        envelopes = (each for each in inputs if isinstance(each, Envelope))
        read: dict[str, LoadReading] = {}
        pods = 0
        for _, instant in groupby(envelopes, key=lambda envelope: envelope.time):
            if pods >= slices.PODS_PER_SLICE:
                pods = 0
                yield slices.PAUSE
            for reading in self._readings.add(instant, now.time):
                read[reading.node.name] = reading
                pods += 1 + len(reading.pods)
        # No pod inventory can show that a pod has left a node outside the cluster, so its next reading does.
        for key, record in list(self._moves.pending.items()) if read else ():
            latest = read.get(record.move.node)
            if not record.in_cluster and latest and latest.at > record.read_at:
                self._moves.end(key, record.move.at)
        for reading in read.values():
            balance = self._readings.by_grid[reading.grid].balance
            self._rounds[reading.grid].schedule(reading, balance, now.time)

    def _apply_policy(self, time: float, report: BalancerReport) -> None:
        self._readings.apply_policy()
        by_grid = self._readings.by_grid
        for grid in self._rounds.keys() - by_grid.keys():
            loads = self._rounds.pop(grid).loads
            report.node_loads |= {} if report.full else dict.fromkeys(loads.rows)
        for grid in by_grid.keys() - self._rounds.keys():
            self._rounds[grid] = GridRounds(grid, by_grid[grid].balance.interval, self._moves, time)
        for key, record in list(self._moves.pending.items()):
            if record.grid not in by_grid:
                self._moves.end(key, time, stayed=True)

    def _snapshot(self, grid: Grid, time: float) -> GridSnapshot:
        readings = self._readings.by_grid[grid.name]
        readings.drop_stale(time, scan_all=True)
        self._moves.forget_old(time)
        return GridSnapshot(grid, readings, self._cache, self._pods, self._moves.of_grid(grid.name), time)
