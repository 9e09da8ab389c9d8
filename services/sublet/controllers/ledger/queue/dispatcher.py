"""Serves the workers of Sublet's own queue: hands out tasks, renews leases and takes outcomes.

Claims and renewals are long polls. They are only recorded at first, and `dispatch` answers them later.
"""

from collections import defaultdict
from collections.abc import Iterable

from sublet.api.gateway import Lease, Refusal, Renewal
from sublet.api.policy import key_of
from sublet.api.units import to_datetime
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.requests import ClaimTask, FinishAttempt, Finished, RenewLease
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.gangs.barrier import GangBarrier
from sublet.controllers.ledger.long_polls import LongPolls
from sublet.controllers.ledger.queue.jobs import JobPools
from sublet.controllers.ledger.tasks.endings import AttemptEnd
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore

HAND_BACK_KEPT_S = 60
"""The kubelet kills a worker within seconds of its storage limit. The rest allows for the observer's lag."""

_RETIRED = Refusal(reason="Retired", message="This worker is being given up, and gets no more tasks.")
_REPORTED = {
    "succeeded": ("Succeeded", "Its worker reports success."),
    "failed": ("Failed", "Its worker reports failure."),
    "oom": ("OutOfMemory", "It ran out of memory."),
    "evicted": ("HandedBack", "Its worker handed it back."),
}


class Dispatcher:
    def __init__(
        self,
        context: StepContext,
        tasks: TaskStore,
        workers: WorkerStore,
        jobs: JobPools,
        barrier: GangBarrier,
    ) -> None:
        self._context = context
        self._cache = context.cache
        self._tasks = tasks
        self._gangs = tasks.gangs
        self._workers = workers
        self._queue = jobs.attempts.queue
        self._attempts = jobs.attempts
        self._jobs = jobs
        self._barrier = barrier
        self.claims: LongPolls[ClaimTask] = LongPolls(self._context)
        self._renewals: LongPolls[RenewLease] = LongPolls(self._context)
        self._claiming: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """By pool, the workers that may have a claim waiting. The last to claim is served first."""
        self._dirty_workers: dict[str, None] = {}
        self._next_leases: dict[str, tuple[str, Lease | None]] = {}
        """The finish requests of this step that also claim, each with its tenant and its lease so far."""
        self._hand_backs: dict[str, dict[str, float]] = {}

    def withdraw(self, request: str) -> None:
        self.claims.remove(request)
        self._renewals.remove(request)

    def claim(self, request: str, worker: str, claim: ClaimTask) -> None:
        self._workers.identify(worker)
        for earlier, other in self.claims.on(worker):
            if other.claim == claim.claim:
                self.claims.remove(earlier)
        self.claims.add(request, worker, claim, claim.wait_s)
        self._barrier.mark_dirty(self._cache.worker_pods[worker])
        self._dirty_workers[worker] = None

    def renew(self, request: str, worker: str, renewal: RenewLease) -> None:
        if self._has_lease(worker, key := key_of(tenant_of(worker), renewal.task), renewal):
            if self._tasks.records[key].is_gang:
                self._barrier.attempts.renew(key, renewal.worker)
            else:
                self._attempts.renew(key)
        self._renewals.add(request, worker, renewal, renewal.wait_s)
        self._dirty_workers[worker] = None

    def finish(self, request: str, worker: str, finish: FinishAttempt) -> Finished | Refusal | None:
        """A finish that also claims the next task is answered by `dispatch`."""
        reply = self._take_outcome(worker, key_of(tenant_of(worker), finish.task), finish)
        if finish.next_claim is None or reply != Finished():
            return reply
        self._next_leases[request] = tenant_of(worker), None
        self.claim(request, worker, ClaimTask(finish.worker, finish.next_claim, 0))
        return None

    def _take_outcome(self, worker: str, key: str, finish: FinishAttempt) -> Finished | Refusal:
        task = self._tasks.records.get(key)
        if task is None or task.attempt != finish.attempt or finish.worker not in task.workers:
            return _lease_lost(finish)
        outcome = task.ending.outcome if task.ending else None
        if outcome == "cancelled" or (task.is_open and key not in self._queue.specs):
            return _lease_lost(finish)
        if finish.outcome == "evicted" and task.state == "running" and worker not in self._workers.departures:
            self._hand_backs[worker] = self.take_hand_backs(worker) | {key: self._context.now.time}
        reason, message = _REPORTED[finish.outcome]
        end = AttemptEnd(finish.outcome, reason, message, finish.peak_memory, finish.result, finish.message)
        if task.is_gang:
            if task.state == "running":
                self._barrier.attempts.worker_finished(key, finish.worker, end)
            elif outcome != finish.outcome:
                return _lease_lost(finish)
            return Finished()
        # A success counts even after the lease has run out, as long as no other attempt has begun.
        if task.state == "running" or (finish.outcome == "succeeded" and self._queue.is_unassigned(key)):
            self.end_attempt(key, end)
        return Finished(self._workers.is_contested(worker))

    def take_hand_backs(self, worker: str) -> dict[str, float]:
        """Remove and return the tasks that the worker has lately handed back without a notice.

        The kubelet sends SIGTERM to a worker that exceeds its storage limit, and a task may hand itself back
        before the pod shows why. Unless that is counted as a failure afterwards, the task is retried for
        ever.
        """
        since = self._context.now.time - HAND_BACK_KEPT_S
        return {key: at for key, at in self._hand_backs.pop(worker, {}).items() if at >= since}

    def end_attempt(self, key: str, end: AttemptEnd) -> None:
        self._attempts.finish(key, self._workers.excuse(key, end) if end.outcome == "failed" else end)
        self._jobs.release(key)

    def dispatch(self, changed_workers: Iterable[str]) -> None:
        """Answer the long polls of the workers that have changed, and match waiting tasks with workers."""
        dirty, self._dirty_workers = self._dirty_workers, {}
        for worker in dict.fromkeys([*changed_workers, *dirty, *self._barrier.reconcile()]):
            if worker in self._renewals:
                self._answer_renewals(worker)
            if worker in self.claims or worker not in self._cache.worker_pods:
                self._answer_claims(worker)
        while self._queue.dirty_pools:
            self._jobs.assign(pool := self._queue.dirty_pools.popitem()[0])
            self._hand_out(pool)
        self._queue.dirty_pools.update(self._attempts.postponed_pools)
        self._attempts.postponed_pools.clear()
        next_leases, self._next_leases = self._next_leases, {}
        for request, (tenant, lease) in next_leases.items():
            self.claims.remove(request)
            self._context.replies.add(tenant, request, Finished(next=lease))

    def _answer_claim(self, request: str, reply: Lease | Refusal) -> None:
        if request not in self._next_leases:
            self.claims.answer(request, reply)
            return
        self.claims.remove(request)
        if isinstance(reply, Lease):
            self._next_leases[request] = reply.tenant, reply

    def _answer_renewals(self, worker: str) -> None:
        for request, renewal in self._renewals.on(worker):
            key = key_of(tenant_of(worker), renewal.task)
            deadline = self._barrier.deadlines.get(key) or self._workers.deadline(worker)
            if not self._has_lease(worker, key, renewal):
                self._renewals.answer(request, _lease_lost(renewal))
            elif not renewal.wait_s or abs((deadline or 0) - (renewal.deadline or 0)) > 0.01:
                until = to_datetime(deadline) if deadline else None
                reply = Renewal(lease=self._context.tenant_spec(worker).lease, deadline=until)
                self._renewals.answer(request, reply)

    def _answer_claims(self, worker: str) -> None:
        if (worker_pod := self._cache.worker_pods.get(worker)) is None:
            for pool in self._cache.policy.pools_of.get(tenant_of(worker), ()):
                self._claiming[pool.key].pop(worker, None)
        for request, claim in self.claims.on(worker):
            running = [key for key in self._tasks.running.get(worker, ()) if key in self._queue.specs]
            # A repeated claim gets its lease again, and any claim from a Job's pod gets that Job's task.
            ids = (claim.claim, None) if worker_pod and worker_pod.runs_one_task else (claim.claim,)
            if key := next((key for key in running if self._claim_id(key, name_of(worker)) in ids), None):
                self._answer_claim(request, self._attempts.lease_on(key, worker))
            elif worker_pod is None or worker_pod.pod.draining or self._is_finished_with(worker):
                self._answer_claim(request, _RETIRED)
            elif not worker_pod.runs_one_task and worker_pod.allocation is None:
                self._claiming[worker_pod.pool].pop(worker, None)
                self._claiming[worker_pod.pool][worker] = self._queue.dirty_pools[worker_pod.pool] = None

    def _is_finished_with(self, worker: str) -> bool:
        return self._workers.is_retired(worker) or self._jobs.is_spent(worker)

    def _claim_id(self, key: str, pod: str) -> str | None:
        """The id is empty for a gang's worker that has succeeded, so that it does not get the task again."""
        if (gang := self._gangs.records.get(key)) is None:
            return self._queue.retries[key].claim
        return "" if pod in gang.progress.succeeded else gang.progress.claims.get(pod)

    def _hand_out(self, pool: str) -> None:
        claiming, known = self._claiming[pool], self._cache.policy.pool_keyed.get(pool)
        too_full: list[str] = []
        while known and claiming and (key := self._attempts.next_in(pool)):
            worker = next(reversed(claiming))
            claims = self.claims.on(worker) if self._workers.takes_tasks(worker) else []
            used = sum(task.slots for task in self._tasks.running.get(worker, {}).values())
            if not claims or (used and used + self._tasks.records[key].slots > known.spec.worker.concurrency):
                del claiming[worker]
                too_full += [worker] if claims and used < known.spec.worker.concurrency else []
                continue
            request, claim = claims[0]
            self._queue.pop(pool)
            self._attempts.begin(key, worker, claim.claim)
            self._answer_claim(request, self._attempts.lease_on(key, worker))
        claiming.update(dict.fromkeys(too_full))

    def _has_lease(self, worker: str, key: str, renewal: RenewLease) -> bool:
        task = self._tasks.running.get(worker, {}).get(key)
        return task is not None and task.attempt == renewal.attempt and key in self._queue.specs


def _lease_lost(body: RenewLease | FinishAttempt) -> Refusal:
    message = (
        f"Attempt {body.attempt} of task {body.task} is over: it was cancelled, or given to another worker."
    )
    return Refusal(reason="LeaseLost", message=message)
