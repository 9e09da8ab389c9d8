"""Evicts each pod that the balancer moves, once. Workers are left out, because the scaler removes them."""

from collections.abc import Iterator

from sublet.controllers.actuator.event_recorder import OVERLOADS
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import Call, CallResult, Evict, PostEvent
from sublet.controllers.framework.controller import Now, OperatorWarning, Output
from sublet.controllers.framework.messages.balancer import Move
from sublet.controllers.framework.reconciler import Reconciler

GOOD_FOR_S = 120
"""An older move is dropped, since the loads that it was planned from may have changed."""
RETRY_AFTER_S = 5


class MoveEvictions(Reconciler):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._due_at: dict[str, float] = {}
        self._in_flight: dict[Call, tuple[str, Move]] = {}

    def observe(self, changes: CacheChanges, now: Now) -> None:
        for key, before in changes.moves.items():
            if (move := self._cache.moves.get(key)) is None or move.worker is not None:
                self._due_at.pop(key, None)
            elif move != before:
                self._due_at[key] = 0

    def awaits(self, call: Call) -> bool:
        return call in self._in_flight

    def on_result(self, result: CallResult, now: Now) -> Iterator[Output]:
        key, move = self._in_flight.pop(result.call)
        if result.outcome == "failed" and self._cache.moves.get(key) == move:
            self._due_at[key] = now.time + RETRY_AFTER_S
        elif result.outcome == "refused":
            yield OperatorWarning("DisruptionBudget", f"Pod {key} stays on {move.node}. {result.detail}")
        elif result.outcome in ("done", "skipped"):
            why = f"Node {move.node} {OVERLOADS[move.reason]}, and {move.destination} has room for this pod."
            yield PostEvent("Pod", move.namespace, move.name, move.uid, move.reason, why, warning=True)

    def reconcile(self, now: Now) -> Iterator[Output]:
        for key in [key for key, due_at in self._due_at.items() if due_at <= now.watermark]:
            del self._due_at[key]
            move = self._cache.moves[key]
            if move.uid is None:
                why = f"Pod {key} is known only from readings that give no uid, so Kubernetes is not called."
                yield OperatorWarning("UnknownPod", why)
            elif now.time - move.at <= GOOD_FOR_S:
                call = Evict(move.namespace, move.name, move.uid, move.grace_s)
                if call not in self._in_flight:
                    yield call
                self._in_flight[call] = key, move

    def next_due(self) -> float | None:
        return min(filter(None, self._due_at.values()), default=None) if self._due_at else None
