"""The ledger's core: task events, requests and pods in; demand and replies out."""

from collections.abc import Iterable, Sequence

from sublet.api.envelope import Cause
from sublet.api.events import DemandEvent, QueueDepth
from sublet.api.policy import Policy
from sublet.api.units import format_duration
from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import OWN_TAINTS
from sublet.controllers.framework.controller import Input, Now, Output, Resync, Shard, earliest
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import Activity, Demand, DemandReport, TaskEventBatch
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.requests import Requests
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.attempts import End
from sublet.controllers.ledger.clerk import Clerk
from sublet.controllers.ledger.depths import Depths
from sublet.controllers.ledger.desk import Desk
from sublet.controllers.ledger.early import EarlyEvents
from sublet.controllers.ledger.gangs.reports import add_gangs
from sublet.controllers.ledger.pod_ends import end_of_pod
from sublet.controllers.ledger.task import Ending

TASKS_PER_STEP = 5000
"""Of a chore that can concern all tasks at once: expiring, rehoming or forgetting them."""
_NEXT_STEP_AFTER_S = 0.01


class Ledger:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._shard = shard
        self._clerk = Clerk(store)
        self._book, self._cache = self._clerk.book, self._clerk.cache
        self._desk = Desk(store, self._clerk, shard)
        self._depths = Depths(store, self._clerk)
        self._early = EarlyEvents(store, self._clerk)
        self._begun = False

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        clerk, desk, book = self._clerk, self._desk, self._book
        before = self._cache.policy if self._begun else None
        clerk.now, changes = now, self._cache.read(inputs)
        if changes.policy or changes.templates:
            clerk.measure_slots()
        if (
            changes.policy
            or changes.templates
            or any(_has_changed(n, self._cache.nodes.get(name)) for name, n in changes.nodes.items())
        ):
            clerk.admission.forget()
        if changes.policy:
            self._follow_policy(before, changes)
        book.forget_ended(now.watermark, TASKS_PER_STEP)
        whole_plan = any(isinstance(each, PlanReport) and each.full for each in inputs)
        stirred = desk.crew.follow(changes, everything=whole_plan)
        desk.jobs.follow(changes, stirred, everything=whole_plan)
        workers: Iterable[str] = changes.worker_pods if self._begun else self._begin()
        desk.external.interruptions.follow(changes, self._shard)
        for early in self._early.release(
            now.watermark, policy_changed=changes.policy or bool(changes.templates)
        ):
            self._hear(early.event, early.at, early.cause)
        for each in inputs:
            if isinstance(each, TaskEventBatch):
                for event, at, cause in each.events:
                    if not self._early.keeps(event, at, cause):
                        self._hear(event, at, cause)
            elif isinstance(each, Requests):
                for request in each.items:
                    desk.ask(request)
        desk.muster.follow(changes, stirred, everything=whole_plan)
        for worker in workers:
            self._follow(worker, self._cache.worker_pods.get(worker))
        # After the workers, since a pool that is gone leaves the tasks that it ran waiting too.
        desk.rehoming.go_on(TASKS_PER_STEP)
        self._keep_time(now.watermark, policy_changed=changes.policy)
        replies = desk.attend(
            [*changes.worker_pods, *book.changed_workers], [*changes.allocations, *changes.delays]
        )
        desk.external.lost_starts.review(
            [*workers, *changes.worker_pods, *changes.departures], self._is_counted
        )
        outputs, clerk.outputs = clerk.outputs, []
        full = changes.policy or any(isinstance(each, Resync) for each in inputs)
        return [*outputs, *self._report(full), *replies]

    def next_deadline(self) -> float | None:
        desk = self._desk
        times = (
            self._clerk.expiry_due if self._book.has_open_tasks else None,
            None if desk.rehoming.is_done else self._clerk.now.time + _NEXT_STEP_AFTER_S,
            self._depths.next_due(),
            self._early.next_due(),
            desk.external.delays.next_due(),
            desk.external.doubts.next_due(),
            desk.external.lost_starts.next_due(),
            desk.external.lost_finishes.next_due(),
            desk.queue.next_due(),
            desk.attempts.next_due(),
            desk.jobs.next_due(),
            desk.outcomes.next_due(),
        )
        return earliest(times)

    def _hear(self, event: DemandEvent, at: float, cause: Cause) -> None:
        if isinstance(event, QueueDepth):
            self._depths.hear(event, at, cause)
        else:
            self._desk.hear(event, at, cause)

    def _is_counted(self, pool: str) -> bool:
        """Whether it is known how many of its tasks run, even if a `task-started` is lost."""
        return self._cache.policy.uses_sublets_queue(tenant_of(pool)) or self._depths.says_how_many_run(pool)

    def _follow_policy(self, before: Policy | None, changes: CacheChanges) -> None:
        self._desk.rehoming.begin(before)
        self._clerk.forget_former_tenants()
        self._depths.follow_policy()
        self._desk.external.follow_policy()
        # The scaler may have had this policy first, and what it said made no sense here until now.
        changes.seats = dict.fromkeys(self._cache.seats) | changes.seats
        changes.departures = dict.fromkeys(self._cache.departures) | changes.departures

    def _begin(self) -> list[str]:
        """Return every worker that is known, since any may have gone while the ledger was down."""
        self._begun = True
        for running in self._book.running.values():
            for key, task in running.items():
                if key in self._desk.queue.orders and not task.is_placed:
                    self._desk.attempts.renew(key)
        external = self._desk.external
        doubted = [*external.doubts.of, *external.lost_starts.suspects]
        return [*self._book.running, *self._clerk.named, *doubted, *external.concurrency.stated]

    def _follow(self, worker: str, worker_pod: WorkerPod | None) -> None:
        desk, running = self._desk, self._book.running.get(worker, {})
        if worker_pod is None or worker_pod.lost:
            self._clerk.forget(worker)
            desk.external.doubts.forget(worker)
            desk.external.concurrency.forget(worker)
            handed_back = desk.dispatch.hand_backs.take(worker, self._clerk.now.time)
            if worker_pod and worker_pod.pod.passed_storage_limit:
                self._passed_storage_limit(worker_pod, [*running, *handed_back])
            for key in list(self._book.running.get(worker, ())):
                if key in desk.queue.orders:
                    desk.dispatch.end(key, End("evicted", "WorkerGone", "Its worker is gone."))
                else:
                    desk.external.lost_its_worker(key, Cause(f"gone:{worker}"))
        elif running and worker_pod.is_worker:
            if worker_pod.allocation is None:
                desk.external.catch_up(
                    worker, worker_pod, [key for key in running if key not in desk.queue.orders]
                )
            if (oom_at := worker_pod.pod.oom_at) is not None and worker_pod.pod.job is None:
                self._killed_for_memory([key for key, task in running.items() if task.at < oom_at + 1])

    def _passed_storage_limit(self, worker_pod: WorkerPod, keys: list[str]) -> None:
        """A task that was handed back may have begun another attempt, which then fails instead."""
        own = [key for key in dict.fromkeys(keys) if key in self._desk.queue.orders]
        end = end_of_pod(worker_pod.pod)._replace(shared=len(own) > 1)
        for key in own:
            if self._book.tasks[key].is_placed:
                self._desk.outcomes.end(key, end)
            else:
                self._desk.dispatch.end(key, end)

    def _killed_for_memory(self, keys: list[str]) -> None:
        """Kubernetes rounds the time of a kill down to the second."""
        for key in keys:
            if key in self._desk.queue.orders:
                end = End("oom", "OutOfMemory", "Its worker was killed for memory.", shared=len(keys) > 1)
                self._desk.dispatch.end(key, end)

    def _keep_time(self, heard: float, *, policy_changed: bool) -> None:
        clerk, desk = self._clerk, self._desk
        while overdue := desk.attempts.overdue(heard):
            desk.dispatch.end(*overdue)
        desk.outcomes.keep_time(heard)
        desk.queue.wake(heard)
        self._depths.expire(heard)
        desk.external.delays.expire(heard)
        desk.external.doubts.expire(heard)
        desk.external.lost_finishes.expire(heard)
        if policy_changed or clerk.expiry_due is None or clerk.expiry_due <= heard:
            clerk.expiry_due = self._expire_silent(heard)

    def _expire_silent(self, heard: float) -> float | None:
        """Returns when to look again."""
        clerk, book, times, left = self._clerk, self._book, [], TASKS_PER_STEP
        for tenant in book.tenants:
            while (key := book.quietest(tenant)) is not None:
                if (time := clerk.expiry_of(key, book.tasks[key])) > heard:
                    times.append(time)
                    break
                if not left:
                    return clerk.now.time + _NEXT_STEP_AFTER_S
                self._expire(key)
                left -= 1
        return min(times, default=None)

    def _expire(self, key: str) -> None:
        """In Sublet's own queue no news is lost, but a task that no worker comes for must end some time."""
        clerk, queue, task, cause = (
            self._clerk,
            self._desk.queue,
            self._book.take(key),
            Cause(f"expiry:{key}"),
        )
        pool = task.pool or ""
        line_moves = task.state == "running" or self._book.under_way[pool] > 0
        if not (key in queue.orders and line_moves):
            silence = format_duration(clerk.terms_of(key).task_expiry)
            message = f"Nothing was heard of it for {silence}."
            if delay := self._cache.delays.get(key):
                message = f"It has waited for {silence}. {delay.message}"
            clerk.end(key, task, Ending("expired", "Silent", message), cause)
            if key in queue.orders:
                queue.remove(key)
                self._desk.jobs.release([key])
        clerk.put(key, task, cause)

    def _report(self, full: bool) -> list[DemandReport]:
        book, desk, cache = self._book, self._desk, self._cache
        pools, workers, seats = book.changed_pools, book.changed_workers, desk.jobs.changed
        interruptions, gangs = desk.external.interruptions.take(full=full), self._clerk.register.changed
        if not (full or pools or workers or seats or gangs or desk.queue.rested or interruptions):
            return []
        book.changed_pools, book.changed_workers, desk.jobs.changed = {}, {}, {}
        if full:
            pools = {pool.key: None for pool in cache.policy.pools if self._shard.has(pool.spec.tenant)}
            spent = [
                key
                for key in cache.worker_pods
                if desk.jobs.is_spent(key) and self._shard.has(tenant_of(key))
            ]
            unsure = [*desk.external.doubts.of, *desk.external.lost_starts.suspects]
            workers = dict.fromkeys(
                [*book.running, *self._clerk.named, *desk.crew.departures, *spent, *unsure]
            )
            seats = dict.fromkeys(desk.jobs.task_at)
        report = DemandReport(self._shard.number, full, interruptions=interruptions)
        report.demand = {pool: self._demand(pool) for pool in pools}
        report.activity = {worker: book.activity_of(worker) or self._idle(worker) for worker in workers}
        report.job_tasks = {seat: desk.jobs.assignment(seat) for seat in seats}
        add_gangs(report, self._clerk, desk.queue)
        return [report]

    def _demand(self, pool: str) -> Demand:
        book, external, policy = self._book, self._desk.external, self._cache.policy
        blind = external.is_blind(pool) and not policy.uses_sublets_queue(tenant_of(pool))
        counted = self._depths.tasks_of(pool)
        if counted is not None:
            # Starts that were reported once say nothing of tasks that only the count knows of.
            blind |= book.open[pool] - book.waiting[pool] < max(1, self._depths.of[pool].running or 0)
        elif 0 < book.set_aside[pool] == book.open[pool] and (known := policy.pool_keyed.get(pool)):
            # Workers that drain lose nothing by being asked to finish, so they need not be taken for idle.
            blind &= known.spec.drains_on_sigterm
        tasks, waiting = counted or (book.open[pool], book.waiting[pool])
        return Demand(
            tasks,
            blind,
            self._clerk.causes.get(pool) or Cause(f"policy:{pool}"),
            waiting + book.unplaced[pool],
            self._clerk.typical_s.get(pool, 0),
            self._depths.uncertainty_of(pool) or external.lost_starts.uncertainty_of(pool),
        )

    def _idle(self, worker: str) -> Activity | None:
        """Of a worker that runs none of the book's tasks."""
        desk = self._desk
        if (worker in desk.crew.departures and desk.crew.is_retired(worker)) or desk.jobs.is_spent(worker):
            return Activity(retired=True)
        if worker in desk.external.doubts.of:
            return desk.external.doubts.activity_of(worker)
        if worker in desk.external.lost_starts.suspects:
            return Activity(unsure=True, passed_over=worker in desk.external.lost_starts.passed_over)
        return Activity() if worker in self._clerk.named else None


def _has_changed(before: Node | None, node: Node | None) -> bool:
    """In anything that makes a placement possible. A lock does not."""

    def essence(node: Node | None) -> object:
        return node and (node.allocatable, node.labels, [t for t in node.taints if t.key not in OWN_TAINTS])

    return essence(before) != essence(node)
