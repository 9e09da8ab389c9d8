"""Ends a gang's attempt, when its workers report an outcome or when a lease or a time limit runs out."""

from collections.abc import Iterator

from sublet.api.units import format_duration
from sublet.controllers.framework.controller import Now, earliest
from sublet.controllers.framework.timers import TenantTimers, Timers
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.tasks.endings import AttemptEnd, TaskEnding, lease_expired, timed_out
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.store import TaskStore

READY_WITHIN_S = 600
SUBMITTER = ""
"""The holder of a bare hold's lease. Every other holder is a worker, keyed by its pod name."""
_RECLAIMED = AttemptEnd("failed", "Reclaimed", "Its nodes were borrowed, and are taken back.")


class GangAttempts:
    def __init__(
        self, context: StepContext, tasks: TaskStore, lifecycle: TaskLifecycle, backends: Backends
    ) -> None:
        self._context = context
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._lifecycle = lifecycle
        self._backends = backends
        self._leases: dict[str, dict[str, float]] = {}
        """By task and holder, when each lease runs out, earliest first. A restart renews them all."""
        self._timers = TenantTimers()
        self._reclaims = Timers[str]()
        """When each bare hold on borrowed nodes must end. Its tenant cannot put that off by lagging."""
        self.started_at = 0.0
        """When this ledger took its first step."""

    def worker_finished(self, key: str, worker: str, end: AttemptEnd) -> None:
        """The attempt ends with the first failure, or with the last success. Its result is worker 0's."""
        record, workers = self._gangs.records[key], self._tasks.records[key].workers
        progress = record.progress
        if worker in progress.succeeded:
            return
        if end.peak_memory is not None:
            progress.peak_memory = max(end.peak_memory, progress.peak_memory or 0)
        if end.outcome == "succeeded":
            progress.succeeded.add(worker)
            progress.result = end.result if worker == workers[0] else progress.result
            self._gangs.save(key, record)
            if len(progress.succeeded) < len(workers):
                return
            end = end._replace(result=progress.result)
        self.end(key, end._replace(peak_memory=progress.peak_memory))

    def end(self, key: str, end: AttemptEnd) -> None:
        gang, backend = self._gangs.records[key].gang, self._backends.of_task(key)
        if gang.placement.bare:  # No queue retries a bare hold.
            outcome = "failed" if end.outcome == "evicted" else end.outcome
            self._lifecycle.close(key, TaskEnding(outcome, end.reason, end.message), gang.cause)
            backend.sync(key)
        else:
            backend.end_gang_attempt(key, end)

    def renew(self, key: str, holder: str) -> None:
        if self._leases.get(key, {}).pop(holder, None) is not None:
            self._leases[key][holder] = self._context.now.time + self._context.tenant_spec(key).lease
            self._set_timer(key)

    def sync_leases(self, key: str) -> None:
        """Bring a task's leases and timer into line with its gang record."""
        known = self._leases.pop(key, {})
        fresh = self._context.now.time + self._context.tenant_spec(key).lease
        if leases := [(holder, known.get(holder, fresh)) for holder in self._holders(key)]:
            self._leases[key] = dict(sorted(leases, key=lambda lease: lease[1]))
        self._set_timer(key)

    def next_due(self) -> float | None:
        return earliest([self._timers.next_due(), self._reclaims.next_due()])

    def expire(self, now: Now) -> None:
        for key in self._timers.pop_due(now, self._context.turns.pace("gang")):
            self.sync_leases(key)
            if (limit := self._first_limit(key)) and limit[0] <= self._context.watermark_of(key):
                self._end_overdue(key, limit[1])
        for key in self._reclaims.pop_due(now.watermark):
            self.sync_leases(key)
            if (deadline := self._reclaimed_at(key)) is not None and deadline <= now.watermark:
                self._end_overdue(key, _RECLAIMED)

    def _end_overdue(self, key: str, end: AttemptEnd) -> None:
        self._timers.cancel(key)
        self._reclaims.cancel(key)
        self.end(key, end)

    def _reclaimed_at(self, key: str) -> float | None:
        record = self._gangs.records.get(key)
        return (
            record.allocation.deadline
            if record and record.allocation and record.gang.placement.bare
            else None
        )

    def _holders(self, key: str) -> list[str]:
        """Only a worker that has claimed holds a lease. A Job needs none, as it ends with its pod."""
        if (record := self._gangs.records.get(key)) is None:
            return []
        if record.gang.placement.bare:
            return [SUBMITTER]
        return [worker for worker in record.progress.claims if worker not in record.progress.succeeded]

    def _set_timer(self, key: str) -> None:
        limit = self._first_limit(key)
        self._timers.set(key, limit[0] if limit else None)
        self._reclaims.set(key, self._reclaimed_at(key))

    def _first_limit(self, key: str) -> tuple[float, AttemptEnd] | None:
        return min(self._time_limits(key), default=None, key=lambda limit: limit[0])

    def _time_limits(self, key: str) -> Iterator[tuple[float, AttemptEnd]]:
        if (record := self._gangs.records.get(key)) is None:
            return
        allocation, gang, lease_s = record.allocation, record.gang, self._context.tenant_spec(key).lease
        if gang.running and (timeout := record.event.timeout):
            yield self._tasks.records[key].at + timeout, timed_out(timeout)
        if allocation and not gang.running:
            message = f"Its workers were not all ready within {format_duration(READY_WITHIN_S)}."
            # After a restart of the ledger, the workers need time to send their claims again.
            due = max(record.seated_at + READY_WITHIN_S, self.started_at + min(lease_s, READY_WITHIN_S))
            yield due, AttemptEnd("failed", "WorkersNotReady", message)
        if leases := self._leases.get(key):
            holder, until = next(iter(leases.items()))
            who = "Its submitter" if holder == SUBMITTER else f"Worker {holder}"
            yield until, lease_expired(who, lease_s)
