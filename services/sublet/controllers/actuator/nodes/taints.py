"""Reconciles the two taints that Sublet puts on nodes."""

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import CallResult, Lock, TaintFull
from sublet.controllers.framework.constraints import FORMER_LOCK
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.reconciler import KeyedReconciler
from sublet.controllers.framework.store import Store


class HoldTaints(KeyedReconciler):
    """Keeps the hold's taint on each node of a hold, and on no other node."""

    def __init__(self, cache: Cache, store: Store) -> None:
        super().__init__(cache)
        self._hold_on: dict[str, str] = {}
        self._ours = store.table("locked", bool)
        """The nodes that this installation has tainted. Outside its grids, a taint may be another's."""
        self._enqueue(self._ours)

    def observe(self, changes: CacheChanges, now: Now) -> None:
        self._enqueue(changes.nodes)
        if changes.allocations:
            self._enqueue(self._hold_on)
            holds = [each for each in self._cache.allocations.values() if each.gang.placement.exclusive]
            self._hold_on = {host: hold.id for hold in holds for host in hold.hosts}
            self._enqueue(self._hold_on)

    def _after_result(self, key: str, result: CallResult, now: Now) -> None:
        if result.call == Lock(key, None) and result.outcome != "failed":
            self._ours.pop(key, None)

    def _next_call(self, key: str, now: Now) -> Lock | None:
        node = self._cache.nodes.get(key)
        if (hold := self._hold_on.get(key)) is not None:
            self._ours.setdefault(key, True)
            is_due = node and (node.lock != hold or any(taint.key == FORMER_LOCK for taint in node.taints))
            return Lock(key, hold) if is_due else None
        # The cache may not show a taint of ours, if the taint is new or its node has been written off.
        is_leftover = key in self._ours or (node and node.lock is not None and self._cache.grid_with(node))
        return Lock(key, None) if is_leftover else None


class FullNodeTaints(KeyedReconciler):
    """Taints each node whose kubelet has recently rejected a pod, since the scheduler still sees a slot."""

    def observe(self, changes: CacheChanges, now: Now) -> None:
        self._enqueue(changes.nodes)

    def _next_call(self, key: str, now: Now) -> TaintFull | None:
        node = self._cache.nodes.get(key)
        return TaintFull(key, node.full) if node and node.full != node.has_full_taint else None
