"""Keeps each pool's Deployment gated and at the right replicas, and admits a pod to each seat."""

from collections import defaultdict

from sublet.controllers.framework.cache import Cache, CacheChanges, tolerations_for
from sublet.controllers.framework.call_tracker import CallTracker
from sublet.controllers.framework.cluster import (
    Admit,
    CallResult,
    Deployment,
    DropOutdated,
    InstallGate,
    RetryPods,
    Scale,
)
from sublet.controllers.framework.controller import Now, Output, earliest
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import ActuationFailure
from sublet.controllers.workloads.deployments.conflicts import ConflictDetector
from sublet.controllers.workloads.deployments.gate import Gate
from sublet.controllers.workloads.deployments.ownership import Ownership
from sublet.controllers.workloads.deployments.worker_counts import WorkerCounts

RETRY_PODS_EVERY_S = 20
"""A ReplicaSet whose pods are refused backs off for up to 17 minutes, even once the cause is mended."""


class ReplicaReconciler:
    def __init__(self, cache: Cache, ownership: Ownership, rivals: ConflictDetector) -> None:
        self._cache = cache
        self._ownership = ownership
        self._rivals = rivals
        self._counts = WorkerCounts()
        self._gates: defaultdict[str, Gate] = defaultdict(Gate)
        self._changes, self._drops, self._admissions = CallTracker(), CallTracker(), CallTracker()
        self._retries = CallTracker(RETRY_PODS_EVERY_S)
        self._yielding: set[str] = set()
        """The pools that are to lose a worker, and so need their gate even while they are paused."""
        self._asked: defaultdict[str, set[int]] = defaultdict(set)
        """By pool, the replicas that Sublet has asked for and not yet seen."""
        self._done: set[str] = set()
        """The pools that Kubernetes has scaled, where Sublet has not yet seen it."""
        self._holder_of: dict[str, str] = {}
        self._seat_of: dict[str, str] = {}
        self._given_up: set[str] = set()
        self._pools: dict[str, None] = {}
        self._pods: dict[str, None] = {}
        self._outputs: list[Output] = []

    def note(self, changes: CacheChanges, now: Now) -> None:
        for pool, before in changes.targets.items():
            self._pools[pool] = None
            if isinstance(before, Deployment) and (deployment := self._in_charge_of(pool)):
                self._note_author(pool, before, deployment, now)
        self._pools.update(dict.fromkeys([*changes.pods_ahead, *changes.shapes]))
        self._pools.update((pool, None) for pool in changes.pool_summaries if self._is_short(pool))
        self._note_pods(changes, now)
        self._note_seats(changes)

    def look_again(self, pool: str) -> None:
        self._pools[pool] = None

    def unrecorded(self) -> list[tuple[Deployment, int]]:
        """Each Deployment whose label does not have its count of workers, with that count."""
        return [
            (target, count)
            for pool, count in self._counts.of.items()
            if isinstance(target := self._cache.targets.get(pool), Deployment)
            and target.gated
            and not target.released
            and target.recorded_workers != count
        ]

    def answered(self, answer: CallResult, now: Now) -> None:
        if isinstance(answer.call, Admit):
            self._pods[self._admissions.answered(answer, now.time)] = None
            return
        attempts = next(
            each for each in (self._changes, self._drops, self._retries) if each.awaits(answer.call)
        )
        self._pools[pool := attempts.answered(answer, now.time)] = None
        call = answer.call
        if isinstance(call, Scale) and answer.outcome == "done" and call.replicas in self._asked[pool]:
            self._done.add(pool)

    def attend(self, now: Now) -> list[Output]:
        parts = (self._changes, self._drops, self._retries, self._rivals, self._counts)
        for pool in dict.fromkeys(
            [*self._pools, *(pool for each in parts for pool in each.due(now.watermark))]
        ):
            self._attend_pool(pool, now)
        for key in dict.fromkeys([*self._pods, *self._admissions.due(now.watermark)]):
            self._outputs += self._admissions.pursue(key, self._admission(key))
        self._pools, self._pods = {}, {}
        outputs, self._outputs = self._outputs, []
        return outputs

    def next_due(self) -> float | None:
        parts = (self._changes, self._drops, self._admissions, self._rivals, self._retries, self._counts)
        return earliest([each.next_due() for each in parts])

    def _is_short(self, pool: str) -> bool:
        return pool in self._gates and self._gates[pool].workers < self._counts.of.get(pool, 0)

    def _in_charge_of(self, pool: str) -> Deployment | None:
        target = self._cache.targets.get(pool)
        if not isinstance(target, Deployment):
            return None
        spec = self._cache.policy.pool_keyed[pool]
        needs_gate = pool in self._yielding and not (target.gated or self._cache.is_frozen(spec))
        return target if needs_gate or not self._cache.is_paused(spec) else None

    def _note_author(self, pool: str, before: Deployment, deployment: Deployment, now: Now) -> None:
        foreign = before.gated and not deployment.gated and deployment.gated_by != "webhook"
        if deployment.replicas != before.replicas:
            foreign |= deployment.replicas not in self._asked[pool]
            self._asked[pool].discard(deployment.replicas)
            self._done.discard(pool)
            if foreign:
                # Whatever was asked before has been overtaken, and need not be waited for.
                self._changes.settle(pool)
        if foreign:
            self._outputs += self._rivals.note_reset(pool, deployment, now.time)

    def _note_pods(self, changes: CacheChanges, now: Now) -> None:
        for key, before in changes.worker_pods.items():
            worker_pod = self._cache.worker_pods.get(key)
            if (known := worker_pod or before) is not None and known.pod.job is not None:
                continue
            self._pods[key] = None
            if (
                before is not None
                and self._is_lost(key, before.pool, worker_pod)
                and key not in changes.departures
            ):
                self._counts.note_loss(before.pool, now.time)
            if before is not None and (worker_pod is None or worker_pod.pool != before.pool):
                self._gates[before.pool].see(key, None)
                self._pools[before.pool] = None
            if worker_pod is not None:
                self._gates[worker_pod.pool].see(key, worker_pod.pod)
                self._pools[worker_pod.pool] = None
            self._note_seat_of(key, worker_pod)

    def _is_lost(self, key: str, pool: str, worker_pod: WorkerPod | None) -> bool:
        """Whether a worker has just ended that the scaler had not sent away."""
        has_ended = worker_pod is None or worker_pod.pod.killed_at is not None
        return has_ended and self._gates[pool].has_admitted(key) and key not in self._cache.departures

    def _note_seat_of(self, key: str, worker_pod: WorkerPod | None) -> None:
        pod = worker_pod.pod if worker_pod else None
        if pod is not None and pod.gated and pod.killed_at is None:
            return
        if (seat := self._seat_of.get(key)) is not None and (pod is None or pod.seat != seat):
            # A seat is filled only once: the scaler may already have counted this pod come and go.
            del self._seat_of[key], self._holder_of[seat]
            if seat in self._cache.seats:
                self._give_up(seat)
        if worker_pod is not None and pod is not None and pod.seat is not None:
            self._seat_of.pop(self._holder_of.get(pod.seat, key), None)
            self._seat_of[key], self._holder_of[pod.seat] = pod.seat, key
            self._gates[worker_pod.pool].empty_seats.pop(pod.seat, None)

    def _note_seats(self, changes: CacheChanges) -> None:
        for key in changes.departures:
            worker_pod, departure = self._cache.worker_pods.get(key), self._cache.departures.get(key)
            if worker_pod and departure and (departure.stage.is_noticed or departure.stage.awaits_deletion):
                self._pools[worker_pod.pool] = None
                self._yielding.add(worker_pod.pool)
        for key in (*changes.seats, *changes.departures):
            seat = self._cache.seats.get(key)
            if (known := seat or changes.seats.get(key)) is None:
                continue
            if (pool := self._cache.policy.pool_keyed.get(known.pool)) and pool.spec.template_ref:
                continue
            self._pools[known.pool] = None
            empty_seats = self._gates[known.pool].empty_seats
            if seat is None:
                empty_seats.pop(key, None)
                self._given_up.discard(key)
            elif key not in self._holder_of and key not in self._given_up:
                empty_seats[key] = None
                if key in self._cache.departures:
                    del empty_seats[key]
                    self._give_up(key)

    def _attend_pool(self, pool: str, now: Now) -> None:
        gate = self._gates[pool]
        standing = self._cache.pool_summaries.get(pool)
        due = min(standing.wanted, standing.share) if standing else 0
        lost = self._counts.settle(pool, gate.workers, due, now.watermark)
        if (deployment := self._in_charge_of(pool)) is None:
            self._changes.settle(pool)
            self._drops.settle(pool)
            self._retries.settle(pool)
            self._yielding.discard(pool)
            self._done.discard(pool)
            while gate.empty_seats and self._cache.is_released(pool):
                self._give_up(gate.empty_seats.popitem()[0])
            return
        namespace, name = deployment.namespace, deployment.name
        if not deployment.gated:
            if gating := self._ownership.gating(deployment):
                self._change(pool, gating)
            return
        self._yielding.discard(pool)
        scaling = self._unseen_scale(pool, deployment, now)
        if gate.empty_seats and not (scaling and scaling.replicas < scaling.previous):
            # A seat that was chosen for another kind of pod waits until the scaler has looked at it again.
            shape = self._cache.shape_of(pool).fingerprint
            seats = (key for key in gate.empty_seats if self._cache.seats[key].shape == shape)
            for seat, key in gate.pair(deployment, seats):
                self._seat_of[key], self._holder_of[seat] = seat, key
                self._pods[key] = None
        replicas = gate.replicas(deployment, self._cache.pods_ahead.get(pool, 0) + lost)
        if not scaling and replicas != deployment.replicas:
            self._change(pool, Scale(namespace, name, replicas, deployment.replicas))
        self._outputs += self._retries.pursue(
            pool, RetryPods(namespace, name) if deployment.failure else None
        )
        outdated = tuple(map(name_of, gate.outdated(deployment)))
        self._outputs += self._drops.pursue(
            pool, DropOutdated(namespace, name, outdated) if outdated else None
        )

    def _unseen_scale(self, pool: str, deployment: Deployment, now: Now) -> Scale | None:
        """The change of replicas that is on its way, if one is."""
        latest = self._changes.latest(pool)
        if not isinstance(latest, Scale) or latest.replicas == deployment.replicas:
            self._changes.settle(pool)
            return None
        if self._changes.is_pending(pool):
            return latest
        if pool in self._done:
            # It was undone so soon that the watch showed neither change.
            self._done.remove(pool)
            self._outputs += self._rivals.note_reset(pool, deployment, now.time)
        return None

    def _change(self, pool: str, call: Scale | InstallGate) -> None:
        if self._rivals.holds_off(pool) or self._ownership.is_changing(pool):
            return
        if self._changes.begin(pool, call):
            self._outputs.append(call)
            if isinstance(call, Scale):
                self._asked[pool].add(call.replicas)

    def _admission(self, key: str) -> Admit | None:
        cache, seat_key = self._cache, self._seat_of.get(key, "")
        worker_pod, seat = cache.worker_pods.get(key), cache.seats.get(seat_key)
        if (
            worker_pod is None
            or seat is None
            or not (pod := worker_pod.pod).gated
            or cache.is_released(worker_pod.pool)
        ):
            return None
        if seat.pool != worker_pod.pool:
            return None
        return Admit(
            namespace=pod.namespace,
            name=pod.name,
            uid=pod.uid,
            seat=seat_key,
            node=seat.pinned_to,
            node_selector=cache.selector_of(seat),
            traceparent=seat.cause.traceparent,
            tolerations=tolerations_for(seat_key, seat),
            nowhere_else=cache.pins(seat_key, seat),
            plain_version=pod.plain_version,
        )

    def _give_up(self, seat: str) -> None:
        self._given_up.add(seat)
        self._outputs.append(ActuationFailure(seat, "empty"))
