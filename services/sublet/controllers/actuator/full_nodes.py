"""Keeps a taint on each node whose kubelet has lately rejected a pod, since the scheduler still sees room."""

from sublet.controllers.actuator.attempts import Attempts
from sublet.controllers.framework.cache import Cache, Changes
from sublet.controllers.framework.cluster import CallResult, TaintFull
from sublet.controllers.framework.controller import Now


class FullNodes:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = Attempts()
        self._nodes: dict[str, None] = {}

    def note(self, changes: Changes) -> None:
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
