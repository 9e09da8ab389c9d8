"""Scales each pool's Deployment, and admits one gated pod to each seat that the scaler has given the pool."""

from collections import defaultdict

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult, Deployment, calls
from sublet.controllers.framework.controller import Now, Output, earliest
from sublet.controllers.framework.keys import is_pod_set, name_of
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import ActuationFailure
from sublet.controllers.framework.reconciler import CallTracker, KeyedReconciler
from sublet.controllers.workloads.admission import admission_of
from sublet.controllers.workloads.deployments.conflicts import ConflictDetector
from sublet.controllers.workloads.deployments.gate import GatedPods
from sublet.controllers.workloads.deployments.ownership import Ownership
from sublet.controllers.workloads.deployments.worker_counts import WorkerCounts

RETRY_PODS_EVERY_S = 20
"""A ReplicaSet whose pods are refused backs off for up to 17 minutes, even after the cause is fixed."""


class ReplicaReconciler(KeyedReconciler):
    """The work queue holds the pods that may need admitting. Pools have a queue of their own."""

    def __init__(self, cache: Cache, ownership: Ownership, conflicts: ConflictDetector) -> None:
        super().__init__(cache)
        self._ownership = ownership
        self._conflicts = conflicts
        self._counts = WorkerCounts()
        self._gates: defaultdict[str, GatedPods] = defaultdict(GatedPods)
        self._changes = CallTracker()
        self._drops = CallTracker()
        self._retries = CallTracker(RETRY_PODS_EVERY_S)
        self._trackers = (self._changes, self._drops, self._retries)
        self._timers = (*self._trackers, conflicts, self._counts)
        self._losing_worker: set[str] = set()
        """The pools that are to lose a worker, and so need their gate even while they are paused."""
        self._requested: defaultdict[str, set[int]] = defaultdict(set)
        """By pool, the replicas that Sublet has asked for and not yet seen."""
        self._scaled_unseen: set[str] = set()
        """The pools whose `Scale` has succeeded, but has not yet shown in the cache."""
        self._pod_of_seat: dict[str, str] = {}
        self._seat_of: dict[str, str] = {}
        self._given_up: set[str] = set()
        self._pools: dict[str, None] = {}

    def observe(self, changes: CacheChanges, now: Now) -> None:
        for pool, before in changes.targets.items():
            self._pools[pool] = None
            if isinstance(before, Deployment) and (deployment := self._managed_deployment(pool)):
                self._detect_foreign_change(pool, before, deployment, now)
        below_count = filter(self._is_below_count, changes.pool_summaries)
        self._pools |= dict.fromkeys((*changes.pods_ahead, *changes.shapes, *below_count))
        self._observe_pods(changes, now)
        self._observe_seats(changes)

    def awaits(self, call: Call) -> bool:
        return self._calls.awaits(call) or any(each.awaits(call) for each in self._trackers)

    def unrecorded(self) -> list[tuple[Deployment, int]]:
        """Return each Deployment whose label does not show its count of workers, with that count."""
        return [
            (target, count)
            for pool, count in self._counts.by_pool.items()
            if isinstance(target := self._cache.targets.get(pool), Deployment)
            if target.gated and not target.released and target.recorded_workers != count
        ]

    def on_result(self, result: CallResult, now: Now) -> None:
        if isinstance(result.call, calls.Admit):
            super().on_result(result, now)
            return
        tracker = next(each for each in self._trackers if each.awaits(result.call))
        self._pools[pool := tracker.finish(result, now.time)] = None
        call = result.call
        is_done = result.outcome == "done"
        if is_done and isinstance(call, calls.Scale) and call.replicas in self._requested[pool]:
            self._scaled_unseen.add(pool)

    def reconcile(self, now: Now) -> list[Output]:
        while self._ownership.finished_patching:
            self._pools[self._ownership.finished_patching.pop()] = None
        for part in self._timers:
            for pool in part.pop_due(now.watermark):
                self._pools[pool] = None
        for pool in self._pools:
            self._reconcile_pool(pool, now)
        self._pools.clear()
        return super().reconcile(now)

    def next_due(self) -> float | None:
        return earliest([each.next_due() for each in (self._calls, *self._timers)])

    def _is_below_count(self, pool: str) -> bool:
        return pool in self._gates and self._gates[pool].workers < self._counts.by_pool.get(pool, 0)

    def _managed_deployment(self, pool: str) -> Deployment | None:
        target = self._cache.targets.get(pool)
        if not isinstance(target, Deployment):
            return None
        spec = self._cache.policy.pool_keyed[pool]
        needs_gate = pool in self._losing_worker and not (target.gated or self._cache.is_frozen(spec))
        return target if needs_gate or not self._cache.is_paused(spec) else None

    def _detect_foreign_change(self, pool: str, before: Deployment, deployment: Deployment, now: Now) -> None:
        foreign = before.gated and not deployment.gated and deployment.gated_by != "webhook"
        if deployment.replicas != before.replicas:
            foreign |= deployment.replicas not in self._requested[pool]
            self._requested[pool].discard(deployment.replicas)
            self._scaled_unseen.discard(pool)
            if foreign:
                # The foreign change has overwritten Sublet's last one, so there is nothing to wait for.
                self._changes.forget(pool)
        if foreign:
            self._outputs += self._conflicts.note_reset(pool, deployment, now.time)

    def _observe_pods(self, changes: CacheChanges, now: Now) -> None:
        for key, earlier in changes.worker_pods.items():
            worker_pod, before = _unless_own(self._cache.worker_pods.get(key)), _unless_own(earlier)
            if (known := worker_pod or before) is None or known.pod.deployment is None:
                continue
            self._queue[key] = None
            if before and self._is_lost(key, before.pool, worker_pod) and key not in changes.departures:
                self._counts.note_loss(before.pool, now.time)
            if before is not None and (worker_pod is None or worker_pod.pool != before.pool):
                self._gates[before.pool].update(key, None)
                self._pools[before.pool] = None
            if worker_pod is not None:
                self._gates[worker_pod.pool].update(key, worker_pod.pod)
                self._pools[worker_pod.pool] = None
            self._observe_seat_of(key, worker_pod)

    def _is_lost(self, key: str, pool: str, worker_pod: WorkerPod | None) -> bool:
        """Whether a worker has just ended without the scaler having removed it."""
        has_ended = worker_pod is None or worker_pod.pod.killed_at is not None
        return has_ended and key in self._gates[pool].admitted and key not in self._cache.departures

    def _observe_seat_of(self, key: str, worker_pod: WorkerPod | None) -> None:
        pod = worker_pod.pod if worker_pod else None
        if pod is not None and pod.gated and pod.killed_at is None:
            return
        if (seat := self._seat_of.get(key)) is not None and (pod is None or pod.seat != seat):
            # A seat is filled only once, because the scaler may already have seen this pod come and go.
            del self._seat_of[key], self._pod_of_seat[seat]
            if seat in self._cache.seats:
                self._give_up(seat)
        if worker_pod is not None and pod is not None and pod.seat is not None:
            self._seat_of.pop(self._pod_of_seat.get(pod.seat, key), None)
            self._seat_of[key] = pod.seat
            self._pod_of_seat[pod.seat] = key
            self._gates[worker_pod.pool].empty_seats.pop(pod.seat, None)

    def _observe_seats(self, changes: CacheChanges) -> None:
        for key in changes.departures:
            worker_pod, departure = self._cache.worker_pods.get(key), self._cache.departures.get(key)
            if worker_pod and departure and (departure.stage.is_noticed or departure.stage.awaits_deletion):
                self._pools[worker_pod.pool] = None
                self._losing_worker.add(worker_pod.pool)
        for key in (*changes.seats, *changes.departures):
            seat = self._cache.seats.get(key)
            if (known := seat or changes.seats.get(key)) is None:
                continue
            pool = self._cache.policy.pool_keyed.get(known.pool)
            if is_pod_set(known.pool) or (pool and pool.target_kind != "Deployment"):
                continue
            self._pools[known.pool] = None
            empty_seats = self._gates[known.pool].empty_seats
            if seat is None:
                empty_seats.pop(key, None)
                self._given_up.discard(key)
            elif key not in self._pod_of_seat and key not in self._given_up:
                empty_seats[key] = None
                if key in self._cache.departures:
                    del empty_seats[key]
                    self._give_up(key)

    def _reconcile_pool(self, pool: str, now: Now) -> None:
        gate = self._gates[pool]
        summary = self._cache.pool_summaries.get(pool)
        entitled = min(summary.wanted, summary.share) if summary else 0
        lost = self._counts.update(pool, gate.workers, entitled, now.watermark)
        if (deployment := self._managed_deployment(pool)) is None:
            for tracker in self._trackers:
                tracker.forget(pool)
            self._losing_worker.discard(pool)
            self._scaled_unseen.discard(pool)
            while gate.empty_seats and self._cache.is_released(pool):
                self._give_up(gate.empty_seats.popitem()[0])
            return
        namespace, name = deployment.namespace, deployment.name
        if not deployment.gated:
            if gating := self._ownership.gate_call(deployment):
                self._change(pool, gating)
            return
        self._losing_worker.discard(pool)
        scaling = self._unseen_scale(pool, deployment, now)
        if gate.empty_seats and not (scaling and scaling.replicas < scaling.previous):
            # A seat that was chosen for another pod shape waits until the scaler has checked it again.
            shape = self._cache.shape_of(pool).fingerprint
            seats = (key for key in gate.empty_seats if self._cache.seats[key].shape == shape)
            for seat, key in gate.pair(deployment, seats):
                self._seat_of[key] = seat
                self._pod_of_seat[seat] = key
                self._queue[key] = None
        replicas = gate.replicas(deployment, self._cache.pods_ahead.get(pool, 0) + lost)
        if not scaling and replicas != deployment.replicas:
            self._change(pool, calls.Scale(namespace, name, replicas, deployment.replicas))
        retry = calls.RetryPods(namespace, name) if deployment.failure else None
        self._outputs += self._retries.ensure(pool, retry)
        outdated = tuple(map(name_of, gate.outdated(deployment)))
        drop = calls.DropOutdated(namespace, name, outdated) if outdated else None
        self._outputs += self._drops.ensure(pool, drop)

    def _unseen_scale(self, pool: str, deployment: Deployment, now: Now) -> calls.Scale | None:
        """Return the `Scale` call whose effect has not yet shown in the cache, if there is one."""
        latest = self._changes.latest(pool)
        if not isinstance(latest, calls.Scale) or latest.replicas == deployment.replicas:
            self._changes.forget(pool)
            return None
        if self._changes.is_pending(pool):
            return latest
        if pool in self._scaled_unseen:
            # Someone undid the change so quickly that the watch showed neither write.
            self._scaled_unseen.remove(pool)
            self._outputs += self._conflicts.note_reset(pool, deployment, now.time)
        return None

    def _change(self, pool: str, call: calls.Scale | calls.InstallGate) -> None:
        if self._conflicts.is_backing_off(pool) or self._ownership.is_patching(pool):
            return
        if self._changes.ensure(pool, call):
            self._outputs.append(call)
            if isinstance(call, calls.Scale):
                self._requested[pool].add(call.replicas)

    def _next_call(self, key: str, now: Now) -> calls.Admit | None:
        cache, seat_key = self._cache, self._seat_of.get(key, "")
        worker_pod, seat = cache.worker_pods.get(key), cache.seats.get(seat_key)
        if worker_pod is None or seat is None or seat.pool != worker_pod.pool:
            return None
        if not worker_pod.pod.gated or cache.is_released(worker_pod.pool):
            return None
        return admission_of(cache, worker_pod, seat_key)

    def _give_up(self, seat: str) -> None:
        self._given_up.add(seat)
        self._outputs.append(ActuationFailure(seat, "empty"))


def _unless_own(worker_pod: WorkerPod | None) -> WorkerPod | None:
    """A selector can have the pods of a Deployment that no Pool targets, and Sublet does not scale that."""
    return None if worker_pod and worker_pod.own else worker_pod
