"""The ledger's controller: reads task events, gateway requests and pods, and writes demand and replies."""

from collections.abc import Iterable, Sequence

from sublet.api.envelope import Cause
from sublet.api.events import DemandEvent, QueueDepth
from sublet.api.policy import Policy
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.controller import Input, Now, Output, Resync, Shard, earliest
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.requests import Requests
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.name_reuse import NameReuseGuard
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.demand import DemandReporter
from sublet.controllers.ledger.early_events import EarlyEvents
from sublet.controllers.ledger.external.backend import ExternalQueue
from sublet.controllers.ledger.gangs.attempts import GangAttempts
from sublet.controllers.ledger.gangs.barrier import GangBarrier
from sublet.controllers.ledger.gangs.holds import HoldRequests
from sublet.controllers.ledger.queue.attempts import TaskAttempts
from sublet.controllers.ledger.queue.backend import SubletQueue
from sublet.controllers.ledger.queue.dispatcher import Dispatcher
from sublet.controllers.ledger.queue.jobs import JobPools
from sublet.controllers.ledger.queue.task_queue import TaskQueue
from sublet.controllers.ledger.requests import RequestHandler
from sublet.controllers.ledger.rerouting import Rerouter
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore

TASKS_PER_STEP = 5000
"""How many tasks one step may expire, reroute or forget. Each of those can concern all tasks at once."""
_NEXT_STEP_AFTER_S = 0.01


class Ledger:
    def __init__(self, store: Store, shard: Shard) -> None:
        context = self._context = StepContext(shard)
        tasks = self._tasks = TaskStore(store)
        workers = self._workers = WorkerStore(store, context, tasks)
        router = self._router = PoolRouter(store, context)
        lifecycle = self._lifecycle = TaskLifecycle(context, tasks, router)
        queue = TaskQueue(store, tasks)
        backends = self._backends = Backends(context, tasks, queue.specs)
        self._rerouter = Rerouter(store, context, tasks, lifecycle, router, backends)
        gangs = self._gangs = GangAttempts(context, tasks, lifecycle, backends)
        self._barrier = GangBarrier(context, tasks, lifecycle, workers, gangs, backends)
        attempts = TaskAttempts(context, tasks, lifecycle, router, queue, self._rerouter)
        jobs = JobPools(context, tasks, workers, queue, attempts)
        dispatcher = Dispatcher(context, tasks, workers, queue, attempts, jobs, self._barrier, gangs)
        self._own = SubletQueue(context, tasks, workers, queue, attempts, jobs, dispatcher, gangs)
        backends.own = self._own
        backends.external = self._external = ExternalQueue(store, context, tasks, lifecycle, router, workers)
        holds = HoldRequests(context, tasks, gangs)
        self._requests = RequestHandler(context, tasks, backends, self._own, holds)
        self._reporter = DemandReporter(context, tasks, workers, backends, self._own, self._external)
        self._early = EarlyEvents(store, context, tasks, router)
        self._name_reuse = NameReuseGuard(store)
        self._has_started = False

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        inputs = self._name_reuse.filter(inputs, now)
        context = self._context
        context.now = now
        old_policy = context.cache.policy if self._has_started else None
        changes = context.cache.read(inputs)
        full_plan = any(isinstance(each, PlanReport) and each.full for each in inputs)

        # 1. Follow the policy, the pods and the scaler's plan.
        self._router.follow(changes)
        if changes.policy:
            self._follow_policy(old_policy, changes)
        self._tasks.forget_ended(now.watermark, TASKS_PER_STEP)
        self._workers.follow(changes, full_plan=full_plan)
        self._own.jobs.follow(changes, full_plan=full_plan)
        self._external.interruptions.follow(changes)
        workers: Iterable[str] = changes.worker_pods if self._has_started else self._start()

        # 2. Apply events and requests. A finish must count before the loss of its worker does.
        self._read(inputs, changes)

        # 3. End the attempts of lost workers, and then reroute, since that may leave more tasks waiting.
        self._barrier.follow(changes, full_plan=full_plan)
        for worker in workers:
            self._follow_worker(worker)
        self._rerouter.advance(TASKS_PER_STEP)

        # 4. Act on the deadlines that have passed.
        self._own.expire(now.watermark)
        self._gangs.expire(now.watermark)
        self._external.expire(now.watermark)
        if changes.policy or (expiry := self._lifecycle.next_expiry) is None or expiry <= now.watermark:
            self._expire_silent_tasks()

        # 5. Hand out tasks, answer long polls and report.
        self._own.dispatcher.dispatch([*changes.worker_pods, *self._tasks.changed_workers])
        self._requests.answer_long_polls(changes)
        self._external.lost_starts.review([*workers, *changes.worker_pods, *changes.departures])
        self._reporter.report(full=changes.policy or any(isinstance(each, Resync) for each in inputs))
        return context.take_outputs()

    def next_deadline(self) -> float | None:
        times = (
            self._lifecycle.next_expiry if self._tasks.has_open_tasks else None,
            None if self._rerouter.is_done else self._context.now.time + _NEXT_STEP_AFTER_S,
            self._name_reuse.next_due(),
            self._early.next_due(),
            self._gangs.next_due(),
            *self._own.deadlines(),
            *self._external.deadlines(),
        )
        return earliest(times)

    def _start(self) -> list[str]:
        """Return every stored worker, since any of them may have gone while the ledger was down."""
        self._has_started = True
        self._gangs.started_at = self._context.now.time
        self._own.renew_all_leases()
        stated = self._external.concurrency.stated
        return [*self._tasks.running, *self._workers.identified, *self._external.unsure_workers, *stated]

    def _follow_policy(self, old_policy: Policy | None, changes: CacheChanges) -> None:
        self._rerouter.begin(old_policy)
        self._external.follow_policy()
        # The scaler may have read this policy first, so its earlier rows may name pools that are new here.
        changes.seats = dict.fromkeys(self._context.cache.seats) | changes.seats
        changes.departures = dict.fromkeys(self._context.cache.departures) | changes.departures

    def _read(self, inputs: Sequence[Input], changes: CacheChanges) -> None:
        for early in self._early.release(policy_changed=changes.policy or changes.templates):
            self._apply(early.event, early.at, early.cause)
        for each in inputs:
            if isinstance(each, TaskEventBatch):
                for event, at, cause in each.events:
                    if not self._early.defer(event, at, cause):
                        self._apply(event, at, cause)
            elif isinstance(each, Requests):
                for request in each.items:
                    self._requests.handle(request)

    def _apply(self, event: DemandEvent, at: float, cause: Cause) -> None:
        if isinstance(event, QueueDepth):
            self._external.depths.update(event, at, cause)
        else:
            self._backends.deliver(event, at, cause)

    def _follow_worker(self, worker: str) -> None:
        worker_pod = self._context.cache.worker_pods.get(worker)
        if worker_pod is None or worker_pod.lost:
            self._workers.forget(worker)
            self._external.forget_worker(worker)
            self._own.forget_worker(worker, worker_pod)
            for key in list(self._tasks.running.get(worker, ())):
                self._backends.of_task(key).worker_lost(key, worker)
        elif (running := self._tasks.running.get(worker)) and worker_pod.is_worker:
            external = [key for key in running if self._backends.of_task(key) is self._external]
            self._external.follow_worker(worker, worker_pod, external)
            self._own.follow_worker(worker, worker_pod)

    def _expire_silent_tasks(self) -> None:
        for key in self._lifecycle.silent_tasks(TASKS_PER_STEP, _NEXT_STEP_AFTER_S):
            if (backend := self._backends.of_task(key)).may_expire(key):
                self._lifecycle.expire(key)
                backend.sync(key)
            else:
                self._lifecycle.save(key, self._tasks.take(key), Cause(f"expiry:{key}"))
