"""Announces each task that a worker turns out to have taken just as it was removed as idle.

Sublet cannot stop an application's own queue from handing out a task, and the `task-started` event may arrive
when the pod is long gone. So each such removal is remembered for a while.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sublet.api.envelope import Cause, Envelope
from sublet.api.events import CLOCK_SKEW_S, REMOVED_AS_IDLE, Eviction
from sublet.api.policy import key_of
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import STALE_AFTER_S, Emit, Input, Now
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.departures import stage_of
from sublet.controllers.framework.messages.ledger import INTERRUPTIONS_KEPT_S, Activity, DemandReport
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.store import Store, keep_only

_IN_FLIGHT_S = 3 * STALE_AFTER_S
"""How long after a removal was cancelled an eviction that had already been sent may still take effect."""
_PRUNE_EVERY_S = 10


@dataclass(frozen=True, slots=True)
class IdleRemoval:
    pool: str
    namespace: str
    uid: str
    node: str
    """Empty until the pod is seen on a node."""
    since: float
    is_ending: bool = False
    expires_at: float | None = None
    """Set once the removal is cancelled, or the pod is gone."""
    interrupted: tuple[str, ...] = ()
    announced: tuple[str, ...] = ()

    def has_expired(self, time: float) -> bool:
        return self.expires_at is not None and self.expires_at <= time


class LateStarts:
    def __init__(self, store: Store, cache: Cache) -> None:
        self._cache = cache
        self._removals = store.table("removals", IdleRemoval)
        self._unchecked = dict.fromkeys(self._removals)
        self._prune_at = 0.0

    def on_report(self, report: PlanReport, time: float) -> None:
        for key, departure in report.departures.items():
            seen, removal = self._cache.worker_pods.get(key), self._removals.get(key)
            if seen is None or (pod := seen.pod).killed_at is not None:
                continue
            if stage_of(departure).is_removed:
                if self._may_lose_a_task(key, seen):
                    removal = removal or IdleRemoval(seen.pool, pod.namespace, pod.uid, pod.node or "", time)
                    self._removals[key] = replace(removal, expires_at=None)
            elif removal is not None and removal.expires_at is None:
                self._removals[key] = replace(removal, expires_at=time + _IN_FLIGHT_S)

    def announce(self, inputs: Sequence[Input], changes: CacheChanges, now: Now) -> Iterator[Emit]:
        if not (removals := self._removals):
            return
        keys = self._unchecked | {k: None for k in (*changes.worker_pods, *changes.activity) if k in removals}
        self._unchecked = {}
        for each in inputs:
            if isinstance(each, DemandReport):
                for key in (key for key in each.interruptions if key in removals):
                    self._add_interruptions(key, each.interruptions[key])
                    keys[key] = None
            elif isinstance(each, Envelope) and isinstance(event := each.event, Eviction):
                key = key_of(event.tenant or "", event.worker)
                if event.reason != REMOVED_AS_IDLE and key in removals:
                    # The worker's notice has run out meanwhile, and the preemptor has announced these tasks.
                    removals[key] = replace(removals[key], announced=(*removals[key].announced, *event.tasks))
        for key in keys:
            yield from self._check(key, now.time)
        if self._prune_at <= now.watermark:
            self._prune_at = now.watermark + _PRUNE_EVERY_S
            kept = {k for k, row in removals.items() if not row.has_expired(now.watermark_of(tenant_of(k)))}
            keep_only(kept, removals)

    def _may_lose_a_task(self, key: str, seen: WorkerPod) -> bool:
        """Even a pod that is still starting may take a task before its eviction arrives."""
        if seen.pod.crashed or not self._cache.serves_external_queue(key):
            return False
        # A worker that drains on SIGTERM finishes a late task, so it loses nothing.
        return not self._cache.policy.pool_keyed[seen.pool].spec.drains_on_sigterm

    def _add_interruptions(self, key: str, interruptions: dict[str, float]) -> None:
        removal = self._removals[key]
        tasks = (task for task, time in interruptions.items() if time >= removal.since - CLOCK_SKEW_S)
        interrupted = tuple(dict.fromkeys((*removal.interrupted, *tasks)))
        self._removals[key] = replace(removal, interrupted=interrupted)

    def _check(self, key: str, time: float) -> Iterator[Emit]:
        removal, seen = self._removals[key], self._cache.worker_pods.get(key)
        if seen is not None and seen.pod.node and not removal.node:
            removal = self._removals[key] = replace(removal, node=seen.pod.node)
        if seen is not None and seen.pod.killed_at is None and not seen.lost:
            return
        if not removal.is_ending:
            if removal.has_expired(time) or (seen is not None and seen.lost):
                del self._removals[key]  # The pod ends for another reason than this removal.
                return
            removal = replace(removal, is_ending=True, expires_at=None)
        if seen is None and removal.expires_at is None:
            removal = replace(removal, expires_at=time + INTERRUPTIONS_KEPT_S)
        activity = self._cache.activity.get(key) or Activity()
        lost = dict.fromkeys((*activity.tasks, *removal.interrupted))
        tasks = [task for task in lost if task not in removal.announced]
        self._removals[key] = replace(removal, announced=(*removal.announced, *tasks)) if tasks else removal
        if tasks:
            event = Eviction(
                worker=name_of(key),
                namespace=removal.namespace,
                uid=removal.uid,
                node=removal.node or "unknown",
                pool=name_of(removal.pool),
                tenant=tenant_of(key),
                tasks=tasks,
                reason=REMOVED_AS_IDLE,
                message="The worker was removed as idle before the start of its task was heard of.",
            )
            yield Emit(event, Cause(removal.uid), activity.traceparents)
