"""Drains and evicts the workers that the scaler sends away, and says so when one has to stay."""

import math
from collections import defaultdict

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.call_tracker import CallTracker
from sublet.controllers.framework.cluster import CallResult, Deployment, Evict, MarkDraining, Pod
from sublet.controllers.framework.controller import Now, Output, earliest
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.departures import HEED_S, Departure, RoomClaim
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import ActuationFailure

BUDGET_PATIENCE_S = 5
"""A budget that is only used up for the moment recovers as soon as replicas are lowered."""


class DepartureReconciler:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._given_up: set[str] = set()
        self._refused_since: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._last_look: dict[str, float] = {}
        self._heeded_at: dict[str, float] = {}
        self._pods: dict[str, None] = {}
        self._outputs: list[Output] = []

    def note(self, changes: CacheChanges) -> None:
        cache = self._cache
        self._pods.update(dict.fromkeys(changes.worker_pods))
        for key, before in changes.departures.items():
            if key not in cache.seats and before != cache.departures.get(key):
                self._given_up.discard(key)
                self._pods[key] = None
        self._pods.update(
            (key, None) for key in (*changes.activity, *changes.clearances) if key in cache.departures
        )
        if any(_terms(before) != _terms(cache.targets.get(key)) for key, before in changes.targets.items()):
            self._pods.update(dict.fromkeys(cache.departures))

    def answered(self, answer: CallResult, now: Now) -> None:
        key = self._calls.answered(answer, now.time)
        self._pods[key] = None
        if isinstance(answer.call, Evict) and (worker_pod := self._cache.worker_pods.get(key)):
            refused_since = self._refused_since[worker_pod.pool]
            departure = self._cache.departures.get(key)
            if answer.outcome != "refused":
                refused_since.clear()
            elif departure is None or departure.stage.is_unhurried:
                return  # Nobody is promised its room by any time, so it can wait for the budget.
            elif now.time >= refused_since.setdefault(key, now.time) + BUDGET_PATIENCE_S:
                del refused_since[key]
                self._set_back(ActuationFailure(key, "budget"))

    def attend(self, now: Now) -> list[Output]:
        keys = [*self._pods, *self._calls.due(now.watermark), *self._last_look]
        self._pods, self._last_look = {}, {}
        for key in dict.fromkeys(keys):
            worker_pod, departure = self._cache.worker_pods.get(key), self._cache.departures.get(key)
            if worker_pod and worker_pod.pod.draining:
                self._heeded_at.setdefault(key, now.time + HEED_S)
            else:
                self._heeded_at.pop(key, None)
            call = None
            if worker_pod and departure and not worker_pod.pod.gated and key not in self._given_up:
                call = self._send_off(key, worker_pod, departure, now)
            self._outputs += self._calls.pursue(key, call)
        outputs, self._outputs = self._outputs, []
        return outputs

    def next_due(self) -> float | None:
        return earliest([self._calls.next_due(), *self._last_look.values()])

    def _send_off(
        self, key: str, worker_pod: WorkerPod, departure: Departure, now: Now
    ) -> MarkDraining | Evict | None:
        pod, pool = worker_pod.pod, self._cache.policy.pool_keyed[worker_pod.pool]
        kill_after_s = self._cache.policy.grid_of[pool.spec.tenant].spec.kill_after
        gated, released = _terms(self._cache.targets.get(worker_pod.pool))
        if released and departure.stage.awaits_deletion and pod.killed_at is None:
            # Or a claimant would wait for ever for its room.
            self._set_back(ActuationFailure(key, "busy" if departure.stage.is_removed else "budget"))
        # A kubelet keeps to the first grace that it is given, so a terminating pod is left alone.
        if pod.ended is not None or pod.killed_at is not None or released or not gated:
            return None
        if pool.spec.drains_on_sigterm and departure.stage.goes_when_idle:
            return self._signal(key, pod, departure.claim, kill_after_s, now)
        if departure.stage.is_unhurried and not pod.draining:
            return MarkDraining(pod.namespace, pod.name, pod.uid)
        if departure.stage.is_evicted:
            return _eviction(pod, _grace_s(pod, departure, kill_after_s, now), departure.claim)
        return (
            self._remove(key, worker_pod, departure, kill_after_s, now)
            if departure.stage.is_removed
            else None
        )

    def _remove(
        self, key: str, worker_pod: WorkerPod, departure: Departure, kill_after_s: float, now: Now
    ) -> MarkDraining | Evict | None:
        pod, since = worker_pod.pod, departure.since
        if not self._is_evicting(key):
            if (
                departure.claim is None
                and self._warns_first(key, worker_pod)
                and not self._cache.is_busy(key)
            ):
                if not pod.draining:
                    return MarkDraining(pod.namespace, pod.name, pod.uid)
                latest = math.inf if departure.kill_by is None else departure.kill_by - kill_after_s
                since = max(since, min(self._heeded_at[key], latest))
            if not self._is_surely_idle(key, since, now):
                return None
        return _eviction(pod, _grace_s(pod, departure, kill_after_s, now), None)

    def _is_evicting(self, key: str) -> bool:
        return isinstance(self._calls.latest(key), Evict) and self._calls.is_pending(key)

    def _signal(
        self, key: str, pod: Pod, claim: RoomClaim | None, kill_after_s: float, now: Now
    ) -> Evict | None:
        """SIGTERM is the notice, so its grace must cover the notice's and the time to exit."""
        if claim is None:
            return _eviction(pod, pod.grace_s, None)
        if self._cache.awaits_clearance(key):
            return None
        wait_s = claim.budget_wait_s or 0
        if wait_s and now.watermark < claim.since + wait_s:
            self._last_look[key] = claim.since + wait_s
            return None
        return _eviction(pod, claim.grace_s - wait_s + kill_after_s, claim)

    def _warns_first(self, key: str, worker_pod: WorkerPod) -> bool:
        """While tasks wait, or in a rollout, a worker that seems idle may get a task at any moment."""
        cache, demand = self._cache, self._cache.demand.get(worker_pod.pool)
        has_work = cache.is_outdated(worker_pod) or (demand is not None and demand.waiting > 0)
        return has_work and worker_pod.pod.ready and cache.takes_external_tasks(key)

    def _is_surely_idle(self, key: str, since: float, now: Now) -> bool:
        """The last look: all that was said until the worker was chosen, or warned, must have been read.

        Sublet's own queue does better, and confirms that it has retired the worker. An application
        gives a dedicated worker no task unless Sublet says so, so there is no word of that to wait for.
        """
        own_queue = self._cache.policy.uses_sublets_queue(tenant_of(key))
        if own_queue and self._cache.activity.get(key, Activity()).retired:
            return True
        if now.watermark < since and (own_queue or self._cache.worker_pods[key].allocation is None):
            self._last_look[key] = since
            return False
        if self._cache.is_busy(key):
            self._set_back(ActuationFailure(key, "busy"))
            return False
        if now.stable < since and self._cache.takes_external_tasks(key):
            self._last_look[key] = since
            return False
        return not own_queue

    def _set_back(self, actuation_failure: ActuationFailure) -> None:
        self._given_up.add(actuation_failure.key)
        self._outputs.append(actuation_failure)


def _grace_s(pod: Pod, departure: Departure, kill_after_s: float, now: Now) -> float:
    if departure.kill_by is None:
        return kill_after_s
    return min(pod.grace_s, max(kill_after_s, math.floor(departure.kill_by - now.time)))


def _eviction(pod: Pod, grace_s: float, claim: RoomClaim | None) -> Evict:
    overrides = claim is not None and claim.budget_wait_s is not None
    return Evict(
        pod.namespace, pod.name, pod.uid, grace_s, is_replica=pod.job is None, overrides_budget=overrides
    )


def _terms(target: object) -> tuple[bool, bool]:
    """Whether it is gated, so that no replacement takes a worker's room, and whether it is released."""
    return (target.gated, target.released) if isinstance(target, Deployment) else (True, False)
