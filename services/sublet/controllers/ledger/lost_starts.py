"""Finds the workers that seem idle while a task seems to wait. Any of them may be running it.

Such a worker is a suspect, and counts as busy until it reports, or the tasks that waited are accounted for.
The task may also have ended long ago, with its finish lost too. So after a silence far longer than the pool's
tasks have taken, it is set aside: it keeps a slot, and the pool's other workers may go.

Where some task always waits, new tasks would keep a worker suspect for ever. So the scaler asks the surplus
suspects to take no more tasks, and each is cleared once the tasks that waited until then are accounted for.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sublet.api.units import format_duration
from sublet.controllers.framework.controller import IN_TRANSIT_S, OperatorWarning, earliest
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.messages.ledger import Uncertainty
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.alarms import Alarms
from sublet.controllers.ledger.clerk import Clerk

SET_ASIDE_AFTER_S = 12 * 3600
TIMES_THE_LONGEST = 4
"""A pool that has had long tasks waits this many times the longest."""


@dataclass(frozen=True, slots=True)
class Silence:
    """Of the tasks that waited at a pool's watermark."""

    watermark: float
    since: float
    """When there was a suspect's slot for every waiting task, so that they should all have started."""


class LostStarts:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk, self._book = clerk, clerk.book
        self.suspects = store.table("suspects", str)
        """The pool of each."""
        self._silences = store.table("silences", Silence)
        self._longest_s = store.table("longest", float)
        self._suspects_in: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._idle_in: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """The other workers that could take a task, each since when, oldest first."""
        self._pool_of_idle: dict[str, str] = {}
        self.passed_over: set[str] = set()
        """The suspects beside which tasks have waited, only to start elsewhere or end."""
        self._draining_since: dict[str, float] = {}
        """Of suspects."""
        self._alarms = Alarms()
        for worker, pool in self.suspects.items():
            self._suspects_in[pool][worker] = None
        for pool, silence in self._silences.items():
            self._book.restore_watermark(pool, silence.watermark)

    def note_run(self, pool: str, silent_s: float) -> None:
        """A task has ended after so long without news."""
        if silent_s > self._longest_s.get(pool, SET_ASIDE_AFTER_S / TIMES_THE_LONGEST):
            self._longest_s[pool] = silent_s

    def patience_of(self, pool: str) -> float:
        """How long a worker of the pool may be silent and yet be running a task."""
        return max(SET_ASIDE_AFTER_S, TIMES_THE_LONGEST * self._longest_s.get(pool, 0))

    def uncertainty_of(self, pool: str) -> Uncertainty | None:
        if not (tasks := self._book.set_aside[pool]):
            return None
        message = (
            f"Tasks that have seemed to wait for hours beside workers with room for them: {tasks:,}. "
            "Their events were probably lost. They keep only their own slots, until they expire."
        )
        return Uncertainty("TasksUnaccountedFor", message)

    def follow_policy(self) -> None:
        known = self._clerk.cache.policy.pool_keyed
        for pool in self._longest_s.keys() - known.keys():
            del self._longest_s[pool]
        for pool in [*self._book.watermarks, *self._suspects_in]:
            if pool not in known:
                self._close(pool)

    def next_due(self) -> float | None:
        return self._alarms.next_due()

    def review(self, changed: Iterable[str], is_counted: Callable[[str], bool]) -> None:
        """Call it last in a step, with the workers whose pods or departures have changed.

        A pool `is_counted` if something else says how many of its tasks run.
        """
        book, pools = self._book, dict(self._book.changed_pools)
        for worker in list(book.changed_workers):
            self._see(worker, pools, has_reported=True)
        for worker in changed:
            self._see(worker, pools, has_reported=False)
        while (due := self._alarms.take(self._clerk.now.watermark)) is not None:
            pools[due] = None
        for pool in pools:
            if book.due(pool) and not is_counted(pool):
                self._review(pool)
            elif pool in book.watermarks or self._suspects_in.get(pool):
                self._close(pool)

    def _see(self, worker: str, pools: dict[str, None], *, has_reported: bool) -> None:
        pool = None if worker in self._book.running else self._pool_if_free(worker)
        if (suspect_in := self.suspects.get(worker)) is not None:
            worker_pod = self._clerk.cache.worker_pods.get(worker)
            if worker_pod is not None and worker_pod.is_worker and not has_reported:
                if worker_pod.pod.draining or worker_pod.pod.killed_at is not None:
                    self._draining_since.setdefault(worker, self._clerk.now.time)
                return
            pools[suspect_in] = None
            self._acquit(worker)
        if not has_reported and self._is_sent_away_unheard(worker):
            pools[was_idle_in := self._pool_of_idle[worker]] = None
            self._suspect(worker, was_idle_in)
        elif (has_reported or pool is None) and (was_in := self._pool_of_idle.pop(worker, None)):
            del self._idle_in[was_in][worker]
            pools[was_in] = None
        if pool is not None and worker not in self._pool_of_idle:
            self._pool_of_idle[worker], self._idle_in[pool][worker] = pool, self._clerk.now.time
            pools[pool] = None

    def _is_sent_away_unheard(self, worker: str) -> bool:
        """Whether it was chosen as idle just after a task came that it may have taken.

        There is no time to wait for the start. The actuator's last look finds it busy, so it gets a notice.
        """
        departure, pool = self._clerk.cache.departures.get(worker), self._pool_of_idle.get(worker)
        if departure is None or pool is None or (mark := self._book.watermarks.get(pool)) is None:
            return False
        # In a backlog every worker finishes beside waiting tasks, so to doubt those would stop all handovers.
        return mark.tasks > 0 and self._idle_in[pool][worker] < mark.time

    def _pool_if_free(self, worker: str) -> str | None:
        """Its pool, if its application may give it a task."""
        cache = self._clerk.cache
        if (worker_pod := cache.worker_pods.get(worker)) is None or worker in cache.departures:
            return None
        pod = worker_pod.pod
        if (
            not pod.ready
            or pod.draining
            or pod.killed_at is not None
            or worker_pod.lost
            or worker_pod.allocation
        ):
            return None
        return worker_pod.pool

    def _review(self, pool: str) -> None:
        book, now = self._book, self._clerk.now
        idle, suspects = self._idle_in[pool], self._suspects_in[pool]
        if book.due(pool) == book.set_aside[pool]:
            self._keep_only_their_slots(pool)
            return
        if (mark := book.watermarks.get(pool)) is not None and not mark.tasks:
            # Tasks that came later have yet to show that they start, unless these did so promptly.
            self._close(pool, keep_suspects=now.time >= mark.time + IN_TRANSIT_S)
            self._pass_over(pool, mark.time)
        if not (idle or suspects or pool in self._silences):
            self._close(pool)
            return
        mark = book.watermarks.get(pool) or book.set_watermark(pool, now.time)
        due = None
        while idle and due is None:
            worker = next(iter(idle))
            if (time := max(idle[worker], mark.time) + IN_TRANSIT_S) > now.watermark:
                due = time
            else:
                self._suspect(worker, pool)
        slots = len(suspects) * self._clerk.concurrency_of(next(iter(suspects), ""))
        if pool not in self._silences and book.due(pool) - book.set_aside[pool] <= slots:
            self._silences[pool] = Silence(mark.time, now.time)
        patience_s = self.patience_of(pool)
        give_up_at = silence.since + patience_s if (silence := self._silences.get(pool)) else None
        if give_up_at is not None and give_up_at <= now.watermark:
            self._set_aside(pool, patience_s)
        elif (due := earliest([due, give_up_at])) is not None:
            self._alarms.set(pool, due)

    def _pass_over(self, pool: str, watermark: float) -> None:
        """None of the tasks that waited at the watermark was on a suspect."""
        for worker in list(self._suspects_in[pool]):
            if self._draining_since.get(worker, watermark) + IN_TRANSIT_S <= watermark:
                self._acquit(worker)
            elif worker not in self.passed_over:
                self.passed_over.add(worker)
                self._book.changed_workers[worker] = None

    def _set_aside(self, pool: str, patience_s: float) -> None:
        book = self._book
        keys = book.set_aside_below_watermark(pool)
        names = ", ".join(map(name_of, keys[:3])) + (f" and {len(keys) - 3:,} more" if keys[3:] else "")
        message = (
            f"Pool {pool}: nothing was heard for {format_duration(round(patience_s))} of {names}, although "
            "workers had room. It now keeps only as many workers as its open tasks need."
        )
        self._clerk.outputs.append(OperatorWarning("TasksUnaccountedFor", message))
        self._review(pool)

    def _keep_only_their_slots(self, pool: str) -> None:
        """Once the pool has shrunk to what the tasks that are set aside need, those workers count as busy."""
        idle = list(self._idle_in[pool])
        workers = [*idle, *self._suspects_in[pool]]
        slots = self._clerk.concurrency_of(next(iter(workers), ""))
        has_surplus = (len(workers) - 1) * slots >= self._book.set_aside[pool]
        self._close(pool, keep_suspects=not has_surplus)
        for worker in () if has_surplus else idle:
            self._suspect(worker, pool)

    def _suspect(self, worker: str, pool: str) -> None:
        del self._idle_in[pool][worker], self._pool_of_idle[worker]
        self.suspects[worker] = pool
        self._suspects_in[pool][worker] = self._book.changed_workers[worker] = None

    def _close(self, pool: str, *, keep_suspects: bool = False) -> None:
        self._book.watermarks.pop(pool, None)
        self._alarms.clear(pool)
        if pool in self._silences:
            del self._silences[pool]
        for worker in () if keep_suspects else list(self._suspects_in.get(pool, ())):
            self._acquit(worker)
            self._see(worker, {}, has_reported=False)

    def _acquit(self, worker: str) -> None:
        del self._suspects_in[self.suspects.pop(worker)][worker]
        self.passed_over.discard(worker)
        self._draining_since.pop(worker, None)
        self._book.changed_workers[worker] = None
