"""Counts core-hours by tenant and period, for `sublet usage`. These are the measures:

reserved  by the policy and its schedules, as far as that was in force
used      held by workers, from `starting` until `gone`, and by granted holds
busy      the part of that in which tasks ran
borrowed  used beyond the reservation
lent      the part of the reservation that others used
lost      the part of `busy` that went to attempts which were evicted, or lost their worker
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from typing import Literal, NamedTuple

from sublet.api.envelope import Envelope
from sublet.api.events import HoldChanged, Reservation, WorkerChanged
from sublet.api.policy import Grid, key_of
from sublet.api.policy.schedule import reserved_at
from sublet.controllers.framework.resources import ONE
from sublet.history.state.tasks import WorkerRun
from sublet.history.state.view import InstallationView
from sublet.history.status import unknown_sizes

MEASURES = ("reserved", "used", "busy", "lent", "borrowed", "lost")
MOST_PERIODS = 100_000

Unit = Literal["hour", "day", "month"]


class UsageRow(NamedTuple):
    start: float
    end: float
    tenant: str
    core_hours: dict[str, float]


class UsageCounter:
    def __init__(self, view: InstallationView, edges: Sequence[float]) -> None:
        """Each period lies between two `edges`. Events must come in time order, and go on to the `view`."""
        self._view = view
        self._policy = view.policy
        self._edges = edges
        self._core_s: defaultdict[tuple[int, str, str], float] = defaultdict(float)
        self._time = edges[0]
        self._reserved_until = -math.inf
        """When a schedule next changes a reservation."""
        self.unknown: dict[str, None] = {}
        """A sentence for each thing that could not be counted."""
        view.tasks.on_run_end = self._count_run

    def on_event(self, envelope: Envelope) -> None:
        if isinstance(envelope.event, WorkerChanged | HoldChanged | Reservation):
            self._advance_to(envelope.time)
        self._view.on_event(envelope)

    def close(self, now: float) -> list[UsageRow]:
        self._advance_to(self._edges[-1])
        for task in self._view.tasks.known.values():
            for worker, began in task.running.items():
                self._count_run(WorkerRun(task, worker, began, now, lost=False))
        return [
            UsageRow(
                start, end, tenant, {each: self._core_s[period, tenant, each] / 3600 for each in MEASURES}
            )
            for period, (start, end) in enumerate(pairwise(self._edges))
            for tenant in self._policy.tenant_named
        ]

    def _advance_to(self, time: float) -> None:
        if self._time < (time := min(time, self._edges[-1])):
            self.unknown.update(dict.fromkeys(unknown_sizes(self._view)))
        while self._time < time:
            if self._time >= self._reserved_until:
                changes = (reserved_at(tenant.spec, self._time)[1] for tenant in self._policy.tenants)
                self._reserved_until = min(changes, default=math.inf)
            until = min(time, self._reserved_until)
            for grid in self._policy.grids:
                for tenant, measure, cores in self._rates(grid):
                    self._spread(tenant, measure, cores, self._time, until)
            self._time = until

    def _rates(self, grid: Grid) -> Iterator[tuple[str, str, float]]:
        """Yield (tenant, measure, cores) at the current time.

        Borrowers use unreserved capacity first, and then each lender's idle cores in proportion.
        """
        idle = {}
        borrowed = 0.0
        unreserved = self._capacity(grid)
        for tenant in self._policy.tenants_of(grid):
            name = tenant.name
            reserved = self._view.in_force(name, self._time) or 0
            used = self._view.held(name)
            beyond = max(0, used - reserved)
            yield from ((name, "reserved", reserved), (name, "used", used), (name, "borrowed", beyond))
            idle[name] = min(max(0, reserved - used), tenant.spec.lend_limit.get("cpu", math.inf))
            borrowed += beyond
            unreserved -= reserved
        if all_idle := sum(idle.values()):
            part = min(1, max(0, borrowed - max(0, unreserved)) / all_idle)
            yield from ((name, "lent", cores * part) for name, cores in idle.items())

    def _capacity(self, grid: Grid) -> float:
        """If no capacity is stated or reported, return 0, so that all borrowing counts as lent by someone."""
        if "cpu" in grid.spec.capacity:
            return grid.spec.capacity["cpu"]
        summaries = self._view.cache.pool_summaries
        pools_of = self._policy.pools_of
        keys = (pool.key for tenant in self._policy.tenants_of(grid) for pool in pools_of[tenant.name])
        return next((summaries[key].capacity.get("cpu", 0) / ONE for key in keys if key in summaries), 0)

    def _count_run(self, run: WorkerRun) -> None:
        view = self._view
        task = run.task
        worker = view.workers.known.get(key_of(task.tenant, run.worker))
        key = worker.pool_key if worker else key_of(task.tenant, view.pool_of(task))
        if (pool := self._policy.pool_keyed.get(key)) is None:
            return
        slots = 1 if worker and worker.dedicated else pool.spec.worker.concurrency
        cores = view.worker_cores(key, worker.cpu if worker else None) or 0
        for measure in ("busy", "lost") if run.lost else ("busy",):
            self._spread(task.tenant, measure, cores / slots, run.began, run.ended)

    def _spread(self, tenant: str, measure: str, cores: float, start: float, end: float) -> None:
        edges = self._edges
        for period in range(max(0, bisect_right(edges, start) - 1), len(edges) - 1):
            if not cores or edges[period] >= end:
                return
            overlap_s = min(end, edges[period + 1]) - max(start, edges[period])
            self._core_s[period, tenant, measure] += cores * overlap_s


def period_edges(start: float, end: float, unit: Unit | None, zone: tzinfo) -> list[float]:
    """Return `start`, `end`, and every time between them at which a period begins."""
    found = [start]
    while unit and (edge := _next_edge(found[-1], unit, zone)) < end:
        found.append(edge)
        if len(found) > MOST_PERIODS:
            raise ValueError(f"That is more than {MOST_PERIODS:,} periods. Narrow it with --from and --to.")
    return [*found, end]


def _next_edge(time: float, unit: Unit, zone: tzinfo) -> float:
    local = datetime.fromtimestamp(time, zone)
    if unit == "hour":
        # Count elapsed time, so that the hour that repeats when summer time ends is a period of its own.
        return time // 1 - local.minute * 60 - local.second + 3600
    day = local.date() + timedelta(days=1)
    if unit == "month":
        day = (local.date().replace(day=28) + timedelta(days=4)).replace(day=1)
    return datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()
