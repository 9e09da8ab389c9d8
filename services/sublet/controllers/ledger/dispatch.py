"""Answers workers: hands them tasks, renews their leases, and takes their outcomes."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from sublet.api.gateway import Lease, Refusal, Renewal
from sublet.api.policy import key_of
from sublet.api.units import to_datetime
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.requests import (
    ClaimTask,
    FinishAttempt,
    Finished,
    RenewLease,
    ReplyBody,
)
from sublet.controllers.ledger.attempts import Attempts, End
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.crew import Crew
from sublet.controllers.ledger.gangs.muster import Muster
from sublet.controllers.ledger.gangs.outcomes import Outcomes
from sublet.controllers.ledger.hand_backs import HandBacks
from sublet.controllers.ledger.jobs import Jobs
from sublet.controllers.ledger.leases import end_of, lease_lost, lease_on
from sublet.controllers.ledger.queue import Queue
from sublet.controllers.ledger.waiting import WaitingRoom

_RETIRED = Refusal(reason="Retired", message="This worker is being given up, and gets no more tasks.")


class Dispatch:
    """Workers go by `tenant/pod`, and have been checked to be who they say."""

    def __init__(
        self,
        clerk: Clerk,
        queue: Queue,
        attempts: Attempts,
        crew: Crew,
        jobs: Jobs,
        muster: Muster,
        outcomes: Outcomes,
        reply: Callable[[str, ReplyBody], None],
    ) -> None:
        self._clerk, self._book, self._queue = clerk, clerk.book, queue
        self._attempts, self._crew, self._jobs, self._reply = attempts, crew, jobs, reply
        self._muster, self._outcomes = muster, outcomes
        self.hand_backs = HandBacks()
        self._takes: WaitingRoom[ClaimTask] = WaitingRoom()
        self._renewals: WaitingRoom[RenewLease] = WaitingRoom()
        self._asking: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """By pool, the workers that may have a claim waiting. The last to ask is served first."""
        self._stirred: dict[str, None] = {}
        self._finishing: dict[str, Lease | None] = {}
        """The finishes of this step that also claim, each with the lease that it has got so far."""

    def withdraw(self, request: str) -> None:
        self._takes.remove(request)
        self._renewals.remove(request)

    def take(self, request: str, worker: str, take: ClaimTask) -> None:
        self._clerk.name(worker)
        for earlier, other in self._takes.about(worker, self._clerk.now.time):
            if other.claim == take.claim:
                self._takes.remove(earlier)
        self._takes.add(request, worker, take, self._clerk.now.time, take.wait_s)
        self._muster.stir(self._clerk.cache.worker_pods[worker])
        self._stirred[worker] = None

    def renew(self, request: str, worker: str, renew: RenewLease) -> None:
        if self._holds(worker, renew):
            if self._book.tasks[key := key_of(tenant_of(worker), renew.task)].is_placed:
                self._outcomes.renew(key, renew.worker)
            else:
                self._attempts.renew(key)
        self._renewals.add(request, worker, renew, self._clerk.now.time, renew.wait_s)
        self._stirred[worker] = None

    def finish(self, request: str, worker: str, finish: FinishAttempt) -> None:
        answer = self._take_outcome(worker, finish)
        if finish.next_claim is None or answer != Finished():
            self._reply(request, answer)
        else:
            self._finishing[request] = None
            self.take(request, worker, ClaimTask(finish.worker, finish.next_claim, 0))

    def _take_outcome(self, worker: str, finish: FinishAttempt) -> ReplyBody:
        key = key_of(tenant_of(worker), finish.task)
        task = self._book.tasks.get(key)
        if task is None or task.attempt != finish.attempt or finish.worker not in task.workers:
            return lease_lost(finish)
        cancelled = task.ending is not None and task.ending.outcome == "cancelled"
        if cancelled or (task.is_open and key not in self._queue.orders):
            return lease_lost(finish)
        if finish.outcome == "evicted" and task.state == "running" and worker not in self._crew.departures:
            self.hand_backs.add(worker, key, self._clerk.now.time)
        if task.is_placed:
            if task.state == "running":
                self._outcomes.report(key, finish.worker, end_of(finish))
            elif task.ending is None or task.ending.outcome != finish.outcome:
                return lease_lost(finish)
            return Finished()
        # If its lease ran out but no other attempt has begun, its success is as good as any.
        late = (
            task.state == "waiting"
            and finish.outcome == "succeeded"
            and self._queue.tickets[key].seat is None
        )
        if task.state == "running" or late:
            self.end(key, end_of(finish))
        return Finished(self._crew.is_contested(worker))

    def end(self, key: str, end: End) -> None:
        self._attempts.finish(key, self._crew.excused(key, end) if end.outcome == "failed" else end)
        self._jobs.release([key])

    def attend(self, workers: Iterable[str]) -> None:
        """Answer whatever has been waiting for news of these workers, or for a task."""
        stirred, self._stirred = self._stirred, {}
        for worker in dict.fromkeys([*workers, *stirred, *self._muster.attend(self._claim_of)]):
            if worker in self._renewals:
                self._answer_renewals(worker)
            if worker in self._takes or worker not in self._clerk.cache.worker_pods:
                self._answer_takes(worker)
        while self._queue.stirred:
            pool = self._queue.stirred.popitem()[0]
            self._jobs.assign(pool)
            self._hand_out(pool)
        finishing, self._finishing = self._finishing, {}
        for request, lease in finishing.items():
            self._takes.remove(request)
            self._reply(request, Finished(next=lease))

    def _claim_of(self, worker: str) -> str | None:
        return next((take.claim for _, take in self._takes.about(worker, self._clerk.now.time)), None)

    def _answer_take(self, request: str, answer: Lease | Refusal) -> None:
        self._takes.remove(request)
        if request not in self._finishing:
            self._reply(request, answer)
        elif isinstance(answer, Lease):
            self._finishing[request] = answer

    def _answer_renewals(self, worker: str) -> None:
        for request, renew in self._renewals.about(worker, self._clerk.now.time):
            shared = self._muster.deadlines.get(key_of(tenant_of(worker), renew.task))
            deadline = shared or self._crew.deadline(worker)
            if not self._holds(worker, renew):
                self._reply(request, lease_lost(renew))
            elif not renew.wait_s or abs((deadline or 0) - (renew.deadline or 0)) > 0.01:
                lease = self._clerk.terms_of(worker).lease
                self._reply(
                    request, Renewal(lease=lease, deadline=to_datetime(deadline) if deadline else None)
                )
            else:
                continue
            self._renewals.remove(request)

    def _answer_takes(self, worker: str) -> None:
        if (worker_pod := self._clerk.cache.worker_pods.get(worker)) is None:
            for pool in self._clerk.cache.policy.pools_of.get(tenant_of(worker), ()):
                self._asking[pool.key].pop(worker, None)
        for request, take in self._takes.about(worker, self._clerk.now.time):
            running = [key for key in self._book.running.get(worker, ()) if key in self._queue.tickets]
            # A Job's worker has its one task already. And a reply may have been lost.
            claims = (take.claim, None) if worker_pod and worker_pod.pod.job else (take.claim,)
            if key := next((key for key in running if self._claim_on(key, worker) in claims), None):
                self._answer_take(request, lease_on(key, worker, self._clerk, self._queue))
            elif (
                worker_pod is None
                or worker_pod.pod.draining
                or self._crew.is_retired(worker)
                or self._jobs.is_spent(worker)
            ):
                self._answer_take(request, _RETIRED)
            elif worker_pod.pod.job is None and worker_pod.allocation is None:
                self._asking[worker_pod.pool].pop(worker, None)
                self._asking[worker_pod.pool][worker] = self._queue.stirred[worker_pod.pool] = None

    def _claim_on(self, key: str, worker: str) -> str | None:
        """Empty for a worker that has done its part, so that it is not given the task again."""
        if (entry := self._clerk.register.entries.get(key)) is None:
            return self._queue.tickets[key].claim
        return (
            "" if name_of(worker) in entry.progress.succeeded else entry.progress.claims.get(name_of(worker))
        )

    def _hand_out(self, pool: str) -> None:
        asking, known = self._asking[pool], self._clerk.cache.policy.pool_keyed.get(pool)
        too_full: list[str] = []
        while known and asking and (key := self._attempts.next_in(pool)):
            worker = next(reversed(asking))
            takes = self._takes.about(worker, self._clerk.now.time) if self._crew.takes_tasks(worker) else []
            used = sum(task.slots for task in self._book.running.get(worker, {}).values())
            if not takes or (used and used + self._book.tasks[key].slots > known.spec.worker.concurrency):
                del asking[worker]
                too_full += [worker] if takes and used < known.spec.worker.concurrency else []
                continue
            request, take = takes[0]
            self._queue.pop(pool)
            self._attempts.begin(key, worker, take.claim)
            self._answer_take(request, lease_on(key, worker, self._clerk, self._queue))
        asking.update(dict.fromkeys(too_full))

    def _holds(self, worker: str, renew: RenewLease) -> bool:
        key = key_of(tenant_of(worker), renew.task)
        task = self._book.running.get(worker, {}).get(key)
        return task is not None and task.attempt == renew.attempt and key in self._queue.orders
