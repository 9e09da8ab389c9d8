"""Evicts each placeholder whose node takes no more pods. Its replacement waits, and so brings a node."""

from sublet.controllers.actuator.attempts import Attempts
from sublet.controllers.framework.cache import Cache, Changes
from sublet.controllers.framework.cluster import Call, CallResult, Evict, Node
from sublet.controllers.framework.constraints import CORDON, FULL, LOCK, NOT_READY, Taint
from sublet.controllers.framework.controller import Now


class StrandedPlaceholders:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = Attempts()
        self._evicting: dict[str, Evict] = {}
        self._has_news = False

    def note(self, changes: Changes) -> None:
        self._has_news |= bool(changes.placeholder_pods or changes.nodes)

    def awaits(self, call: Call) -> bool:
        return self._calls.awaits(call)

    def answered(self, answer: CallResult, now: Now) -> None:
        self._calls.answered(answer, now.time)

    def attend(self, now: Now) -> list[Evict]:
        due = self._calls.due(now.watermark)
        if not (self._has_news or due):
            return []
        before, self._evicting, self._has_news = self._evicting, self._stranded(), False
        calls = []
        for uid in dict.fromkeys([*before, *due, *self._evicting]):
            calls += self._calls.pursue(uid, self._evicting.get(uid))
        return calls

    def next_due(self) -> float | None:
        return self._calls.next_due()

    def _stranded(self) -> dict[str, Evict]:
        evictions = {}
        for pod in self._cache.placeholder_pods.values():
            node = self._cache.nodes.get(pod.node or "")
            template = self._cache.placeholders.get(pod.placeholder or "")
            if node is None or template is None or pod.killed_at is not None:
                continue
            # If it tolerates what closes the node, its replacement would only come back.
            if not template.constraints.tolerate(_closing_taints(node)):
                evictions[pod.uid] = Evict(pod.namespace, pod.name, pod.uid, 0, is_replica=True)
        return evictions


def _closing_taints(node: Node) -> list[Taint]:
    taints = [taint for taint in node.taints if taint.key in (LOCK, FULL)]
    if node.cordoned:
        taints.append(Taint(CORDON))
    if node.down_since is not None:
        taints.append(Taint(NOT_READY))
    return taints
