"""Keeps a lock on each node of a hold, and on no other."""

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.call_tracker import CallTracker
from sublet.controllers.framework.cluster import CallResult, Lock, TaintFull
from sublet.controllers.framework.constraints import FORMER_LOCK
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.store import Store


class Locks:
    def __init__(self, cache: Cache, store: Store) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._hold_on: dict[str, str] = {}
        self._ours = store.table("locked", bool)
        """Outside the grids, only this tells a lock to take off from that of another installation."""
        self._nodes = dict.fromkeys(self._ours)

    def note(self, changes: CacheChanges) -> None:
        if changes.nodes:
            self._nodes.update(dict.fromkeys(changes.nodes))
        if changes.allocations:
            holds = [
                allocation
                for allocation in self._cache.allocations.values()
                if allocation.gang.placement.exclusive
            ]
            before, self._hold_on = (
                self._hold_on,
                {host: allocation.id for allocation in holds for host in allocation.hosts},
            )
            self._nodes.update(dict.fromkeys([*before, *self._hold_on]))

    def answered(self, answer: CallResult, now: Now) -> None:
        assert isinstance(answer.call, Lock)
        name = self._calls.answered(answer, now.time)
        self._nodes[name] = None
        if answer.call.hold is None and answer.outcome != "failed":
            self._ours.pop(name, None)

    def attend(self, now: Now) -> list[Lock]:
        if not self._nodes and self._calls.is_idle:
            return []
        names, self._nodes, calls = [*self._nodes, *self._calls.due(now.watermark)], {}, []
        for name in dict.fromkeys(names):
            if name in self._hold_on and name not in self._ours:
                self._ours[name] = True
            calls += self._calls.pursue(name, self._for_node(name))
        return calls

    def next_due(self) -> float | None:
        return self._calls.next_due()

    def _for_node(self, name: str) -> Lock | None:
        node = self._cache.nodes.get(name)
        if (hold := self._hold_on.get(name)) is not None:
            is_due = node and (node.lock != hold or any(taint.key == FORMER_LOCK for taint in node.taints))
            return Lock(name, hold) if is_due else None
        # A lock of ours may be there unseen: it is new, or its node has been written off.
        stray = name in self._ours or (node and node.lock is not None and self._cache.grid_with(node))
        return Lock(name, None) if stray else None


class FullNodes:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._nodes: dict[str, None] = {}

    def note(self, changes: CacheChanges) -> None:
        if changes.nodes:
            self._nodes.update(dict.fromkeys(changes.nodes))

    def answered(self, answer: CallResult, now: Now) -> None:
        self._nodes[self._calls.answered(answer, now.time)] = None

    def attend(self, now: Now) -> list[TaintFull]:
        if not self._nodes and self._calls.is_idle:
            return []
        names, self._nodes, calls = [*self._nodes, *self._calls.due(now.watermark)], {}, []
        for name in dict.fromkeys(names):
            node = self._cache.nodes.get(name)
            call = TaintFull(name, node.full) if node and node.full != node.has_full_taint else None
            calls += self._calls.pursue(name, call)
        return calls

    def next_due(self) -> float | None:
        return self._calls.next_due()
