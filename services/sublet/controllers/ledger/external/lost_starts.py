"""Guards against a lost `task-started`: a seemingly idle worker may be running a seemingly waiting task.

Such a worker is a suspect. It counts as busy until it reports an event, or until the cohort of tasks that
were waiting is accounted for. The task may instead have ended long ago, with its finish lost too. So after a
silence far longer than the pool's tasks have taken, it is set aside: it keeps one slot, and the other workers
may go.

In a pool that always has a waiting task, a worker would stay a suspect for ever. So the scaler drains surplus
suspects, and each is cleared once the tasks that were waiting before it drained are accounted for.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from sublet.api.units import format_duration
from sublet.controllers.framework.controller import IN_TRANSIT_S, earliest
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.messages.ledger import Uncertainty
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.store import Store, keep_only
from sublet.controllers.framework.timers import TenantTimers
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.external.depths import QueueDepths
from sublet.controllers.ledger.tasks.store import Cohort, TaskStore
from sublet.controllers.ledger.workers import is_stopping

SET_ASIDE_AFTER_S = 12 * 3600
TIMES_THE_LONGEST = 4
"""A pool that has had long tasks waits for this multiple of the longest one, if that is longer."""


@dataclass(frozen=True, slots=True)
class SilentCohort:
    cohort_time: Annotated[float, stored_as("watermark")]
    since: float
    """When the suspects first had a slot for every waiting task, so that all those should have started."""


class LostStarts:
    def __init__(self, store: Store, context: StepContext, tasks: TaskStore, depths: QueueDepths) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._depths = depths
        self.suspects = store.table("suspects", str)
        """The pool of each suspect."""
        self._silences = store.table("silences", SilentCohort)
        self._longest_s = store.table("longest", float)
        self._suspects_in: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._idle_in: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By pool, since when each idle worker that is not a suspect could take a task, oldest first."""
        self._pool_of_idle: dict[str, str] = {}
        self.passed_over: set[str] = set()
        """The suspects beside which a whole cohort has waited, and then started elsewhere or ended."""
        self._draining_since: dict[str, float] = {}
        self.timers = TenantTimers()
        for worker, pool in self.suspects.items():
            self._suspects_in[pool][worker] = None
        for pool, row in self._silences.items():
            waiting = self._tasks.waiting_since(pool, row.cohort_time)
            self._tasks.cohorts[pool] = Cohort(row.cohort_time, len(waiting))

    def record_silence(self, pool: str, silent_s: float) -> None:
        """Note that a task has ended after this long without an event."""
        if silent_s > self._longest_s.get(pool, SET_ASIDE_AFTER_S / TIMES_THE_LONGEST):
            self._longest_s[pool] = silent_s

    def patience_of(self, pool: str) -> float:
        """How long a worker of the pool may be silent and still be running a task."""
        return max(SET_ASIDE_AFTER_S, TIMES_THE_LONGEST * self._longest_s.get(pool, 0))

    def uncertainty_of(self, pool: str) -> Uncertainty | None:
        if not (tasks := self._tasks.set_aside[pool]):
            return None
        message = (
            f"Tasks that have seemed to wait for hours beside workers with room for them: {tasks:,}. "
            "Their events were probably lost. They keep only their own slots, until they expire."
        )
        return Uncertainty("TasksUnaccountedFor", message)

    def follow_policy(self) -> None:
        keep_only(known := self._cache.policy.pool_keyed, self._longest_s)
        for pool in [*self._tasks.cohorts, *self._suspects_in]:
            if pool not in known:
                self._close_cohort(pool)

    def review(self, changed: Iterable[str]) -> None:
        """Call this last in a step, with the workers whose pods or departures have changed."""
        tasks, pools = self._tasks, dict(self._tasks.changed_pools)
        for worker in list(tasks.changed_workers):
            self._classify(worker, pools, has_reported=True)
        for worker in changed:
            self._classify(worker, pools, has_reported=False)
        for pool in self.timers.pop_due(self._context.now):
            pools[pool] = None
        for pool in pools:
            # A lost start does no harm where something else says how many tasks are running.
            if tasks.due(pool) and not (
                self._context.uses_sublets_queue(pool) or self._depths.is_exact(pool)
            ):
                self._review_pool(pool)
            elif pool in tasks.cohorts or self._suspects_in.get(pool):
                self._close_cohort(pool)

    def _classify(self, worker: str, pools: dict[str, None], *, has_reported: bool) -> None:
        """File a worker as idle, suspect or neither, and add the pools that this affects to `pools`."""
        pool = None if worker in self._tasks.running else self._pool_if_available(worker)
        if (suspect_in := self.suspects.get(worker)) is not None:
            worker_pod = self._cache.worker_pods.get(worker)
            if worker_pod is not None and worker_pod.is_worker and not has_reported:
                if is_stopping(worker_pod.pod):
                    self._draining_since.setdefault(worker, self._context.now.time)
                return
            pools[suspect_in] = None
            self._clear(worker)
        if not has_reported and self._departs_too_soon(worker):
            pools[was_idle_in := self._pool_of_idle[worker]] = None
            self._suspect(worker, was_idle_in)
        elif (has_reported or pool is None) and (was_in := self._pool_of_idle.pop(worker, None)):
            del self._idle_in[was_in][worker]
            pools[was_in] = None
        if pool is not None and worker not in self._pool_of_idle:
            self._pool_of_idle[worker] = pool
            self._idle_in[pool][worker] = self._context.now.time
            pools[pool] = None

    def _departs_too_soon(self, worker: str) -> bool:
        """Whether the scaler chose the worker as idle just after a task arrived that it may have taken.

        There is no time to wait for the start. As a suspect, it fails the actuator's last check and gets a
        notice.
        """
        departure, pool = self._cache.departures.get(worker), self._pool_of_idle.get(worker)
        if departure is None or pool is None or (cohort := self._tasks.cohorts.get(pool)) is None:
            return False
        # In a backlog all workers finish beside waiting tasks. To suspect them would stop every handover.
        return cohort.tasks > 0 and self._idle_in[pool][worker] < cohort.time

    def _pool_if_available(self, worker: str) -> str | None:
        """The worker's pool, if its application may give it a task."""
        cache = self._cache
        if (worker_pod := cache.worker_pods.get(worker)) is None or worker in cache.departures:
            return None
        is_unavailable = is_stopping(worker_pod.pod) or worker_pod.lost or worker_pod.allocation
        return worker_pod.pool if worker_pod.pod.ready and not is_unavailable else None

    def _review_pool(self, pool: str) -> None:
        tasks, now, watermark = self._tasks, self._context.now, self._context.watermark_of(pool)
        idle, suspects = self._idle_in[pool], self._suspects_in[pool]
        if not (expected := tasks.due(pool) - tasks.set_aside[pool]):
            self._keep_slots_for_set_aside(pool)
            return
        if (cohort := tasks.cohorts.get(pool)) is not None and not cohort.tasks:
            # Unless this cohort started promptly, the suspects stay until later tasks start too.
            self._close_cohort(pool, keep_suspects=now.time >= cohort.time + IN_TRANSIT_S)
            self._pass_over(pool, cohort.time)
        if not (idle or suspects or pool in self._silences):
            self._close_cohort(pool)
            return
        cohort = tasks.cohorts.setdefault(pool, Cohort(now.time, expected))
        due = None
        while idle and due is None:
            worker = next(iter(idle))
            if (time := max(idle[worker], cohort.time) + IN_TRANSIT_S) > watermark:
                due = time
            else:
                self._suspect(worker, pool)
        slots = len(suspects) * self._context.concurrency_of(next(iter(suspects), ""))
        if pool not in self._silences and expected <= slots:
            self._silences[pool] = SilentCohort(cohort.time, now.time)
        give_up_at = silence.since + self.patience_of(pool) if (silence := self._silences.get(pool)) else None
        if give_up_at is not None and give_up_at <= watermark:
            self._set_aside(pool)
        elif (due := earliest([due, give_up_at])) is not None:
            self.timers.set(pool, due)

    def _pass_over(self, pool: str, cohort_time: float) -> None:
        """No task of the cohort was on a suspect, which clears those that had drained before it."""
        for worker in list(self._suspects_in[pool]):
            if self._draining_since.get(worker, cohort_time) + IN_TRANSIT_S <= cohort_time:
                self._clear(worker)
            elif worker not in self.passed_over:
                self.passed_over.add(worker)
                self._tasks.changed_workers[worker] = None

    def _set_aside(self, pool: str) -> None:
        keys = self._tasks.set_cohort_aside(pool)
        names = ", ".join(map(name_of, keys[:3])) + (f" and {len(keys) - 3:,} more" if keys[3:] else "")
        message = (
            f"Pool {pool}: nothing was heard for {format_duration(round(self.patience_of(pool)))} of "
            f"{names}, although workers had room. It now keeps only as many workers as its open tasks need."
        )
        self._context.warn("TasksUnaccountedFor", message)
        self._review_pool(pool)

    def _keep_slots_for_set_aside(self, pool: str) -> None:
        """Once the pool has shrunk to what its set-aside tasks need, the remaining workers count as busy."""
        idle = list(self._idle_in[pool])
        workers = [*idle, *self._suspects_in[pool]]
        slots = self._context.concurrency_of(next(iter(workers), ""))
        has_surplus = (len(workers) - 1) * slots >= self._tasks.set_aside[pool]
        self._close_cohort(pool, keep_suspects=not has_surplus)
        for worker in () if has_surplus else idle:
            self._suspect(worker, pool)

    def _suspect(self, worker: str, pool: str) -> None:
        del self._idle_in[pool][worker], self._pool_of_idle[worker]
        self.suspects[worker] = pool
        self._suspects_in[pool][worker] = self._tasks.changed_workers[worker] = None

    def _close_cohort(self, pool: str, *, keep_suspects: bool = False) -> None:
        self._tasks.cohorts.pop(pool, None)
        self.timers.cancel(pool)
        if pool in self._silences:
            del self._silences[pool]
        for worker in () if keep_suspects else list(self._suspects_in.get(pool, ())):
            self._clear(worker)
            self._classify(worker, {}, has_reported=False)

    def _clear(self, worker: str) -> None:
        del self._suspects_in[self.suspects.pop(worker)][worker]
        self.passed_over.discard(worker)
        self._draining_since.pop(worker, None)
        self._tasks.changed_workers[worker] = None
