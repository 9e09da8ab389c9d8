"""The ledger's controller: reads task events, gateway requests and pods, and writes demand and replies."""

from collections.abc import Sequence

from sublet.api.envelope import Cause
from sublet.api.policy import Policy
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.controller import AT_ONCE, Emit, Input, Now, Output, Resync, Shard, earliest
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.observer import without_own_pods
from sublet.controllers.framework.messages.requests import Requests
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.name_reuse import NameReuseGuard
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.admission import Admission
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.demand import DemandReporter
from sublet.controllers.ledger.early_events import EarlyEvents
from sublet.controllers.ledger.external.backend import ExternalQueue
from sublet.controllers.ledger.following import WorkerFollower
from sublet.controllers.ledger.gangs.attempts import GangAttempts
from sublet.controllers.ledger.gangs.barrier import GangBarrier
from sublet.controllers.ledger.gangs.holds import HoldRequests
from sublet.controllers.ledger.memory_budget import MemoryBudget
from sublet.controllers.ledger.queue.attempts import TaskAttempts
from sublet.controllers.ledger.queue.backend import SubletQueue
from sublet.controllers.ledger.queue.task_queue import TaskQueue
from sublet.controllers.ledger.requests import RequestHandler
from sublet.controllers.ledger.rerouting import Rerouter
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore


class Ledger:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._context = context = StepContext(shard)
        self._cache = context.cache
        self._tasks = tasks = TaskStore(store)
        queue = TaskQueue(tasks)
        queue.restore(tasks.restore())
        self._workers = workers = WorkerStore(store, context, tasks)
        self._router = router = PoolRouter(store, context)
        self.budget = MemoryBudget(context, tasks)
        admission = Admission(context, tasks, self.budget)
        self._lifecycle = lifecycle = TaskLifecycle(context, tasks, router, admission)
        self._backends = backends = Backends(context.cache, tasks.records)
        self._name_reuse = NameReuseGuard(store)
        self._rerouter = Rerouter(store, context, tasks, router, lifecycle, backends)
        self._gang_attempts = GangAttempts(context, tasks, lifecycle, backends)
        self._barrier = GangBarrier(context, tasks, workers, lifecycle, backends, self._gang_attempts)
        attempts = TaskAttempts(store, context, tasks, queue, router, lifecycle, self._rerouter)
        own = SubletQueue(store, context, tasks, workers, lifecycle, attempts, self._barrier)
        external = ExternalQueue(
            store, context, tasks, workers, router, lifecycle, backends, self._name_reuse.withheld
        )
        backends.connect(own, external, own.queue.specs)
        holds = HoldRequests(context, tasks, self._gang_attempts)
        self._requests = RequestHandler(context, tasks, lifecycle, backends, holds)
        self._reporter = DemandReporter(context, tasks, workers, backends)
        self._follower = WorkerFollower(context, tasks, workers, backends)
        self._early = EarlyEvents(store, context, tasks, router, lifecycle)

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        inputs = self._name_reuse.filter(without_own_pods(inputs), now)
        context, backends = self._context, self._backends.all
        context.now = now
        context.turns.begin_step()
        old_policy = None if context.is_first_step else self._cache.policy
        changes = self._cache.read(inputs)
        full_plan = any(isinstance(each, PlanReport) and each.full for each in inputs)

        # 1. Follow the policy, the pods and the scaler's plan.
        self._follow(old_policy, changes, full_plan=full_plan)

        # 2. Apply events and requests. A finish must count before the loss of its worker does.
        self._read(inputs, changes)

        # 3. End the attempts of lost workers, and then reroute, since that may leave more tasks waiting.
        self._barrier.follow(changes, full_plan=full_plan)
        self._follower.follow(changes)
        self._rerouter.advance()

        # 4. Act on the deadlines that have passed.
        for backend in backends:
            backend.expire(now)
        self._gang_attempts.expire(now)
        if changes.policy or (expiry := self._lifecycle.next_expiry) is None or expiry <= now.watermark:
            self._expire_silent_tasks()

        # 5. Hand out tasks, answer long polls and report.
        for backend in backends:
            backend.settle(changes)
        self._requests.answer_long_polls(changes)
        self._reporter.report(changes, full=changes.policy or Resync in map(type, inputs))
        return context.take_outputs()

    def next_deadline(self) -> float | None:
        if self._context.turns.has_unfinished or self._context.replies or self.budget.has_surplus:
            return AT_ONCE
        expiry = self._lifecycle.next_expiry if self._tasks.has_open_tasks else None
        if expiry is not None and expiry <= self._context.now.watermark:
            expiry = None  # It waits for a lagging tenant, and must not hide the deadlines of the others.
        times = [expiry, self._name_reuse.next_due(), self._early.next_due()]
        for backend in self._backends.all:
            times += backend.deadlines()
        return earliest([*times, self._gang_attempts.next_due()])

    def _follow(self, old_policy: Policy | None, changes: CacheChanges, *, full_plan: bool) -> None:
        self._router.follow(changes)
        if changes.policy:
            self.budget.follow_policy(self._cache.policy)
            self._rerouter.begin(old_policy)
            # The scaler may have read this policy first, so its rows may name pools that are new here.
            changes.seats = dict.fromkeys(self._cache.seats) | changes.seats
            changes.departures = dict.fromkeys(self._cache.departures) | changes.departures
        self.budget.forget_ended()
        for backend in self._backends.all:
            backend.follow(changes, full_plan=full_plan)
        if self._context.is_first_step:
            self._gang_attempts.started_at = self._context.now.time
            # Any stored worker may have gone while the ledger was down.
            stored = [*self._tasks.running, *self._workers.identified]
            changes.worker_pods = dict.fromkeys(stored) | changes.worker_pods

    def _read(self, inputs: Sequence[Input], changes: CacheChanges) -> None:
        for early in self._early.release(policy_changed=changes.policy or changes.templates):
            self._backends.of_event(event := early.event).apply(event, early.at, early.cause)
        for each in inputs:
            if isinstance(each, TaskEventBatch):
                for event, at, cause in each.events:
                    if not self._early.defer(event, at, cause, is_shared=bool(each.places)):
                        self._backends.of_event(event).apply(event, at, cause)
            elif isinstance(each, Requests):
                for request in each.items:
                    self._requests.handle(request)
            elif isinstance(each, Emit):
                self._context.outputs.append(each)

    def _expire_silent_tasks(self) -> None:
        for key in self._lifecycle.silent_tasks():
            if (backend := self._backends.of_task(key)).may_expire(key):
                self._lifecycle.expire(key)
                backend.sync(key)
            else:
                self._lifecycle.save(key, self._tasks.take(key), Cause(f"expiry:{key}"))
