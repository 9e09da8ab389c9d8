"""Keeps a taint on each node whose kubelet has lately rejected a pod, since the scheduler still sees room."""

from sublet.controllers.actuator.attempts import Attempts
from sublet.controllers.framework.cache import Changes, Roster
from sublet.controllers.framework.cluster import Answer, TaintFull
from sublet.controllers.framework.controller import Now


class FullNodes:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._calls = Attempts()
        self._nodes: dict[str, None] = {}

    def note(self, changes: Changes) -> None:
        if changes.nodes:
            self._nodes.update(dict.fromkeys(changes.nodes))

    def answered(self, answer: Answer, now: Now) -> None:
        self._nodes[self._calls.answered(answer, now.time)] = None

    def attend(self, now: Now) -> list[TaintFull]:
        if not self._nodes and self._calls.is_idle:
            return []
        names, self._nodes, calls = [*self._nodes, *self._calls.due(now.heard)], {}, []
        for name in dict.fromkeys(names):
            node = self._roster.nodes.get(name)
            call = TaintFull(name, node.full) if node and node.full != node.has_full_taint else None
            calls += self._calls.pursue(name, call)
        return calls

    def next_due(self) -> float | None:
        return self._calls.next_due()
