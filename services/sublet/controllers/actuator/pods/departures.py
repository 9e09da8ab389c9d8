"""Drains and evicts the workers that the scaler removes, and reports back when a worker has to stay."""

import math
from collections import defaultdict
from dataclasses import replace

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult, Evict, MarkDraining, Pod, SetDeadline
from sublet.controllers.framework.controller import LAG_PATIENCE_S, Now, Output, earliest
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.departures import DRAIN_LATENCY_S, CapacityClaim, Departure
from sublet.controllers.framework.messages.ledger import Activity, Demand
from sublet.controllers.framework.messages.observer import Target, WorkerPod
from sublet.controllers.framework.messages.scaler import ActuationFailure
from sublet.controllers.framework.reconciler import KeyedReconciler

BUDGET_PATIENCE_S = 5
"""A budget that is only temporarily exhausted recovers as soon as the replicas are lowered."""
NEXT_READING_S = 1
"""How long the removal of an idle worker waits for its queue to be read again. Only a change is published."""


class DepartureReconciler(KeyedReconciler):
    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._given_up: set[str] = set()
        self._refused_since: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By pool and worker, since when a disruption budget has refused the eviction."""
        self._waits_until: dict[str, float] = {}
        """The workers whose eviction waits for the watermark. They are checked again in every step."""
        self._drain_known_at: dict[str, float] = {}
        """By draining worker, when its application has had time to learn of the drain."""
        self._disowned: dict[str, Pod] = {}
        """The tenants' own pods that had a deadline when they left their Pools. They may still run."""

    def observe(self, changes: CacheChanges, now: Now) -> None:
        cache = self._cache
        self._enqueue(changes.worker_pods)
        self._observe_disowned(changes)
        for key, before in changes.departures.items():
            if key not in cache.seats and before != cache.departures.get(key):
                self._given_up.discard(key)
                self._queue[key] = None
        self._enqueue(key for key in (*changes.activity, *changes.clearances) if key in cache.departures)
        if any(_sheds(old) != _sheds(cache.demand.get(pool)) for pool, old in changes.demand.items()):
            self._enqueue(cache.departures)
        for pool, target in changes.targets.items():
            if _gated_and_released(target) != _gated_and_released(cache.targets.get(pool)):
                self._enqueue(cache.departures)

    def _observe_disowned(self, changes: CacheChanges) -> None:
        for key, before in changes.worker_pods.items():
            if before and before.own and before.pod.deadline is not None and before.pod.killed_at is None:
                self._disowned[key] = before.pod
        if self._disowned:
            pooled = {each.pod.uid for each in map(self._cache.worker_pods.get, changes.worker_pods) if each}
            self._disowned = {key: pod for key, pod in self._disowned.items() if pod.uid not in pooled}

    def reconcile(self, now: Now) -> list[Output]:
        self._enqueue(self._waits_until)
        self._waits_until.clear()
        return super().reconcile(now)

    def next_due(self) -> float | None:
        return earliest([self._calls.next_due(), *self._waits_until.values()])

    def _after_result(self, key: str, result: CallResult, now: Now) -> None:
        if result.call == self._last_word(key) and result.outcome != "failed":
            del self._disowned[key]
        if isinstance(result.call, Evict) and (worker_pod := self._cache.worker_pods.get(key)):
            refused_since = self._refused_since[worker_pod.pool]
            departure = self._cache.departures.get(key)
            if result.outcome != "refused":
                refused_since.clear()
            elif departure is None or departure.stage.is_unhurried:
                return  # No claimant has a deadline for this worker, so it can wait for the budget.
            elif now.time >= refused_since.setdefault(key, now.time) + BUDGET_PATIENCE_S:
                del refused_since[key]
                self._give_up(ActuationFailure(key, "budget"))

    def _next_call(self, key: str, now: Now) -> Call | None:
        worker_pod, departure = self._cache.worker_pods.get(key), self._cache.departures.get(key)
        if worker_pod and worker_pod.pod.draining:
            self._drain_known_at.setdefault(key, now.time + DRAIN_LATENCY_S)
        else:
            self._drain_known_at.pop(key, None)
        if call := self._last_word(key):
            return call
        if worker_pod and departure and not worker_pod.pod.gated and key not in self._given_up:
            call = self._call_for(key, worker_pod, departure, now)
        return self._with_deadline(key, worker_pod.pod, call, now) if worker_pod and worker_pod.own else call

    def _last_word(self, key: str) -> Call | None:
        pod = self._disowned.get(key)
        return SetDeadline(pod.namespace, pod.name, pod.uid, None) if pod else None

    def _with_deadline(self, key: str, pod: Pod, call: Call | None, now: Now) -> Call | None:
        """A tenant's own pod learns of its notice from an annotation, and an eviction brings one along."""
        deadline = self._deadline_of(key)
        if isinstance(call, Evict):
            since = self._cache.departures[key].since
            return replace(call, deadline=math.floor(since) if deadline is None else deadline)
        # With no grace, a patch of its own would only delay the eviction.
        is_imminent = deadline is not None and deadline <= now.time and key in self._cache.clearances
        if call is None and pod.deadline != deadline and pod.killed_at is None and not is_imminent:
            return SetDeadline(pod.namespace, pod.name, pod.uid, deadline)
        return call

    def _deadline_of(self, key: str) -> int | None:
        """The preemptor counts the grace from a later moment than the claim, so it never evicts sooner."""
        departure = self._cache.departures.get(key)
        if departure is None or departure.claim is None or key in self._given_up:
            return None
        if departure.stage.awaits_deletion:
            return math.floor(min(departure.claim.deadline, departure.since))
        return math.floor(departure.claim.deadline)

    def _call_for(self, key: str, worker_pod: WorkerPod, departure: Departure, now: Now) -> Call | None:
        pod, pool = worker_pod.pod, self._cache.policy.pool_keyed[worker_pod.pool]
        kill_after_s = self._cache.policy.grid_of[pool.spec.tenant].spec.kill_after
        gated, released = _gated_and_released(self._cache.targets.get(worker_pod.pool))
        if released and departure.stage.awaits_deletion and pod.killed_at is None:
            # Sublet may not touch a released Deployment, and a claimant must not wait for it for ever.
            self._give_up(ActuationFailure(key, "busy" if departure.stage.is_removed else "budget"))
        # A kubelet keeps to the first grace that it is given, so a terminating pod is left alone.
        if pod.ended is not None or pod.killed_at is not None or released or not gated:
            return None
        if pool.spec.drains_on_sigterm and departure.stage.goes_when_idle:
            return self._evict_as_notice(key, pod, kill_after_s, now)
        if departure.stage.is_draining and self._cache.may_shed(key):
            return _eviction(pod, pod.grace_s, None)
        if departure.stage.is_unhurried and not (pod.draining or worker_pod.own):
            return MarkDraining(pod.namespace, pod.name, pod.uid)
        if departure.stage.is_evicted:
            return _eviction(pod, _grace_s(pod, departure, kill_after_s, now), departure.claim)
        return self._remove_idle(key, departure, kill_after_s, now) if departure.stage.is_removed else None

    def _remove_idle(self, key: str, departure: Departure, kill_after_s: float, now: Now) -> Call | None:
        pod, since = self._cache.worker_pods[key].pod, departure.since
        is_evicting = isinstance(self._calls.latest(key), Evict) and self._calls.is_pending(key)
        if not is_evicting:
            if departure.claim is None and self._drains_first(key):
                if not pod.draining:
                    return MarkDraining(pod.namespace, pod.name, pod.uid)
                latest = math.inf if departure.kill_by is None else departure.kill_by - kill_after_s
                since = max(since, min(self._drain_known_at[key], latest))
            if not self._is_surely_idle(key, max(since, self._confirmed_at(key, departure)), now):
                return None
        return _eviction(pod, _grace_s(pod, departure, kill_after_s, now), None)

    def _confirmed_at(self, key: str, departure: Departure) -> float:
        """When a reading of the queue from after the scaler's choice will have shown a message just taken."""
        demand = self._cache.demand.get(self._cache.worker_pods[key].pool)
        if demand is None or not demand.polled or not self._may_have_task(key):
            return departure.since
        return min(
            departure.since + NEXT_READING_S, departure.claim.deadline if departure.claim else math.inf
        )

    def _evict_as_notice(self, key: str, pod: Pod, kill_after_s: float, now: Now) -> Evict | None:
        """Here SIGTERM is the notice, so the grace period covers both the notice and the time to exit."""
        if (claim := self._cache.departures[key].claim) is None:
            return _eviction(pod, pod.grace_s, None)
        if self._cache.awaits_clearance(key):
            return None
        wait_s = claim.budget_wait_s or 0
        if wait_s and now.watermark < claim.since + wait_s:
            self._waits_until[key] = claim.since + wait_s
            return None
        return _eviction(pod, claim.grace_s - wait_s + kill_after_s, claim)

    def _drains_first(self, key: str) -> bool:
        """Whether to drain a worker that seems idle: with tasks waiting or in a rollout, it may get one."""
        cache, worker_pod = self._cache, self._cache.worker_pods[key]
        demand = cache.demand.get(worker_pod.pool)
        has_work = cache.is_outdated(worker_pod) or (demand is not None and demand.waiting > 0)
        return (
            has_work and worker_pod.pod.ready and cache.takes_external_tasks(key) and not cache.is_busy(key)
        )

    def _is_surely_idle(self, key: str, since: float, now: Now) -> bool:
        """Whether the worker is still idle after every event up to `since` has been read.

        Sublet's own queue instead confirms that it has retired the worker. An application gives a gang's
        worker no task unless Sublet says so, so for that worker there is no event to wait for.
        """
        is_own_pod = self._cache.worker_pods[key].own is not None
        own_queue = self._cache.policy.uses_sublets_queue(tenant_of(key)) and not is_own_pod
        if own_queue and self._cache.activity.get(key, Activity()).retired:
            return True
        if self._awaits_tenant(key, since, now):
            return False
        if now.watermark < since and (own_queue or self._cache.worker_pods[key].allocation is None):
            # An earlier watermark shows in time whether the tenant lags.
            chosen_at = self._cache.departures[key].since
            self._waits_until[key] = chosen_at if now.watermark < chosen_at else since
            return False
        if self._cache.is_busy(key):
            self._give_up(ActuationFailure(key, "busy"))
            return False
        if now.stable < since and self._may_have_task(key) and self._cache.uses_shared_topics(tenant_of(key)):
            self._waits_until[key] = since
            return False
        return not own_queue

    def _awaits_tenant(self, key: str, since: float, now: Now) -> bool:
        """Whether the worker's tenant lags behind `since`. If that lasts, give the removal up.

        The scaler then takes the worker for busy and gives it notice, so that lagging gains a victim nothing.
        The patience counts from the scaler's choice if the tenant lags behind even that, and it ends at
        the deadline of a notice that is still running.
        """
        if (watermark := now.lagging.get(tenant_of(key), since)) >= since or not self._may_have_task(key):
            return False
        departure = self._cache.departures[key]
        until = (departure.since if watermark < departure.since else since) + LAG_PATIENCE_S
        if departure.claim is not None and departure.since < departure.claim.deadline:
            until = min(until, departure.claim.deadline)
        if now.watermark < until:
            self._waits_until[key] = min(until, since) if now.watermark < since else until
        else:
            self._give_up(ActuationFailure(key, "busy"))
        return True

    def _may_have_task(self, key: str) -> bool:
        """Whether an unread event could show the worker busy."""
        return self._cache.takes_external_tasks(key) and not self._cache.worker_pods[key].pod.crashed

    def _give_up(self, failure: ActuationFailure) -> None:
        self._given_up.add(failure.key)
        self._outputs.append(failure)


def _grace_s(pod: Pod, departure: Departure, kill_after_s: float, now: Now) -> float:
    if departure.kill_by is None:
        return kill_after_s
    return min(pod.grace_s, max(kill_after_s, math.floor(departure.kill_by - now.time)))


def _eviction(pod: Pod, grace_s: float, claim: CapacityClaim | None) -> Evict:
    overrides = claim is not None and claim.budget_wait_s is not None
    owned = pod.deployment is not None
    return Evict(pod.namespace, pod.name, pod.uid, grace_s, of_deployment=owned, overrides_budget=overrides)


def _sheds(demand: Demand | None) -> bool:
    return demand is not None and demand.sheds


def _gated_and_released(target: Target | None) -> tuple[bool, bool]:
    """Workers are evicted only while the target is gated, or a replacement would take their place."""
    return (target.gated, target.released) if target else (True, False)
