"""Gives each empty seat of a pod set to the first of the set's gated pods, by priority and then by age."""

from bisect import bisect_left, insort
from collections import defaultdict

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Admit
from sublet.controllers.framework.controller import Now, Output
from sublet.controllers.framework.keys import is_pod_set
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import ActuationFailure
from sublet.controllers.framework.reconciler import KeyedReconciler
from sublet.controllers.workloads.admission import admission_of


class Admissions(KeyedReconciler):
    """The work queue is keyed by pod."""

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._waiting: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        """By pod set, the ranks and keys of its gated pods that have no seat, in order."""
        self._empty_seats: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._seat_of: dict[str, str] = {}
        self._pod_of: dict[str, str] = {}
        """These two pair the pods that have been admitted, or are being admitted, with their seats."""
        self._given_up: set[str] = set()
        self._sets: dict[str, None] = {}

    def observe(self, changes: CacheChanges, now: Now) -> None:
        cache = self._cache
        for key, before in changes.worker_pods.items():
            seen = cache.worker_pods.get(key)
            if _single(before) or _single(seen):
                self._observe_pod(key, _single(before), _single(seen))
        for key in (*changes.seats, *changes.departures):
            seat = cache.seats.get(key) or changes.seats.get(key)
            if seat and is_pod_set(seat.pool) and seat.member is None:
                self._observe_seat(key, seat.pool)
        self._sets.update((key, None) for key in (*changes.shapes, *changes.pod_sets) if key in self._waiting)

    def reconcile(self, now: Now) -> list[Output]:
        sets, self._sets = self._sets, {}
        for key in sets:
            self._pair(key)
        return super().reconcile(now)

    def _observe_pod(self, key: str, before: WorkerPod | None, seen: WorkerPod | None) -> None:
        if before:
            self._leave_queue(key, before)
        waits = seen is not None and self._cache.is_waiting(seen)
        if seat := self._seat_of.get(key):
            is_same = (
                seen and before and (seen.pod.uid, seen.planned_as) == (before.pod.uid, before.planned_as)
            )
            if seen and is_same and (waits or seen.pod.seat == seat):
                self._queue[key] = None
                return
            # The pod may have been admitted before it went, so its seat is not used for another.
            del self._seat_of[key], self._pod_of[seat]
            self._give_up(seat)
            self._queue[key] = None
        if seen and waits:
            self._join_queue(key, seen)
        elif seen and seen.pod.seat in self._cache.seats and seen.pod.seat not in self._pod_of:
            # A copy of an admitted pod names the same seat, and must not take it over.
            self._seat_of[key], self._pod_of[seen.pod.seat] = seen.pod.seat, key
            self._empty_seats[self._cache.seats[seen.pod.seat].pool].pop(seen.pod.seat, None)

    def _observe_seat(self, key: str, pod_set: str) -> None:
        self._sets[pod_set] = None
        self._empty_seats[pod_set].pop(key, None)
        if key not in self._cache.seats:
            self._given_up.discard(key)
            if pod := self._pod_of.pop(key, None):
                del self._seat_of[pod]
                if self._cache.is_waiting(seen := self._cache.worker_pods[pod]):
                    self._join_queue(pod, seen)
        elif key not in self._pod_of and key not in self._given_up:
            if key in self._cache.departures:
                self._give_up(key)
            else:
                self._empty_seats[pod_set][key] = None

    def _join_queue(self, key: str, seen: WorkerPod) -> None:
        insort(self._waiting[seen.planned_as], (seen.rank, key))
        self._sets[seen.planned_as] = None

    def _leave_queue(self, key: str, seen: WorkerPod) -> None:
        waiting = self._waiting[seen.planned_as]
        at = bisect_left(waiting, entry := (seen.rank, key))
        if waiting[at : at + 1] == [entry]:
            del waiting[at]
        self._sets[seen.planned_as] = None

    def _pair(self, pod_set: str) -> None:
        """A seat that was chosen for another shape of pod waits until the scaler has checked it again."""
        waiting, empty = self._waiting[pod_set], self._empty_seats[pod_set]
        if waiting and empty:
            shape = self._cache.shape_of(pod_set).fingerprint
            seats = [key for key in empty if self._cache.seats[key].shape == shape][: len(waiting)]
            for seat, (_, pod) in zip(seats, waiting, strict=False):
                del empty[seat]
                self._seat_of[pod], self._pod_of[seat] = seat, pod
                self._queue[pod] = None
            del waiting[: len(seats)]
        for table in (self._waiting, self._empty_seats):
            if not table[pod_set]:
                del table[pod_set]

    def _next_call(self, key: str, now: Now) -> Admit | None:
        seen, seat = self._cache.worker_pods.get(key), self._seat_of.get(key)
        return admission_of(self._cache, seen, seat) if seen and seat and seen.pod.gated else None

    def _give_up(self, seat: str) -> None:
        if seat in self._cache.seats:
            self._given_up.add(seat)
            self._outputs.append(ActuationFailure(seat, "empty"))


def _single(seen: WorkerPod | None) -> WorkerPod | None:
    return seen if seen and seen.own and not seen.own.gang else None
