"""Announces each task that a worker turns out to have taken just as it was removed as idle.

Sublet cannot stop an application's own queue from handing out a task, and the word of it may come when the
pod is long gone. So each such removal is remembered for a while.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sublet.api.envelope import Cause, Envelope
from sublet.api.events import CLOCK_SKEW_S, REMOVED_AS_IDLE, Eviction
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import STALE_AFTER_S, Emit, Input, Now
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.ledger import INTERRUPTIONS_KEPT_S, DemandReport
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.store import Store

_IN_FLIGHT_S = 3 * STALE_AFTER_S
"""How long after a worker was kept an eviction that had already been sent may still show."""
_TIDY_EVERY_S = 10


@dataclass(frozen=True, slots=True)
class Removal:
    pool: str
    namespace: str
    uid: str
    node: str
    since: float
    is_ending: bool = False
    expires_at: float | None = None
    """Set once the worker has been kept, or is gone."""
    interrupted: tuple[str, ...] = ()
    announced: tuple[str, ...] = ()


class LateStarts:
    def __init__(self, store: Store, cache: Cache) -> None:
        self._cache, self._removals = cache, store.table("removals", Removal)
        self._unchecked = dict.fromkeys(self._removals)
        self._tidy_due = 0.0

    def see_plan(self, report: PlanReport, time: float) -> None:
        for key, departure in report.departures.items():
            worker_pod, removal = self._cache.worker_pods.get(key), self._removals.get(key)
            if worker_pod is None or worker_pod.pod.killed_at is not None:
                continue
            if departure is not None and departure.stage == "removed":
                if self._may_take_a_task(key, worker_pod):
                    pod = worker_pod.pod
                    removal = removal or Removal(
                        worker_pod.pool, pod.namespace, pod.uid, pod.node or "", time
                    )
                    self._removals[key] = replace(removal, expires_at=None)
            elif removal is not None and removal.expires_at is None:
                self._removals[key] = replace(removal, expires_at=time + _IN_FLIGHT_S)

    def announce(self, inputs: Sequence[Input], changes: CacheChanges, now: Now) -> Iterator[Emit]:
        removals = self._removals
        if not removals:
            return
        keys = self._unchecked | {
            key: None for key in (*changes.worker_pods, *changes.activity) if key in removals
        }
        self._unchecked = {}
        for each in inputs:
            if isinstance(each, DemandReport):
                for key in (key for key in each.interruptions if key in removals):
                    self._note_interruptions(key, each.interruptions[key])
                    keys[key] = None
            elif isinstance(each, Envelope) and isinstance(event := each.event, Eviction):
                key = key_of(event.tenant or "", event.worker)
                if event.reason != REMOVED_AS_IDLE and key in removals:
                    # Its notice has run out meanwhile, and that eviction has named what it knew of.
                    announced = (*removals[key].announced, *event.tasks)
                    removals[key] = replace(removals[key], announced=announced)
        for key in keys:
            yield from self._check(key, now.time)
        if self._tidy_due <= now.watermark:
            self._tidy_due = now.watermark + _TIDY_EVERY_S
            for key in [key for key, row in removals.items() if _has_expired(row, now.watermark)]:
                del removals[key]

    def _may_take_a_task(self, key: str, worker_pod: WorkerPod) -> bool:
        """A worker that drains on SIGTERM finishes it, so nothing is lost."""
        if worker_pod.pod.crashed or not self._cache.takes_external_tasks(key):
            return False
        return not self._cache.policy.pool_keyed[worker_pod.pool].spec.drains_on_sigterm

    def _note_interruptions(self, key: str, interruptions: dict[str, float]) -> None:
        removal = self._removals[key]
        tasks = (task for task, time in interruptions.items() if time >= removal.since - CLOCK_SKEW_S)
        self._removals[key] = replace(
            removal, interrupted=tuple(dict.fromkeys((*removal.interrupted, *tasks)))
        )

    def _check(self, key: str, time: float) -> Iterator[Emit]:
        removal, worker_pod = self._removals[key], self._cache.worker_pods.get(key)
        if worker_pod is not None and worker_pod.pod.killed_at is None and not worker_pod.lost:
            return
        if not removal.is_ending:
            departure_was_void = _has_expired(removal, time) or (worker_pod is not None and worker_pod.lost)
            if departure_was_void:
                del self._removals[key]
                return
            removal = replace(removal, is_ending=True, expires_at=None)
        if worker_pod is None and removal.expires_at is None:
            removal = replace(removal, expires_at=time + INTERRUPTIONS_KEPT_S)
        activity = self._cache.activity.get(key)
        held = dict.fromkeys((*(activity.tasks if activity else ()), *removal.interrupted))
        tasks = [task for task in held if task not in removal.announced]
        self._removals[key] = replace(removal, announced=(*removal.announced, *tasks))
        if tasks:
            yield Emit(
                _eviction(key, removal, tasks), Cause(removal.uid), activity.traceparents if activity else ()
            )


def _has_expired(removal: Removal, time: float) -> bool:
    return removal.expires_at is not None and removal.expires_at <= time


def _eviction(key: str, removal: Removal, tasks: list[str]) -> Eviction:
    return Eviction(
        worker=name_of(key),
        namespace=removal.namespace,
        uid=removal.uid,
        node=removal.node,
        pool=name_of(removal.pool),
        tenant=tenant_of(key),
        tasks=tasks,
        reason=REMOVED_AS_IDLE,
        message="The worker was removed as idle before the start of its task was heard of.",
    )
