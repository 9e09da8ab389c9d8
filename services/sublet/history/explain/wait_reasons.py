"""What a waiting task waits for."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo

from sublet.adapters.display.text import counted, duration, listed, number, timestamp
from sublet.api.events import Placement
from sublet.api.policy import key_of
from sublet.history.state.tasks import TrackedTask
from sublet.history.state.view import InstallationView
from sublet.history.status import open_notices, tenant_row


class WaitReasons:
    def __init__(self, view: InstallationView, tenant: str, pool: str, now: float, zone: tzinfo) -> None:
        self._view, self._tenant, self._pool, self._now, self._zone = view, tenant, pool, now, zone
        self._key = key_of(tenant, pool)
        self._workers = [worker for worker in view.workers.present() if worker.pool_key == self._key]

    def of_task(self, task: TrackedTask) -> Iterator[str]:
        if task.submission and task.submission.placement:
            yield from self._placing(task, task.submission.placement)
        elif not self._pool:
            yield "No event says which pool it went to."
        else:
            yield self._line(task)
            yield from self.of_pool()

    def of_pool(self) -> Iterator[str]:
        busy = self._view.tasks.on_worker
        # Without `task-started`, idle cannot be told from busy.
        if any(worker.key in busy for worker in self._workers):
            ready = [worker for worker in self._workers if worker.state == "ready" and not worker.notice]
            if idle := sum(worker.key not in busy and not worker.dedicated for worker in ready):
                yield f"The pool has {counted(idle, 'idle worker')}, to which its queue has given nothing."
        yield from self._coming()
        standing = self._view.cache.pool_summaries.get(self._key)
        if standing and "scaler" in self._view.reporting:
            # The scaler's own count includes replicas that have no pod.
            has = f"The pool has {counted(len(self._workers), 'worker')}"
            yield f"{has}, wants {standing.wanted:,}, and its share is {standing.share:,}. {standing.message}"
        else:
            yield from self._limits()
        yield from self.troubles()

    def troubles(self) -> Iterator[str]:
        """What Kubernetes says of the pool's failing pods, and what the scaler says of its reservation."""
        failures = [worker.failure for worker in self._workers if worker.failure]
        for reason, workers in Counter(each.failure for each in failures).items():
            example = next(each for each in failures if each.failure == reason)
            yield f"{counted(workers, 'worker')} cannot run ({reason}). {example.message}"
        row = tenant_row(self._view, self._tenant, self._now)
        if row.overdue_pool == self._pool:
            yield f"It has waited longer than promised for its reserved room. {row.message}"
        if row.reserved is not None and row.in_force is not None and row.in_force < row.reserved:
            part = (
                f"{number(row.in_force)} of the {counted(row.reserved, 'core')} that {self._tenant} reserves"
            )
            yield f"In force are {part}." + (f" {row.message}" if row.overdue_pool is None else "")

    def _line(self, task: TrackedTask) -> str:
        view = self._view
        ahead = sum(
            _turn(other) < _turn(task) and view.pool_of(other) == self._pool
            for other in view.tasks.known.values()
            if other.state == "waiting" and other.tenant == task.tenant
        )
        place = f"It has {counted(ahead, 'task')} ahead of it" if ahead else "It is first in line"
        if self._view.policy.uses_sublets_queue(self._tenant):
            return f"{place}."
        return f"{place} by priority and age, though the order is up to the application's queue."

    def _coming(self) -> Iterator[str]:
        if starting := [
            worker for worker in self._workers if worker.state == "starting" and not worker.failure
        ]:
            unbound = sum(worker.node is None for worker in starting)
            nodeless = f", {unbound:,} with no node yet" if unbound else ""
            yield f"It waits for {counted(len(starting), 'worker')} to start{nodeless}."
        if notices := [each for each in open_notices(self._view) if each.claimant == self._tenant]:
            victims, due = listed(sorted({each.tenant for each in notices})), notices[-1].deadline
            yield (
                f"It waits for room that {self._tenant} is taking back: notice is out to "
                f"{counted(len(notices), 'worker')} of {victims}. Any that is still needed is evicted by "
                f"{timestamp(due, self._zone)}, in {duration(due - self._now)}."
            )
        evicted = [worker.notice for worker in self._view.workers.present() if worker.evicted]
        if going := sum(notice is not None and notice.claimant == self._tenant for notice in evicted):
            yield f"It waits for {counted(going, 'evicted worker')} to go."

    def _placing(self, task: TrackedTask, placement: Placement) -> Iterator[str]:
        view = self._view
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
        yield from self._coming()
        yield from self.troubles()

    def _limits(self) -> Iterator[str]:
        """Without the scaler's word, what the policy and the events show."""
        view, policy = self._view, self._view.policy
        row, pool = tenant_row(view, self._tenant, self._now), policy.pool_keyed.get(self._key)
        if pool is None or row.reserved is None or row.in_force is None or row.held is None:
            yield "Its share and its limits are unknown, with no word from the scaler and none in a policy."
            return
        newest_cpu = self._workers[-1].cpu if self._workers else None
        grid, size = policy.grid_of[self._tenant], view.worker_cores(self._key, newest_cpu) or 0
        limit = policy.tenant_named[self._tenant].spec.borrow_limit.get("cpu")
        in_grid = sum(view.held(tenant.name) for tenant in policy.tenants_of(grid))
        yield f"{self._tenant} holds {counted(row.held, 'core')}, and has reserved {number(row.reserved)}."
        if pool.spec.paused or grid.spec.paused:
            yield "The pool or its grid is paused."
        elif pool.spec.max_replicas is not None and len(self._workers) >= pool.spec.max_replicas:
            yield f"The pool is at its maxReplicas of {pool.spec.max_replicas:,}."
        elif limit is not None and row.held + size > row.in_force + limit:
            yield f"Another worker would pass its borrowLimit of {counted(limit, 'core')}."
        elif row.held + size > row.in_force and in_grid + size > grid.spec.capacity.get(
            "cpu", in_grid + size
        ):
            yield "The grid is full, and only reserved room is taken back, so a worker must finish first."


def _turn(task: TrackedTask) -> tuple[bool, int, int]:
    """A task that was interrupted goes first."""
    return (task.started_at is None, -task.priority, task.number)
