"""Admits the pods of a gang to the seats that name them: all of them, or none if one has gone."""

from dataclasses import dataclass, field

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Admit
from sublet.controllers.framework.controller import Now, Output
from sublet.controllers.framework.messages.gangs import GangMember, allocation_of
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import ActuationFailure
from sublet.controllers.framework.reconciler import KeyedReconciler
from sublet.controllers.workloads.admission import admission_of


@dataclass(slots=True)
class _Seats:
    """Those of one allocation."""

    members: dict[str, GangMember] = field(default_factory=dict)
    given_up: set[str] = field(default_factory=set)
    has_begun: bool = False


class GangAdmissions(KeyedReconciler):
    """The work queue is keyed by pod."""

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._allocations: dict[str | None, _Seats] = {}
        self._seat_of: dict[str, str] = {}
        self._changed: dict[str, None] = {}

    def observe(self, changes: CacheChanges, now: Now) -> None:
        for key, before in changes.seats.items():
            if (seat := self._cache.seats.get(key)) and seat.member:
                self._allocations.setdefault(allocation_of(key), _Seats()).members[key] = seat.member
                self._seat_of[seat.member.key] = key
                self._changed[key] = None
            elif before and before.member:
                self._forget(key, before.member)
        if self._allocations:
            self._changed.update((self._seat_of[k], None) for k in changes.worker_pods if k in self._seat_of)
            self._changed.update(dict.fromkeys(changes.departures))

    def reconcile(self, now: Now) -> list[Output]:
        changed, self._changed = self._changed, {}
        for key in changed:
            if (seats := self._allocations.get(allocation_of(key))) and key in seats.members:
                self._review(key, seats)
        return super().reconcile(now)

    def _forget(self, key: str, member: GangMember) -> None:
        if self._seat_of.get(member.key) == key:
            del self._seat_of[member.key]
            self._queue[member.key] = None
        seats = self._allocations[allocation_of(key)]
        del seats.members[key]
        if not seats.members:
            del self._allocations[allocation_of(key)]

    def _review(self, key: str, seats: _Seats) -> None:
        """Once calls have been made they may succeed, so then only a seat that has no pod is given up."""
        if not seats.has_begun:
            seats.has_begun = True
            empty = [each for each, member in seats.members.items() if not self._is_filled(each, member)]
            if any(
                each in self._cache.departures or not self._waiting(seats.members[each]) for each in empty
            ):
                self._give_up(empty, seats)
        member = seats.members[key]
        if not (self._is_filled(key, member) or self._waiting(member)):
            self._give_up([key], seats)
        self._queue[member.key] = None

    def _is_filled(self, key: str, member: GangMember) -> bool:
        seen = self._cache.worker_pods.get(member.key)
        return seen is not None and seen.pod.seat == key and not seen.pod.gated

    def _waiting(self, member: GangMember) -> WorkerPod | None:
        seen = self._cache.worker_pods.get(member.key)
        is_same = seen and (seen.pod.uid, seen.planned_as) == (member.uid, member.pod_set)
        return seen if seen and is_same and self._cache.is_waiting(seen) else None

    def _give_up(self, keys: list[str], seats: _Seats) -> None:
        self._outputs += [ActuationFailure(key, "empty") for key in keys if key not in seats.given_up]
        seats.given_up.update(keys)

    def _next_call(self, key: str, now: Now) -> Admit | None:
        if (seat := self._seat_of.get(key)) is None:
            return None
        seats = self._allocations[allocation_of(seat)]
        seen = None if seat in seats.given_up else self._waiting(seats.members[seat])
        return admission_of(self._cache, seen, seat) if seen else None
