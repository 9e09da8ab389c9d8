"""Follows an application's own queue through its events. Sublet counts, and never retries."""

from sublet.api.envelope import Cause
from sublet.api.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.policy import key_of
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger import trail
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.concurrency import Concurrency
from sublet.controllers.ledger.delays import Delays
from sublet.controllers.ledger.doubts import Doubts
from sublet.controllers.ledger.gangs.hearsay import concerns_gang
from sublet.controllers.ledger.interruptions import Interruptions
from sublet.controllers.ledger.lost_finishes import LostFinishes
from sublet.controllers.ledger.lost_starts import TIMES_THE_LONGEST, LostStarts
from sublet.controllers.ledger.names import digest_of, is_bare_hold
from sublet.controllers.ledger.ordering import is_news, is_submitted_again, may_be_running
from sublet.controllers.ledger.task import Task, is_not_an_end

_AGAIN = "The task runs again in the same pool."
LEEWAY = 100_000
"""How far starts may take a tenant beyond `maxOpenTasks`. To miss one makes a busy worker look idle."""


class External:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk, self._book = clerk, clerk.book
        self.interruptions = Interruptions(store, clerk)
        self._sighted = store.table("sighted", bool)
        self.concurrency = Concurrency(store, clerk)
        self.delays = Delays(clerk)
        self.doubts = Doubts(store, clerk, self.concurrency)
        self.lost_starts = LostStarts(store, clerk)
        self.lost_finishes = LostFinishes(clerk, self.concurrency)

    def is_blind(self, pool: str) -> bool:
        return pool not in self._sighted

    def delta(self, pool: str) -> None:
        """The pool's application has been seen to report its starts, under the names of its pods."""
        if pool not in self._sighted:
            self._sighted[pool] = True
            self._book.changed_pools[pool] = None

    def follow_policy(self) -> None:
        for pool in self._sighted.keys() - self._clerk.cache.policy.pool_keyed.keys():
            del self._sighted[pool]
        self.doubts.follow_policy()
        self.lost_starts.follow_policy()
        self.concurrency.follow_policy()

    def submitted(self, event: TaskSubmitted, at: float, cause: Cause) -> None:
        clerk, key = self._clerk, key_of(event.tenant, event.task)
        known = self._book.tasks.get(key)
        has_ended = known is not None and known.state == "ended" and not is_bare_hold(event)
        is_again = known is not None and has_ended and is_submitted_again(known, at, clerk.now)
        if known is not None and known.submitted and known.state != "dropped" and not is_again:
            if known.is_open:
                known.note_submission(at, clerk.now.time)
                self.repeated(key, event)
            return
        task = self._book.take(key) if known else Task(None, clerk.now.time)
        if is_again:
            task.reopen()
        if task.state in ("waiting", "dropped"):
            task.submitted = False
            task.digest = digest_of(event) if is_bare_hold(event) else None
        task.note_submission(at, clerk.now.time)
        task.priority, task.kind, task.key = event.priority, event.kind, event.key
        at = min(at, clerk.now.time)
        trail.begin(task, cause, at)
        if task.state in ("waiting", "dropped"):
            clerk.admit(key, task, event, clerk.route(event), cause)
        elif (
            task.state == "running" and key_of(event.tenant, task.worker or "") not in clerk.cache.worker_pods
        ):
            # Its start came first and named an unknown worker, so its pool was only a guess.
            pool = clerk.route(event).pool
            task.pool = pool.key if pool else task.pool
        if event.not_before is not None or task.not_before is not None:
            self.delays.note(key, task, event)
        clerk.put(key, task, cause, task.at if task.state == "ended" else at)

    def repeated(self, key: str, event: TaskSubmitted) -> None:
        """A known task is submitted again, as for a retry that is due later."""
        if event.not_before is not None and self._book.tasks[key].is_open:
            self.delays.note(key, task := self._book.take(key), event)
            self._book.put(key, task, self._clerk.now.time)
        else:
            self._book.touch(key, self._clerk.now.time)

    def progressed(self, event: TaskStarted | TaskFinished, at: float, cause: Cause) -> None:
        clerk = self._clerk
        key, worker = key_of(event.tenant, event.task), key_of(event.tenant, event.worker or "")
        default = slots[0].pool.key if (slots := clerk.slots.get(event.tenant)) else None
        known = self._book.tasks.get(key)
        if default is None and (known is None or known.state == "dropped"):
            return
        if not (known and known.is_open) and is_not_an_end(event) and clerk.room_for(key) <= -LEEWAY:
            return
        self.interruptions.hear(event, worker)
        clerk.name(worker)
        if (worker_pod := clerk.cache.worker_pods.get(worker)) and isinstance(event, TaskStarted):
            self.delta(worker_pod.pool)
            if event.concurrency is not None:
                self.concurrency.hear(worker, worker_pod.pool, event.concurrency)
        if worker in self.lost_starts.suspects:
            self._book.changed_workers[worker] = None
        if known is None or self._counts(key, known, event, at, worker_pod):
            self._apply(key, event, at, cause, worker_pod, default)
        else:
            self._pass_over(key, known, event, at)
        if not self.doubts.of:
            return
        if isinstance(event, TaskStarted):
            self.doubts.started(worker, key, at)
        else:
            self.doubts.finished(worker if event.worker else None, key, at)

    def _counts(
        self, key: str, task: Task, event: TaskStarted | TaskFinished, at: float, worker_pod: WorkerPod | None
    ) -> bool:
        clerk = self._clerk
        if task.is_placed:
            return concerns_gang(event, at, clerk.now.time, task, clerk.register.entries.get(key), worker_pod)
        if is_news(task, event, at, clerk.now.time):
            return True
        # A worker whose start only seemed old has now done the task.
        doubt = self.doubts.of.get(key_of(event.tenant, event.worker or ""), {}).get(key)
        is_success = isinstance(event, TaskFinished) and event.outcome == "succeeded"
        if doubt is None or doubt.displaced_until is not None or not is_success or at < doubt.dated:
            return False
        return task.state == "waiting" or (task.state == "running" and at >= task.at)

    def _pass_over(self, key: str, task: Task, event: TaskStarted | TaskFinished, at: float) -> None:
        """The event leaves the task's state alone, but says something of its worker."""
        time = self._clerk.now.time
        if event.worker is not None and not task.is_placed:
            if isinstance(event, TaskStarted) and may_be_running(task, event, at, time):
                self.doubts.add(key_of(event.tenant, event.worker), key, at)
            if event.worker != task.worker:
                task.note_other(event.worker, at)
                self._book.tasks[key] = task
        self._book.touch(key, time)

    def _apply(
        self,
        key: str,
        event: TaskStarted | TaskFinished,
        dated: float,
        cause: Cause,
        worker_pod: WorkerPod | None,
        default_pool: str | None,
    ) -> None:
        clerk, time, is_known = self._clerk, self._clerk.now.time, key in self._book.tasks
        task, at = self._book.take(key) if is_known else Task(None, time), min(dated, time)
        was_placed = task.is_placed
        if isinstance(event, TaskStarted) or not task.is_open:
            clerk.unplace(key, task)
        elif event.outcome not in ("evicted", "cancelled"):
            clerk.time_run(task, at)
            self.lost_starts.note_run(task.pool or "", time - task.heard)
        if isinstance(event, TaskFinished):
            self.lost_finishes.finished(key, task, event.worker, dated)
        if task.state == "running" and event.worker not in (None, task.worker) and not was_placed:
            until = time + self._may_run_on_for(task, time)
            self.doubts.add(key_of(event.tenant, task.worker or ""), key, task.at, until)
        task.apply(event, dated, time)
        task.pool = worker_pod.pool if worker_pod and task.team is None else task.pool or default_pool
        if task.state == "waiting":
            clerk.announce_route(key, task, "Evicted", _AGAIN, cause)
        elif isinstance(event, TaskFinished) and event.outcome != "cancelled":
            clerk.learn(key, task, event.peak_memory, oom=event.outcome == "oom")
        again_at = task.history.resubmitted_at
        if task.state == "ended" and again_at is not None and again_at > at and not task.is_placed:
            task.reopen()  # Its next submission was read before this end.
        clerk.put(key, task, cause, at)
        if isinstance(event, TaskStarted):
            self.lost_finishes.started(key_of(event.tenant, event.worker))

    def _may_run_on_for(self, task: Task, time: float) -> float:
        """For a worker that is displaced. It grows with each redelivery, so that some copy gets to finish."""
        since = min(task.at, task.submitted_at or task.at) if task.history.others else task.at
        usual_s = self._clerk.typical_s.get(task.pool or "", 0)
        return min(
            TIMES_THE_LONGEST * max(time - since, usual_s), self.lost_starts.patience_of(task.pool or "")
        )

    def catch_up(self, worker: str, worker_pod: WorkerPod, keys: list[str]) -> None:
        """The starts of these tasks can have been read before the observer's word on their worker."""
        self.delta(worker_pod.pool)
        self._clerk.name(worker)
        for key in keys:
            if self._book.tasks[key].pool != worker_pod.pool:
                task = self._book.take(key)
                task.pool = worker_pod.pool
                self._clerk.put(key, task, Cause(worker_pod.pod.uid))

    def lost_its_worker(self, key: str, cause: Cause) -> None:
        task = self._book.take(key)
        self.interruptions.note(key_of(tenant_of(key), task.worker or ""), name_of(key))
        task.interrupt(self._clerk.now.time)
        self._clerk.announce_route(key, task, "WorkerGone", _AGAIN, cause)
        self._clerk.put(key, task, cause)
