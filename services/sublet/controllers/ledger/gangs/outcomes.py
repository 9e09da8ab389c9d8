"""How the attempt of a task with a placement ends: on its workers' word, or when time is up."""

from collections.abc import Iterable

from sublet.api.units import format_duration
from sublet.controllers.ledger.alarms import Alarms
from sublet.controllers.ledger.attempts import Attempts, End
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.crew import Crew
from sublet.controllers.ledger.queue import Queue
from sublet.controllers.ledger.task import Ending

READY_WITHIN_S = 600
SUBMITTER = ""
"""Has a bare hold's lease, in a worker's place."""


class Outcomes:
    """Workers go by their pods' names."""

    def __init__(self, clerk: Clerk, queue: Queue, attempts: Attempts, crew: Crew) -> None:
        self._clerk, self._book, self._register = clerk, clerk.book, clerk.register
        self._queue, self._attempts, self._crew = queue, attempts, crew
        self._leases: dict[str, dict[str, float]] = {}
        """By task and worker, the first to run out first. After a restart, all are fresh."""
        self._alarms = Alarms()
        self._started_at: float | None = None

    def report(self, key: str, worker: str, end: End) -> None:
        """One worker's part is over. The attempt is too, unless that was a success and others still run."""
        entry, team = self._register.entries[key], self._book.tasks[key].workers
        progress = entry.progress
        if worker in progress.succeeded:
            return
        if end.peak_memory is not None:
            progress.peak_memory = max(end.peak_memory, progress.peak_memory or 0)
        if end.outcome == "succeeded":
            progress.succeeded.add(worker)
            progress.result = end.result if worker == team[0] else progress.result
            self._register.save(key, entry)
            if len(progress.succeeded) < len(team):
                return
            end = end._replace(result=progress.result)
        self.end(key, end._replace(peak_memory=progress.peak_memory))

    def end(self, key: str, end: End) -> None:
        """Only Sublet's own queue retries, and never a bare hold."""
        clerk, gang = self._clerk, self._register.entries[key].gang
        if key in self._queue.orders and not gang.placement.bare:
            if not gang.running:
                self._register.next_round(key)
            self._attempts.finish(key, self._crew.excused(key, end) if gang.running else end)
            return
        task = self._book.take(key)
        if end.outcome != "evicted":
            outcome = "expired" if end.outcome == "failed" and not gang.placement.bare else end.outcome
            clerk.end(key, task, Ending(outcome, end.reason, end.message), gang.cause)
        elif gang.placement.bare:
            clerk.end(key, task, Ending("failed", end.reason, end.message), gang.cause)
        else:
            task.interrupt(clerk.now.time)
            clerk.announce_route(key, task, end.reason, f"{end.message} The task runs again.", gang.cause)
        clerk.put(key, task, gang.cause)
        if key in self._queue.orders:
            self._queue.remove(key)

    def renew(self, key: str, worker: str) -> None:
        if self._leases.get(key, {}).pop(worker, None) is not None:
            self._leases[key][worker] = self._clerk.now.time + self._clerk.terms_of(key).lease
            self._set_alarm(key)

    def watch(self, keys: Iterable[str]) -> None:
        """Bring the leases and alarms of these tasks into line with their entries."""
        for key in keys:
            known, holders = self._leases.pop(key, {}), self._holders(key)
            fresh = self._clerk.now.time + self._clerk.terms_of(key).lease
            if holders:
                leases = {holder: known.get(holder, fresh) for holder in holders}
                self._leases[key] = dict(sorted(leases.items(), key=lambda lease: lease[1]))
            self._set_alarm(key)

    def next_due(self) -> float | None:
        return self._alarms.next_due()

    def keep_time(self, heard: float) -> None:
        if self._started_at is None:
            self._started_at = self._clerk.now.time
        while (key := self._alarms.take(heard)) is not None:
            self.watch([key])
            if (limit := self._first_limit(key)) and limit[0] <= heard:
                self._alarms.clear(key)
                self.end(key, limit[1])

    def _holders(self, key: str) -> list[str]:
        """A Job needs no lease, since it ends with its pod."""
        if (entry := self._register.entries.get(key)) is None:
            return []
        if entry.gang.placement.bare:
            return [SUBMITTER]
        return [worker for worker in entry.progress.claims if worker not in entry.progress.succeeded]

    def _set_alarm(self, key: str) -> None:
        if limit := self._first_limit(key):
            self._alarms.set(key, limit[0])
        else:
            self._alarms.clear(key)

    def _first_limit(self, key: str) -> tuple[float, End] | None:
        return min(self._time_limits(key), default=None, key=lambda limit: limit[0])

    def _time_limits(self, key: str) -> Iterable[tuple[float, End]]:
        if (entry := self._register.entries.get(key)) is None:
            return
        allocation, gang, timeout = entry.allocation, entry.gang, entry.event.timeout
        if gang.running and timeout:
            message = f"The attempt ran for more than {format_duration(timeout)}."
            yield self._book.tasks[key].at + timeout, End("failed", "TimedOut", message)
        if allocation and not gang.running:
            message = f"Its workers were not all ready within {format_duration(READY_WITHIN_S)}."
            # After a restart, its workers need time to ask again.
            earliest = (self._started_at or 0) + min(self._clerk.terms_of(key).lease, READY_WITHIN_S)
            yield max(entry.seated_at + READY_WITHIN_S, earliest), End("failed", "WorkersNotReady", message)
        if allocation and allocation.deadline is not None and gang.placement.bare:
            yield (
                allocation.deadline,
                End("failed", "Reclaimed", "Its nodes were borrowed, and are taken back."),
            )
        if leases := self._leases.get(key):
            holder, until = next(iter(leases.items()))
            who = "Its submitter" if holder == SUBMITTER else f"Worker {holder}"
            message = f"{who} was silent for {format_duration(self._clerk.terms_of(key).lease)}."
            yield until, End("failed", "LeaseExpired", message)
