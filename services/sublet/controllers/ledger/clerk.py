"""What is done alike for every task, whoever hands it out: it is routed, written in the book, and ended."""

from collections.abc import KeysView

from sublet.api.envelope import Cause
from sublet.api.events import Event, Hold, TaskEnded, TaskRouted, TaskSubmitted
from sublet.api.policy import TenantSpec
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Emit, Now, Output
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.resources import ONE, UNLIMITED
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger import trail
from sublet.controllers.ledger.book import Book
from sublet.controllers.ledger.gangs.admission import Admission
from sublet.controllers.ledger.gangs.register import MOST_SELECTS, Register
from sublet.controllers.ledger.peaks import Peaks
from sublet.controllers.ledger.routing import Route, Slot, route, slots_in
from sublet.controllers.ledger.task import Ending, Task

_DEFAULT_TERMS = TenantSpec()
_WEIGHT_OF_LATEST_RUN = 0.2


class Clerk:
    def __init__(self, store: Store) -> None:
        self.book, self.cache = Book(store), Cache()
        self.register, self.admission = Register(store), Admission(self.cache)
        self.now = Now(0, 0)
        self.outputs: list[Output] = []
        self.slots: dict[str, list[Slot]] = {}
        """By tenant, smallest first."""
        self.causes: dict[str, Cause] = {}
        """By pool, what last changed its demand."""
        self.changed: dict[str, None] = {}
        """The tasks that have been written since the desk last looked."""
        self.expiry_due: float | None = None
        self.typical_s: dict[str, float] = {}
        """By pool, a running mean of how long its tasks took."""
        self._peaks = Peaks(store)
        self._named = store.table("named", bool)

    def measure_slots(self) -> None:
        self.slots = slots_in(self.cache.policy, self.cache.requests_of)

    def forget_former_tenants(self) -> None:
        self._peaks.forget_all_but(self.cache.policy.tenant_named, self.now.time)

    def terms_of(self, key: str) -> TenantSpec:
        tenant = self.cache.policy.tenant_named.get(tenant_of(key))
        return tenant.spec if tenant else _DEFAULT_TERMS

    def concurrency_of(self, worker: str) -> int:
        """It is 0 for a worker that is not known."""
        worker_pod = self.cache.worker_pods.get(worker)
        pool = self.cache.policy.pool_keyed.get(worker_pod.pool) if worker_pod else None
        return pool.spec.worker.concurrency if pool else 0

    def emit(self, event: Event, cause: Cause) -> None:
        self.outputs.append(Emit(event, cause))

    # Tasks

    def put(self, key: str, task: Task, cause: Cause, at: float | None = None) -> None:
        """`at` is when it changed, if that was not just now."""
        if task.trail:
            cause = trail.traced(task, cause)
            self.outputs += trail.advance(key, task, task.trail, self.now.time if at is None else at)
        self.book.put(key, task, self.now.time)
        self.changed[key] = None
        if task.team is not None:
            self.register.follow(key, task)
        if task.pool is not None:
            self.causes[task.pool] = cause
        if self.expiry_due is not None and task.is_open:
            self.expiry_due = min(self.expiry_due, self.expiry_of(key, task))

    def expiry_of(self, key: str, task: Task) -> float:
        return task.heard + self.terms_of(key).task_expiry

    def room_for(self, key: str) -> int:
        """How many more tasks its tenant may open."""
        return self.terms_of(key).max_open_tasks - self.book.count_open(tenant_of(key))

    def route(self, event: TaskSubmitted, least_memory: int = 0) -> Route:
        if event.not_before is not None and self.cache.policy.uses_sublets_queue(event.tenant):
            message = "Sublet's own queue cannot hold a task until its notBefore. Submit it when it is due."
            return Route(None, "WrongQueue", message)
        expected = self._peaks.expected(event.tenant, event.key, event.kind)
        slots, memory = self.slots.get(event.tenant), max(expected or 0, least_memory) or expected
        if slots is None or (event.placement is None and event.token is None):
            return route(event, slots, memory)
        return self.admission.route(event, slots, memory)

    def admit(self, key: str, task: Task, event: TaskSubmitted, route: Route, cause: Cause) -> None:
        """Let a submitted task wait in its pool, or refuse it. The caller puts it in the book."""
        exclusive = event.placement is not None and event.placement.exclusive
        task.hold_since = self.now.time if exclusive else None
        if route.pool is not None and self.room_for(key) <= 0:
            message = f"Tenant {event.tenant} is at its maxOpenTasks, {self.terms_of(key).max_open_tasks:,}."
            route = Route(None, "TooManyTasks", message)
        elif route.placement and not self.register.has_room_for(event.tenant, route.placement.select):
            message = (
                f"The open tasks of Tenant {event.tenant} have {MOST_SELECTS} different selects already."
            )
            route = Route(None, "TooManySelects", message)
        if route.pool is not None:
            task.state, task.ending = "waiting", None
            self.move(key, task, event, route, cause)
        elif task.ending != (refusal := Ending("refused", route.reason, route.message)):
            self.end(key, task, refusal, cause)
            if exclusive:
                hold = Hold(
                    task=event.task,
                    tenant=event.tenant,
                    nodes=[],
                    state="refused",
                    reason=route.reason,
                    message=route.message,
                )
                self.emit(hold, cause)

    def move(self, key: str, task: Task, event: TaskSubmitted | None, route: Route, cause: Cause) -> None:
        """Give a waiting task a pool. Whether it needs workers of its own can depend on which."""
        assert route.pool is not None
        task.pool, task.slots = route.pool.key, 1
        if event is None or route.placement is None:
            self.unplace(key, task)
        elif key not in self.register.entries:
            task.team = ()
            self.register.add(key, event, task.pool, cause, self.now.time)
        self.announce_route(key, task, route.reason, route.message, cause)

    def unplace(self, key: str, task: Task) -> None:
        """From now on it is an ordinary task."""
        if task.team is not None:
            task.team = task.hold_since = None
            self.register.remove(key)

    def announce_route(self, key: str, task: Task, reason: str, message: str, cause: Cause) -> None:
        tenant = tenant_of(key)
        if task.trail:
            self.outputs.append(trail.routed(key, task, task.trail, reason, self.now.time))
        if task.pool is not None and len(self.slots.get(tenant, ())) > 1:
            pool = name_of(task.pool)
            self.emit(
                TaskRouted(
                    task=name_of(key),
                    tenant=tenant,
                    pool=pool,
                    attempt=task.next_attempt,
                    reason=reason,
                    message=message,
                ),
                trail.traced(task, cause),
            )

    def end(self, key: str, task: Task, ending: Ending, cause: Cause) -> None:
        """Sublet's own last word on a task. The caller puts it back in the book."""
        task.state, task.ending = "ended", ending
        if ending.outcome in ("refused", "expired"):
            task.state, task.pool, task.worker = "dropped", None, None
        reason, message = ending.reason or "", ending.message or ""
        self.emit(
            TaskEnded(
                task=name_of(key),
                tenant=tenant_of(key),
                outcome=ending.outcome,
                reason=reason,
                message=message,
            ),
            trail.traced(task, cause),
        )

    def slot_memory(self, pool: str | None) -> int:
        slots = self.slots.get(tenant_of(pool or ""), ())
        return next((slot.memory for slot in slots if slot.pool.key == pool), UNLIMITED)

    def learn(self, key: str, task: Task, peak_bytes: float | None, *, oom: bool) -> None:
        """A task that was killed for memory needs more than its slot, whatever it had reached."""
        peak = round(peak_bytes * ONE) if peak_bytes is not None else None
        if oom and (slot := self.slot_memory(task.pool)) < UNLIMITED:
            peak = max(peak or 0, slot + ONE)
        if peak is not None:
            self._peaks.learn(tenant_of(key), task.key, task.kind, peak, self.now.time)

    def time_run(self, task: Task, until: float) -> None:
        if task.state == "running" and task.pool is not None:
            took = max(0, until - task.at)
            mean = self.typical_s.get(task.pool, took)
            self.typical_s[task.pool] = mean + _WEIGHT_OF_LATEST_RUN * (took - mean)

    # Workers from before Sublet's time, which count as busy until something is heard of them

    @property
    def named(self) -> KeysView[str]:
        return self._named.keys()

    def name(self, worker: str) -> None:
        worker_pod = self.cache.worker_pods.get(worker)
        if worker_pod is not None and worker_pod.is_adopted and worker not in self._named:
            self._named[worker] = True
            self.book.changed_workers[worker] = None

    def forget(self, worker: str) -> None:
        if self._named.pop(worker, False):
            self.book.changed_workers[worker] = None
