"""Explains why a task has not started, or why a pool has not grown."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import tzinfo

from sublet.adapters.display.text import counted, duration, listed, number, timestamp
from sublet.api.events import Placement
from sublet.api.policy import key_of
from sublet.api.policy.schedule import pool_at
from sublet.api.validation import closest, did_you_mean
from sublet.history.explain.levels import NextWorker, next_workers
from sublet.history.state.tasks import TrackedTask
from sublet.history.state.view import InstallationView
from sublet.history.state.workers import WorkerShape
from sublet.history.status import NoticeRow, flavor_rows, open_notices, tenant_row, window_rows


@dataclass
class WaitReasons:
    view: InstallationView
    tenant: str
    pool: str
    now: float
    zone: tzinfo

    def __post_init__(self) -> None:
        self._key = key_of(self.tenant, self.pool)
        self._workers = [worker for worker in self.view.workers.present() if worker.pool_key == self._key]
        self._shape = self._workers[-1].shape if self._workers else WorkerShape()

    def of_task(self, task: TrackedTask) -> Iterator[str]:
        tenants = self.view.policy.tenant_named
        if tenants and self.tenant not in tenants:
            yield f"There is no Tenant named {self.tenant}.{did_you_mean(closest(self.tenant, tenants))}"
        elif refusal := self.view.policy.why_no_tasks(self.tenant):
            yield refusal
        elif task.is_pod:
            yield from self._of_own_pod(task)
        elif task.placement:
            yield from self._of_placed_task(task, task.placement)
        elif not self.pool:
            yield "No event says which pool it went to."
            yield from self.problems()
        else:
            yield self._queue_position(task)
            yield from self.of_pool()

    def of_pool(self) -> Iterator[str]:
        busy = self.view.tasks.on_worker
        # If the application sends no `task-started`, every worker would look idle.
        if any(worker.key in busy for worker in self._workers) and not self.view.has_selector(self._key):
            ready = [worker for worker in self._workers if worker.state == "ready" and not worker.notice]
            if idle := sum(worker.key not in busy and not worker.dedicated for worker in ready):
                yield f"The pool has {counted(idle, 'idle worker')}, to which its queue has given nothing."
        yield from self._capacity_on_the_way()
        summary = self.view.cache.pool_summaries.get(self._key)
        if summary and "scaler" in self.view.reporting:
            # Count the workers from events, because the scaler's count includes replicas that have no pod.
            has = f"The pool has {counted(len(self._workers), 'worker')}"
            yield f"{has}, wants {summary.wanted:,}, and its share is {summary.share:,}. {summary.message}"
        else:
            yield from self._limits()
        if self._has_levels_or_flavors():
            yield from (each.sentence for each in self._next_workers())
        yield from self._windows()
        yield from self.problems()

    def problems(self) -> Iterator[str]:
        """Describe a lag, an unread queue, failing pods, and a reservation that is overdue or cut."""
        yield from filter(None, [self.view.lag_warning(self.tenant), self.view.demand_warning(self._key)])
        failures = [worker.failure for worker in self._workers if worker.failure]
        for reason, workers in Counter(each.failure for each in failures).items():
            example = next(each for each in failures if each.failure == reason)
            yield f"{counted(workers, 'worker')} cannot run ({reason}). {example.message}"
        row = tenant_row(self.view, self.tenant, self.now)
        if row.overdue_pool == self.pool:
            yield f"It has waited longer than promised for its reserved room. {row.message}"
        for level in self.view.tree.path(self.tenant):
            yield from self._not_in_force(level)

    def _not_in_force(self, level: str) -> Iterator[str]:
        row = tenant_row(self.view, level, self.now)
        parts = []
        if row.reserved is not None and row.in_force is not None and row.in_force < row.reserved:
            parts.append(f"{number(row.in_force)} of the {counted(row.reserved, 'core')}")
        for flavor in flavor_rows(self.view, level, self.now):
            resource, (reserved, in_force, *_) = flavor.shown()
            if in_force < reserved and "@" in resource:
                parts.append(f"{number(in_force)} of the {number(reserved)} {resource}")
        if parts:
            why = f" {row.message}" if row.overdue_pool is None else ""
            yield f"In force are {listed(parts)} that {level} reserves.{why}"

    def _has_levels_or_flavors(self) -> bool:
        return bool(self.view.tree.position(self.tenant).parent or self.view.flavored_names(self.tenant))

    def _next_workers(self) -> list[NextWorker]:
        pool = self.view.policy.pool_keyed.get(self._key)
        return list(next_workers(self.view, pool, self._shape, self.now)) if pool else []

    def _windows(self) -> Iterator[str]:
        for level in self.view.tree.path(self.tenant):
            if window := min(window_rows(self.view, level, self.now), key=lambda w: w.opens, default=None):
                dates = (
                    f"From {timestamp(window.opens, self.zone)} until {timestamp(window.closes, self.zone)}"
                )
                yield f"{dates}, a window of {level} reserves {window.amounts()}."

    def _queue_position(self, task: TrackedTask) -> str:
        view = self.view
        ahead = sum(
            _queue_order(other) < _queue_order(task) and view.pool_of(other) == self.pool
            for other in view.tasks.known.values()
            if other.state == "waiting" and other.tenant == task.tenant
        )
        place = f"It has {counted(ahead, 'task')} ahead of it" if ahead else "It is first in line"
        if task.is_pod or self.view.policy.uses_sublets_queue(self.tenant):
            return f"{place}."
        return f"{place} by priority and age, though the order is up to the application's queue."

    def _capacity_on_the_way(self) -> Iterator[str]:
        if starting := [each for each in self._workers if each.state == "starting" and not each.failure]:
            unbound = sum(worker.node is None for worker in starting)
            nodeless = f", {unbound:,} with no node yet" if unbound else ""
            yield f"It waits for {counted(len(starting), 'worker')} to start{nodeless}."
        claims: defaultdict[tuple[str | None, str | None], list[NoticeRow]] = defaultdict(list)
        for each in open_notices(self.view):
            if each.claimant == self.tenant:
                claims[each.department, each.flavor].append(each)
        for (department, flavor), notices in claims.items():
            room = f"room on {flavor} nodes" if flavor else "room"
            whose = f" for department {department}" if department else ""
            victims = listed(sorted({each.tenant for each in notices}))
            due = notices[-1].deadline
            yield (
                f"It waits for {room} that {self.tenant} is taking back{whose}: notice is out to "
                f"{counted(len(notices), 'worker')} of {victims}. Any that is still needed is evicted by "
                f"{timestamp(due, self.zone)}, in {duration(due - self.now)}."
            )
        evicted = [worker.notice for worker in self.view.workers.present() if worker.evicted]
        if going := sum(notice is not None and notice.claimant == self.tenant for notice in evicted):
            yield f"It waits for {counted(going, 'evicted worker')} to go."

    def _of_own_pod(self, task: TrackedTask) -> Iterator[str]:
        view = self.view
        if (worker := view.workers.known.get(task.key)) and worker.is_present:
            yield f"It is starting on {worker.node}." if worker.node else "It has room, and waits for a node."
            yield from self.problems()
            return
        terms = task.submission.own_pod if task.submission else None
        yield self._queue_position(task)
        if terms and terms.gang and terms.gang_size:
            yield f"It starts only with the whole gang {terms.gang}, of {counted(terms.gang_size, 'pod')}."
        seen = view.cache.worker_pods.get(task.key) if "scaler" in view.reporting else None
        if seen and (wait := view.cache.pod_waits.get(seen.waits_as)):
            yield wait.message
        else:
            if terms and not terms.preemptible:
                yield f"It is not preemptible, so it runs only inside the reservation of {self.tenant}."
            self._shape = (
                WorkerShape(frozenset(task.submission.requests.items())) if task.submission else self._shape
            )
            yield from self._limits()
        yield from self._capacity_on_the_way()
        yield from self.problems()

    def _of_placed_task(self, task: TrackedTask, placement: Placement) -> Iterator[str]:
        view = self.view
        _, hold = view.holds.get(task.key, (0, None))
        if hold and hold.state == "draining":
            left = [w.name for node in hold.nodes for w in view.workers.on_node.get(node, {}).values()]
            yield f"It waits for {listed(hold.nodes)} to drain" + (f" of {listed(left)}." if left else ".")
        elif hold:
            yield f"It has been granted {listed(hold.nodes)}."
        elif "scaler" not in view.reporting:
            nodes = f"nodes that match {placement.select}" if placement.select else "nodes"
            yield f"It needs room of its own on {nodes}. Only a running scaler can say what is in the way."
        elif delay := view.cache.delays.get(task.key):
            yield delay.message
        elif allocation := view.cache.allocations.get(task.key):
            yield f"It is to run on {listed(allocation.hosts)}."
        yield from self._capacity_on_the_way()
        yield from self.problems()

    def _limits(self) -> Iterator[str]:
        """With no report from the scaler, infer what limits the pool from the policy and the events."""
        view = self.view
        policy = self.view.policy
        row = tenant_row(view, self.tenant, self.now)
        pool = policy.pool_keyed.get(self._key)
        if pool is None or row.reserved is None or row.in_force is None or row.held is None:
            yield "Its share and its limits are unknown, with no report from the scaler and no policy."
            return
        grid = policy.grid_of[self.tenant]
        size = view.worker_amount(self._key, self._shape, "cpu")
        limit = policy.tenant_named[self.tenant].spec.borrow_limit.get("cpu")
        in_grid = sum(
            view.held(tenant.name) for tenant in policy.tenants_of(grid) if tenant.spec.parent is None
        )
        is_full = in_grid + size > grid.spec.capacity.get("cpu", math.inf)
        yield f"{self.tenant} holds {counted(row.held, 'core')}, and has reserved {number(row.reserved)}."
        most = pool_at(pool.spec, self.now)[0].max_replicas
        if pool.spec.paused or grid.spec.paused:
            yield "The pool or its grid is paused."
        elif most is not None and len(self._workers) >= most:
            origin = "" if most == pool.spec.max_replicas else ", which its schedule sets"
            yield f"The pool is at its maxReplicas of {most:,}{origin}."
        elif (
            limit is not None and not self._has_levels_or_flavors() and row.held + size > row.in_force + limit
        ):
            yield f"Another worker would pass its borrowLimit of {counted(limit, 'core')}."
        elif is_full and all(each.is_borrowed for each in self._next_workers()):
            yield "The grid is full, and only reserved room is taken back, so a worker must finish first."


def _queue_order(task: TrackedTask) -> tuple[bool, int, int]:
    """Order tasks as Sublet's queue does: interrupted tasks first, then by priority, then by age."""
    return (task.started_at is None, -task.record.priority, task.number)
