"""What the scaler has decided: kept across restarts, reported to the other services, announced to users."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from sublet.api.events import ReplicaChange
from sublet.controllers.framework.controller import Emit
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.messages.departures import Departure, Stage
from sublet.controllers.framework.messages.scaler import PlanReport, PoolSummary, Seat
from sublet.controllers.framework.store import Store
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import OUT, Booking, PoolInfo, WorkerInfo
from sublet.controllers.scaler.preemption.victims import under_notice

_WHY_FEWER = {
    "RoomNeeded": "Their room is needed elsewhere.",
    "Idle": "No task has needed them for the pool's idleAfter.",
    "JobEnded": "Their tasks are over.",
    "SiteGone": "The task that they were started for no longer needs them.",
    "Held": "Their node is locked for an exclusive task.",
    "Moved": "Their node is hot, and a cooler one can take them.",
    "Outdated": "A rollout replaces them.",
    "OverLimit": "The pool is beyond a limit.",
    "Unschedulable": "The scheduler would not bind them.",
    "Reshaped": "Their pods turn out to ask for more, or for other nodes, than their seats have.",
    "PodFailed": "Their pods could not start, or kept crashing.",
    "PodRefused": "Kubernetes would not create their pods.",
    "Evicted": "Their notice has run out.",
    "Signalled": "Their room is needed, and they have SIGTERM as their notice.",
    "WorkerLost": "Pods have ended by themselves, or were removed by someone else.",
}


class DecisionStore:
    def __init__(self, store: Store) -> None:
        self.seats = store.table("seats", Seat)
        self._departures = store.table("departures", Departure)
        self._claims = store.table("claims", list[tuple[str, float]])
        self._replicas = store.table("replicas", int)
        self._evicted_at = store.table("evictions", float)
        self._spared = {key: None for key, row in self._departures.items() if row.stage == "spared"}
        self._removed = {key: None for key, row in self._departures.items() if row.stage == "removed"}
        self._pool_summaries: dict[str, PoolSummary] = {}
        self._unreported: dict[str, PoolSummary | None] = {}
        self._report = PlanReport()

    def restore(self, survey: GridCache, time: float) -> None:
        """Put the promises that were made back into a room that has just been laid out."""
        room = survey.room
        for key, departure in self._departures.items():
            worker = survey.workers.get(key)
            if worker is not None and departure.stage != "spared":
                if (seen := worker.departure) is None or seen.stage != "leaving":
                    room.depart(worker, departure)
                    survey.see_termination(worker, time)
                elif departure.stage != "draining":
                    due, reason = min(departure.due, seen.due), departure.reason or seen.reason
                    room.depart(worker, replace(departure, stage=Stage.LEAVING, due=due, reason=reason))
                    survey.see_termination(worker, time)
        for pool in room.pools:
            self._replicas.setdefault(pool.key, pool.replicas)
            for name, due in self._claims.pop(pool.key, ()):
                if name in pool.reach.nodes:
                    room.book(Booking(pool, pool.reach.nodes[name], due))

    def forget_all_but(self, surveys: list[GridCache]) -> None:
        known = {key for survey in surveys for key in (*survey.pools, *survey.workers)}
        for key in [key for key in self._departures if key not in known]:
            self._write(key, None)
        for table in (self._claims, self._replicas, self._pool_summaries, self._unreported, self._evicted_at):
            for key in table.keys() - known:
                del table[key]

    def reinstate(self, survey: GridCache) -> None:
        """An idle worker has stayed after all, so the notices that it was to spare keep their deadlines."""
        for key in self._spared:
            claim = self._departures[key].claim
            if claim is not None and (worker := survey.workers.get(key)) and worker.stage in (None, "marked"):
                survey.room.depart(worker, under_notice(claim, survey.room))

    def note_eviction(self, key: str, time: float) -> bool:
        """Returns whether it is news. A deposed preemptor can repeat one that a budget has since undone."""
        if is_news := time > self._evicted_at.get(key, -math.inf):
            self._evicted_at[key] = time
        return is_news

    def note_standing(self, pool: str, standing: PoolSummary) -> None:
        if self._pool_summaries.get(pool) != standing:
            self._pool_summaries[pool] = self._unreported[pool] = standing

    def take_pool_summaries(self) -> dict[str, PoolSummary | None]:
        """Those that have changed."""
        pool_summaries, self._unreported = self._unreported, {}
        return pool_summaries

    def explain_pardon(self, key: str, reason: str) -> None:
        if (row := self._departures.get(key)) is not None and (row.claim or row.stage == "evicted"):
            self._report.withdrawn_notices[key] = reason

    def take(self, survey: GridCache, time: float) -> list[Emit]:
        """Write down all that has changed in a grid, and announce the pools whose size has."""
        steps, survey.room.steps = survey.room.steps, []
        touched, survey.touched = survey.touched, {}
        if not (steps or touched):
            return []
        for key in touched:
            if "/" not in key:
                self._report.seats[key] = self.seats.get(key)
        for pool in {subject.pool: None for subject, _ in steps if isinstance(subject, Booking)}:
            claims = [(booking.node.name, booking.due) for booking in pool.claims]
            if pool is survey.pools[pool.key] and claims != self._claims.get(pool.key, []):
                self._claims[pool.key] = claims
        touched.update((subject.key, None) for subject, _ in steps if isinstance(subject, WorkerInfo))
        kept = {
            worker.pool
            for key in touched
            if (worker := survey.workers.get(key))
            and worker.stage not in (*OUT, "stuck")
            and self._was_out(key)
        }
        newly_out = self._take_departures(survey, touched, time)
        changes = [
            emit
            for pool in survey.room.agenda.pools
            if pool in newly_out or pool.replicas != self._replicas[pool.key]
            for emit in self._announce(pool, newly_out.get(pool, []), pool in kept)
        ]
        # Fewer before more, so that a reader who adds them up never passes the capacity.
        return [emit for _, emit in sorted(changes, key=lambda change: change[0])]

    def _was_out(self, key: str) -> bool:
        return (row := self._departures.get(key)) is not None and row.stage in OUT

    def _take_departures(
        self, survey: GridCache, keys: dict[str, None], time: float
    ) -> dict[PoolInfo, list[WorkerInfo]]:
        newly_out: defaultdict[PoolInfo, list[WorkerInfo]] = defaultdict(list)
        for key in [key for key in keys if key not in survey.workers]:
            self._write(key, None)
            self._evicted_at.pop(key, None)
        # Smaller first, which is the order in which notices that fall due together were found borrowed.
        workers = sorted((survey.workers[key] for key in keys if key in survey.workers), key=lambda w: w.size)
        removing = any(worker.stage == "removed" for worker in workers)
        for worker in workers:
            old, new = (
                self._departures.get(worker.key),
                None if worker.stage == "marked" else worker.departure,
            )
            if old is not None and old.stage in ("noticed", "spared"):
                if new is None and (removing or old.stage == "spared"):
                    new = old if old.stage == "spared" else replace(old, stage=Stage.SPARED, since=time)
                elif new is not None and new.stage in OUT:
                    new = replace(new, claim=old.claim)
            if worker.stage in OUT and not self._was_out(worker.key):
                newly_out[worker.pool].append(worker)
            self._write(worker.key, new)
        return newly_out

    def _write(self, key: str, departure: Departure | None) -> None:
        if departure == self._departures.get(key):
            return
        self._report.departures[key] = departure
        self._spared.pop(key, None)
        self._removed.pop(key, None)
        if departure is None:
            del self._departures[key]
            return
        self._departures[key] = departure
        if departure.stage in ("spared", "removed"):
            (self._spared if departure.stage == "spared" else self._removed)[key] = None

    def _announce(self, pool: PoolInfo, out: list[WorkerInfo], kept: bool) -> Iterator[tuple[int, Emit]]:
        previous = self._replicas[pool.key]
        remove = [name_of(w.key) for w in out if w.stage == "removed" and w.key not in self.seats]
        if pool.replicas == previous and not remove:
            return
        self._replicas[pool.key] = pool.replicas
        if pool.replicas > previous and kept:
            reason, message = (
                "Kept",
                "A worker that was to go has taken a task, or a disruption budget protects it.",
            )
        elif pool.replicas > previous and pool.dedicated and pool.replicas > pool.needed:
            reason, message = "Placement", "A task with a placement gets workers of its own."
        elif pool.replicas > previous and pool.needed >= pool.replicas > pool.minimum:
            reason = "TasksOpen"
            message = (
                f"Open tasks: {pool.open_tasks}; workers needed: {pool.needed}; its share: {pool.share}."
            )
        elif pool.replicas > previous:
            reason, message = "Minimum", f"Its minimum is {pool.spec.min_replicas}."
        else:
            reason = next((w.departure.reason for w in out if w.departure), "WorkerLost")
            message = _WHY_FEWER[reason]
        event = ReplicaChange(
            pool=name_of(pool.key),
            tenant=pool.tenant.name,
            replicas=pool.replicas,
            previous=previous,
            remove=remove,
            reason=reason,
            message=message,
        )
        claim = next((w.claim for w in out if w.claim), None)
        yield pool.replicas - previous, Emit(event, claim.cause if claim else pool.cause)

    def report(self, *, full: bool) -> PlanReport:
        if self._spared:
            oldest_removal = min((self._departures[key].since for key in self._removed), default=math.inf)
            for key in [key for key in self._spared if self._departures[key].since < oldest_removal]:
                self._write(key, None)
        report, self._report = self._report, PlanReport()
        if not full:
            return report
        # Only a budget undoes an eviction, and the preemptor may have been away when it did.
        withdrawn_notices = {key: "DisruptionBudget" for key in self._evicted_at if not self._was_out(key)}
        return PlanReport(
            True,
            dict(self.seats),
            dict(self._departures),
            withdrawn_notices | report.withdrawn_notices,
            dict(self._pool_summaries),
        )
