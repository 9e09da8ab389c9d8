"""Counts core-hours by tenant and period, for `sublet usage`. These are the measures:

reserved  by the policy and its schedules, as far as that was in force
used      held by workers, from `starting` until `gone`, and by granted holds
busy      the part of that in which tasks ran
borrowed  used beyond the reservation
lent      the part of the reservation that others used
lost      the part of `busy` that went to attempts which were evicted, or lost their worker

A department's measures cover its subtree. Resources that count by flavor are measured in the same way.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from typing import Literal, NamedTuple

from sublet.accounting.amounts import flavored_names
from sublet.accounting.tree import TreePosition
from sublet.api.envelope import Envelope
from sublet.api.events import HoldChanged, Reservation, WorkerChanged
from sublet.api.policy import Grid, key_of
from sublet.api.policy.flavors import with_totals
from sublet.controllers.framework.resources import ONE
from sublet.history.accounts import lending_accounts
from sublet.history.state.tasks import WorkerRun
from sublet.history.state.view import InstallationView
from sublet.history.state.workers import WorkerShape
from sublet.history.status import unknown_sizes

MEASURES = ("reserved", "used", "busy", "lent", "borrowed", "lost")
MOST_PERIODS = 100_000

Unit = Literal["hour", "day", "month"]


class UsageRow(NamedTuple):
    start: float
    end: float
    tenant: str
    position: TreePosition
    resource: str
    hours: dict[str, float]


class UsageCounter:
    def __init__(self, view: InstallationView, edges: Sequence[float]) -> None:
        """Each period lies between two `edges`. Events must come in time order, and go on to the `view`."""
        self._view = view
        self._policy = view.policy
        self._edges = edges
        self._tenants = {
            grid.name: view.tree.in_order(each.name for each in self._policy.tenants_of(grid))
            for grid in self._policy.grids
        }
        self._resources = {
            grid.name: list(dict.fromkeys(["cpu", *flavored_names(self._policy, grid)]))
            for grid in self._policy.grids
        }
        self._seconds: defaultdict[tuple[int, str, str, str], float] = defaultdict(float)
        """By period, tenant, resource and measure."""
        self._time = edges[0]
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
        tree = self._view.tree
        rows = []
        for period, (start, end) in enumerate(pairwise(self._edges)):
            for tenant in tree.in_order(self._policy.tenant_named):
                for resource in self._resources_of(tenant):
                    hours = {each: self._seconds[period, tenant, resource, each] / 3600 for each in MEASURES}
                    if resource == "cpu" or any(hours.values()):
                        rows.append(UsageRow(start, end, tenant, tree.position(tenant), resource, hours))
        return rows

    def _resources_of(self, tenant: str) -> list[str]:
        return self._resources[grid.name] if (grid := self._policy.grid_of.get(tenant)) else ["cpu"]

    def _advance_to(self, time: float) -> None:
        if self._time < (time := min(time, self._edges[-1])):
            self.unknown.update(dict.fromkeys(unknown_sizes(self._view)))
        while self._time < time:
            until = min(time, self._view.schedule.at(self._time)[1])
            for grid in self._policy.grids:
                for tenant, resource, measure, amount in self._rates(grid):
                    self._spread((tenant, resource, measure), amount, self._time, until)
            self._time = until

    def _rates(self, grid: Grid) -> Iterator[tuple[str, str, str, float]]:
        """Yield (tenant, resource, measure, amount) at the current time."""
        view = self._view
        capacity = {resource: self._capacity(grid, resource) for resource in self._resources[grid.name]}
        for resource, accounts in lending_accounts(
            view, self._tenants[grid.name], self._time, capacity
        ).items():
            for name, account in accounts.items():
                yield name, resource, "reserved", (view.in_force(name, self._time) or {}).get(resource, 0)
                yield name, resource, "used", account.used
                yield name, resource, "borrowed", account.borrowed
                yield name, resource, "lent", account.lent

    def _capacity(self, grid: Grid, resource: str) -> float:
        """If no capacity is stated or reported, return 0, so that all borrowing counts as lent by someone."""
        if resource in (stated := with_totals(grid.spec.capacity, grid.spec.flavors)):
            return stated[resource]
        summaries = self._view.cache.pool_summaries
        keys = (pool.key for tenant in self._tenants[grid.name] for pool in self._policy.pools_of[tenant])
        return next((summaries[key].capacity.get(resource, 0) / ONE for key in keys if key in summaries), 0)

    def _count_run(self, run: WorkerRun) -> None:
        view = self._view
        task = run.task
        worker = view.workers.known.get(key_of(task.tenant, run.worker))
        key = worker.pool_key if worker else key_of(task.tenant, view.pool_of(task))
        if task.is_pod or (worker and worker.dedicated):
            slots = 1
        elif pool := self._policy.pool_keyed.get(key):
            slots = pool.spec.worker.concurrency
        else:
            return
        for resource in self._resources_of(task.tenant):
            amount = view.worker_amount(key, worker.shape if worker else WorkerShape(), resource) / slots
            for level in view.tree.path(task.tenant):
                for measure in ("busy", "lost") if run.lost else ("busy",):
                    self._spread((level, resource, measure), amount, run.began, run.ended)

    def _spread(self, key: tuple[str, str, str], amount: float, start: float, end: float) -> None:
        edges = self._edges
        for period in range(max(0, bisect_right(edges, start) - 1), len(edges) - 1):
            if not amount or edges[period] >= end:
                return
            overlap_s = min(end, edges[period + 1]) - max(start, edges[period])
            self._seconds[period, *key] += amount * overlap_s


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
