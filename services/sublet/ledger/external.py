"""Follows an application's own queue through its events. Sublet counts, and never retries."""

from sublet.contract.envelope import Cause
from sublet.contract.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.contract.policy import key_of
from sublet.frame.messages import Member
from sublet.frame.store import Store
from sublet.ledger import trail
from sublet.ledger.clerk import Clerk
from sublet.ledger.gangs.hearsay import concerns_gang
from sublet.ledger.task import Task, is_not_an_end

_AGAIN = "The task runs again in the same pool."
LEEWAY = 100_000
"""How far starts may take a tenant beyond `maxOpenTasks`. To miss one makes a busy worker look idle."""


class External:
    def __init__(self, store: Store, clerk: Clerk) -> None:
        self._clerk, self._book = clerk, clerk.book
        self._sighted = store.table("sighted", bool)

    def is_blind(self, pool: str) -> bool:
        return pool not in self._sighted

    def sight(self, pool: str) -> None:
        """The pool's application has been seen to report its starts, under the names of its pods."""
        if pool not in self._sighted:
            self._sighted[pool] = True
            self._book.changed_pools[pool] = None

    def forget_others(self) -> None:
        for pool in self._sighted.keys() - self._clerk.roster.policy.pool_keyed.keys():
            del self._sighted[pool]

    def submitted(self, event: TaskSubmitted, at: float, cause: Cause) -> None:
        clerk, key = self._clerk, key_of(event.tenant, event.task)
        known = self._book.tasks.get(key)
        if known is not None and known.submitted and known.state != "dropped":
            self._book.touch(key, clerk.now.time)
            return
        task = self._book.take(key) if known else Task(None, clerk.now.time)
        task.submitted, task.priority, task.kind, task.key = True, event.priority, event.kind, event.key
        trail.begin(task, cause, at)
        if task.state in ("waiting", "dropped"):
            clerk.admit(key, task, event, clerk.route(event), cause)
        elif task.state == "running" and key_of(event.tenant, task.worker or "") not in clerk.roster.members:
            # Its start came first and named an unknown worker, so its pool was only a guess.
            pool = clerk.route(event).pool
            task.pool = pool.key if pool else task.pool
        clerk.put(key, task, cause, task.at if task.state == "ended" else at)

    def progressed(self, event: TaskStarted | TaskFinished, at: float, cause: Cause) -> None:
        clerk = self._clerk
        key, worker = key_of(event.tenant, event.task), key_of(event.tenant, event.worker or "")
        default = slots[0].pool.key if (slots := clerk.slots.get(event.tenant)) else None
        known = self._book.tasks.get(key)
        if default is None and (known is None or known.state == "dropped"):
            return
        if not (known and known.is_open) and is_not_an_end(event) and clerk.room_for(key) <= -LEEWAY:
            return
        clerk.name(worker)
        if (member := clerk.roster.members.get(worker)) and isinstance(event, TaskStarted):
            self.sight(member.pool)
        if known is not None and not (
            known.is_news(event, at)
            if known.team is None
            else concerns_gang(event, at, known, clerk.register.entries.get(key), member)
        ):
            self._book.touch(key, clerk.now.time)
            return
        task = self._book.take(key) if known else Task(None, clerk.now.time)
        if isinstance(event, TaskStarted) or not task.is_open:
            clerk.unplace(key, task)
        elif event.outcome not in ("evicted", "cancelled"):
            clerk.time_run(task, at)
        task.apply(event, at)
        task.pool = member.pool if member and task.team is None else task.pool or default
        if task.state == "waiting":
            clerk.announce_route(key, task, "Evicted", _AGAIN, cause)
        elif isinstance(event, TaskFinished) and event.outcome != "cancelled":
            clerk.learn(key, task, event.peak_memory, oom=event.outcome == "oom")
        clerk.put(key, task, cause, at)

    def catch_up(self, worker: str, member: Member, keys: list[str]) -> None:
        """The starts of these tasks can have been read before the observer's word on their worker."""
        self.sight(member.pool)
        self._clerk.name(worker)
        for key in keys:
            if self._book.tasks[key].pool != member.pool:
                task = self._book.take(key)
                task.pool = member.pool
                self._clerk.put(key, task, Cause(member.pod.uid))

    def lost_its_worker(self, key: str, cause: Cause) -> None:
        task = self._book.take(key)
        task.interrupt(self._clerk.now.time)
        self._clerk.announce_route(key, task, "WorkerGone", _AGAIN, cause)
        self._clerk.put(key, task, cause)
