"""Makes the Deployments of placeholders match what the warmer wants."""

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.call_tracker import CallTracker
from sublet.controllers.framework.cluster import Call, CallResult, Evict, KeepPlaceholders, Node, Placeholders
from sublet.controllers.framework.constraints import CORDON, FULL, LOCK, NOT_READY, Taint
from sublet.controllers.framework.controller import Now


class PlaceholderDeployments:
    """Each is written once by every leader, since what is seen of it does not include the whole template."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._names: dict[str, None] = {}
        self._written: dict[str, Placeholders] = {}

    def note(self, changes: CacheChanges) -> None:
        self._names.update(dict.fromkeys(changes.placeholders))
        if changes.warmer and self._cache.warmer:
            self._names.update(dict.fromkeys([*self._cache.placeholders, *self._cache.warmer.placeholders]))

    def answered(self, answer: CallResult, now: Now) -> None:
        assert isinstance(answer.call, KeepPlaceholders)
        name = self._calls.answered(answer, now.time)
        self._names[name] = None
        self._written.pop(name, None)
        if answer.call.wanted and answer.outcome != "failed":
            self._written[name] = answer.call.wanted

    def attend(self, now: Now) -> list[KeepPlaceholders]:
        # Until the warmer has spoken, those that exist may all be wanted.
        if (warmer := self._cache.warmer) is None or (not self._names and self._calls.is_idle):
            return []
        names, self._names, calls = [*self._names, *self._calls.due(now.watermark)], {}, []
        for name in dict.fromkeys(names):
            wanted, seen = warmer.placeholders.get(name), self._cache.placeholders.get(name)
            if wanted and seen:
                is_so = wanted == self._written.get(name) and _has_all_of(wanted, seen)
            else:
                is_so = wanted == seen
            calls += self._calls.pursue(name, None if is_so else KeepPlaceholders(name, wanted))
        return calls

    def next_due(self) -> float | None:
        return self._calls.next_due()


def _has_all_of(wanted: Placeholders, seen: Placeholders) -> bool:
    """Admission may add to a template, and raise its requests, as GKE Autopilot does."""
    requests = dict(seen.requests)
    return (
        (seen.replicas, seen.owner) == (wanted.replicas, wanted.owner)
        and wanted.scheduler_name in (None, seen.scheduler_name)
        and set(wanted.node_selector) <= set(seen.node_selector)
        and set(wanted.tolerations) <= set(seen.tolerations)
        and all(amount <= requests.get(name, 0) for name, amount in wanted.requests)
    )


class StrandedPlaceholders:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = CallTracker()
        self._evicting: dict[str, Evict] = {}
        self._has_news = False

    def note(self, changes: CacheChanges) -> None:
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
