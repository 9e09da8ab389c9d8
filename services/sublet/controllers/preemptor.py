"""Serves notices to the scaler's victims, keeps their deadlines, and announces their evictions.

Victims are chosen in `scaler/preemption/victims.py`, and the actuator deletes their pods. The grace is
counted here, from the moment that the notice is written, so no delay elsewhere can shorten it. A notice that
was slow to reach Kafka is served again. A reclaim evicts only once the scaler has cleared it, and while a pod
of the claimant waits behind the scheduling gate. It waits for a claimant that lags, and never for a victim.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sublet.api.events import Eviction, Notice
from sublet.api.policy import key_of
from sublet.api.units import format_duration, to_datetime
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Emit, Input, LateNotice, Now, Output, Shard, earliest
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.departures import CapacityClaim, stage_of
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.name_reuse import NameReuseGuard
from sublet.controllers.framework.store import Store

_WITHDRAWALS = {
    "NotNeeded": "{claimant} no longer needs this worker's room.",
    "NotMoved": "The worker is no longer to be moved or replaced.",
    "NotBorrowed": "The worker is no longer borrowed.",
    "DisruptionBudget": "A disruption budget protects the worker.",
}

_CAUSES = {
    "Reclaim": ("{claimant} takes back {room}", "{claimant} still needs {room}"),
    "Hold": ("{claimant} holds this node for an exclusive task", "{claimant} still waits to hold this node"),
    "Rollout": ("A rollout replaces this worker", "A rollout replaces this worker, which may be busy,"),
    "NodeOverloaded": ("Its node is over a high mark", "Its node is still over a high mark"),
    "ProdOverloaded": (
        "Its node is over a high mark for prod",
        "Its node is still over a high mark for prod",
    ),
}
"""By a claim's reason, how the messages of its notice and of its eviction begin."""


@dataclass(frozen=True, slots=True)
class ServedNotice:
    pool: str
    claim: CapacityClaim
    at: float
    evicted: bool = False

    @property
    def deadline(self) -> float:
        return self.at + self.claim.grace_s

    @property
    def claimant(self) -> str | None:
        return tenant_of(self.claim.pool) if self.claim.has_claimant else None


class Preemptor:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._name_reuse = NameReuseGuard(store)
        self._notices = store.table("notices", ServedNotice)
        self._cache = Cache()
        self._due: float | None = None
        self._awaits_pod = False
        """Whether a notice has run out, and its eviction waits for the claimant's pod."""
        self._awaits_events = False
        """Whether a notice has run out, and its eviction waits for events that are still unread."""

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        inputs = self._name_reuse.filter(inputs, now)
        changes = self._cache.read(inputs)
        if not (self._notices or self._cache.departures or self._due is not None):
            return []
        plans = [each for each in inputs if isinstance(each, PlanReport)]
        reasons = {worker: reason for plan in plans for worker, reason in plan.withdrawn_notices.items()}
        workers = [*changes.departures, *changes.clearances]
        workers += self._notices if any(plan.full for plan in plans) else ()
        # The scaler's report of a worker can arrive before the observer's report of its pod.
        workers += [w for w in changes.worker_pods if w in self._cache.departures or w in self._notices]
        outputs: list[Output] = []
        for worker in dict.fromkeys(workers):
            outputs += self._reconcile(worker, reasons.get(worker, "NotNeeded"), now)
        for late in (each.notice for each in inputs if isinstance(each, LateNotice)):
            for worker in self._noticed_with(key_of(late.tenant, late.worker)):
                outputs += self._restart_grace(worker, now)
        may_have_pod = self._awaits_pod and (changes.clearances or changes.worker_pods)
        if may_have_pod or self._awaits_events or (self._due is not None and self._due <= now.watermark):
            outputs += self._evict(now)
        return outputs

    def next_deadline(self) -> float | None:
        return earliest([self._due, self._name_reuse.next_due()])

    def _reconcile(self, worker: str, why: str, now: Now) -> Iterator[Emit]:
        """Make a worker's notice match its departure. `why` is the reason to give for a withdrawal."""
        departure, worker_pod = self._cache.departures.get(worker), self._cache.worker_pods.get(worker)
        claim = departure.claim if departure else None
        served = self._notices.get(worker)
        if served is not None and (claim is None or claim.since != served.claim.since):
            is_alive = worker_pod is not None and worker_pod.is_worker and worker_pod.pod.killed_at is None
            # The scaler may not have read the eviction yet, and only a disruption budget can undo it.
            stays_evicted = served.evicted and why != "DisruptionBudget"
            if is_alive and stays_evicted and claim is None:
                return
            del self._notices[worker]
            if is_alive and stage_of(departure).is_replica and not stays_evicted:
                why = "NotMoved" if served.claimant is None and why == "NotNeeded" else why
                message = _WITHDRAWALS[why].format(claimant=tenant_of(served.claim.pool))
                yield _notice(worker, served, why, message)
            served = None
        if claim is None or worker_pod is None or not self._is_noticed(worker):
            return
        if served is None or (served.claim != claim and not served.evicted):
            served = ServedNotice(worker_pod.pool, claim, self._served_at(worker, claim, now))
            yield self._serve(worker, served, now)
        self._due = earliest([self._due, served.deadline])

    def _served_at(self, worker: str, claim: CapacityClaim, now: Now) -> float:
        """A pod that joins a gang under notice has the gang's deadline, and so cannot put that off."""
        notices = filter(None, map(self._notices.get, self._noticed_with(worker)))
        return next((each.at for each in notices if each.claim.since == claim.since), now.time)

    def _noticed_with(self, worker: str) -> Iterator[str]:
        """Yield the worker, and then those pods of its gang that have had notice."""
        yield worker
        pods = self._cache.worker_pods
        if worker in pods and (gang := pods[worker].gang):
            others = (key for key in reversed(list(self._notices)) if key != worker and key in pods)
            yield from (key for key in others if pods[key].gang == gang)

    def _restart_grace(self, worker: str, now: Now) -> Iterator[Emit]:
        served = self._notices.get(worker)
        if served and not served.evicted and served.at < now.time:
            # A worker that is spared for the moment may yet have to go.
            served = self._notices[worker] = replace(served, at=now.time)
            if self._is_noticed(worker):
                yield self._serve(worker, served, now)

    def _serve(self, worker: str, served: ServedNotice, now: Now) -> Emit:
        self._notices[worker] = served
        reason = served.claim.reason
        cause = _cause(served.claim, is_eviction=False)
        left = format_duration(max(0, served.deadline - now.time))
        return _notice(worker, served, reason, f"{cause}: finish within {left} or be evicted.")

    def _evict(self, now: Now) -> list[Emit]:
        pending = {
            worker: served
            for worker, served in self._notices.items()
            if not served.evicted and worker in self._cache.worker_pods and self._is_noticed(worker)
        }
        due = {worker: self._due_of(served, now) for worker, served in pending.items()}
        overdue = [worker for worker, time in due.items() if time <= now.watermark]
        self._due = min((time for time in due.values() if time > now.watermark), default=None)
        self._awaits_events = any(pending[worker].deadline < time for worker, time in due.items())
        cache, waiting, evictions = self._cache, self._waiting_pods(overdue), []
        notices: list[Emit] = []
        for worker in overdue:
            served = pending[worker]
            pods = waiting.get(cache.clearances.get(worker, ""), deque())
            if pods and tenant_of(pods[0].pool) != served.claimant:
                served = replace(served, claim=self._in_name_of(served.claim, pods[0].pool))
                notices.append(self._serve(worker, served, now))
            # A hold may have no pods, and a worker that has had SIGTERM as its notice ends in any case.
            is_hold = served.claim.reason == "Hold" and worker in cache.clearances
            if pods or is_hold or served.claimant is None or cache.departures[worker].reason == "Signalled":
                self._notices[worker] = replace(served, evicted=True)
                evictions.append(self._eviction(worker, served, pods[0] if pods else None))
                pods.rotate(-1)
        self._awaits_pod = len(evictions) < len(overdue)
        return [*notices, *evictions]

    def _in_name_of(self, claim: CapacityClaim, pool: str) -> CapacityClaim:
        """An heir from outside the department that a notice names claims on its own reservation."""
        departments = [each.name for each in self._cache.policy.ancestors_of(tenant_of(pool))]
        return replace(
            claim, pool=pool, department=claim.department if claim.department in departments else None
        )

    def _due_of(self, served: ServedNotice, now: Now) -> float:
        """An eviction waits for unread events that could call it off, but for one more grace at most.

        The claimant may no longer need the worker. An open transaction on the shared topics, which anyone may
        have begun, may also hide that the victim has finished.
        """
        deadline, claimant = served.deadline, served.claimant
        if deadline > now.watermark:
            return deadline
        parties = filter(None, (tenant_of(served.pool), claimant))
        is_hidden = now.stable < deadline and any(map(self._cache.uses_shared_topics, parties))
        if is_hidden or (claimant is not None and now.watermark_of(claimant) < deadline):
            return deadline + served.claim.grace_s - (served.claim.budget_wait_s or 0)
        return deadline

    def _waiting_pods(self, victims: list[str]) -> dict[str, deque[WorkerPod]]:
        """The gated pods of each pool for which one of these victims is cleared."""
        cache = self._cache
        waiting = {cache.clearances[key]: deque[WorkerPod]() for key in victims if key in cache.clearances}
        for worker_pod in cache.worker_pods.values() if waiting else ():
            if worker_pod.planned_as in waiting and cache.is_waiting(worker_pod):
                waiting[worker_pod.planned_as].append(worker_pod)
        return waiting

    def _is_noticed(self, worker: str) -> bool:
        departure = self._cache.departures.get(worker)
        if not stage_of(departure).has_notice:
            return departure is not None and departure.reason == "Signalled"
        return worker in self._notices or not self._cache.awaits_clearance(worker)

    def _eviction(self, worker: str, served: ServedNotice, waiting: WorkerPod | None) -> Emit:
        pod = self._cache.worker_pods[worker].pod
        grace = format_duration(served.claim.grace_s)
        cause = _cause(served.claim, is_eviction=True)
        activity = self._cache.activity_of(worker) or Activity()
        event = Eviction(
            worker=name_of(worker),
            namespace=pod.namespace,
            uid=pod.uid,
            node=pod.node or "unbound",
            pool=name_of(served.pool),
            tenant=tenant_of(worker),
            claimant=served.claimant,
            department=served.claim.department,
            claimant_pool=name_of(waiting.pool) if waiting else None,
            claimant_pod=waiting.pod.name if waiting else None,
            tasks=list(activity.tasks),
            reason=served.claim.reason,
            message=f"{cause} after a notice of {grace}.",
        )
        return Emit(event, served.claim.cause, activity.traceparents)


def _cause(claim: CapacityClaim, *, is_eviction: bool) -> str:
    return _CAUSES[claim.reason][is_eviction].format(claimant=tenant_of(claim.pool), room=claim.room)


def _notice(worker: str, served: ServedNotice, reason: str, message: str) -> Emit:
    event = Notice(
        worker=name_of(worker),
        pool=name_of(served.pool),
        tenant=tenant_of(worker),
        claimant=served.claimant,
        department=served.claim.department,
        deadline=to_datetime(served.deadline),
        state="withdrawn" if reason in _WITHDRAWALS else "served",
        protected=served.claim.budget_wait_s is not None,
        reason=reason,
        message=message,
    )
    return Emit(event, served.claim.cause)
