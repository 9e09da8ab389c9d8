"""Makes the placeholder pods, which keep spare nodes running, match what the warmer has asked for."""

from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.cluster import CallResult, Evict, KeepPlaceholders, Node, Placeholders
from sublet.controllers.framework.constraints import CORDON, FULL, LOCK, NOT_READY, Taint
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.reconciler import KeyedReconciler


class PlaceholderDeployments(KeyedReconciler):
    """Each new leader writes every Deployment once, because the cache holds only part of the template."""

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache)
        self._written: dict[str, Placeholders] = {}

    def observe(self, changes: CacheChanges, now: Now) -> None:
        # Until the warmer has reported, all existing Deployments may be wanted.
        if warmer := self._cache.warmer:
            self._enqueue(changes.placeholders)
            if changes.warmer:
                self._enqueue([*self._cache.placeholders, *warmer.placeholders])

    def _after_result(self, key: str, result: CallResult, now: Now) -> None:
        assert isinstance(result.call, KeepPlaceholders)
        self._written.pop(key, None)
        if result.call.wanted and result.outcome != "failed":
            self._written[key] = result.call.wanted

    def _next_call(self, key: str, now: Now) -> KeepPlaceholders | None:
        assert self._cache.warmer is not None
        wanted, seen = self._cache.warmer.placeholders.get(key), self._cache.placeholders.get(key)
        if wanted and seen:
            is_in_sync = wanted == self._written.get(key) and _has_all_of(wanted, seen)
        else:
            is_in_sync = wanted == seen
        return None if is_in_sync else KeepPlaceholders(key, wanted)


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


class PlaceholderEvictions(KeyedReconciler):
    """Evicts each placeholder whose node accepts no new pods. Its pending replacement then adds a node."""

    def observe(self, changes: CacheChanges, now: Now) -> None:
        if changes.nodes or changes.placeholder_pods:
            self._enqueue([*self._cache.placeholder_pods, *changes.placeholder_pods])

    def _next_call(self, key: str, now: Now) -> Evict | None:
        pod = self._cache.placeholder_pods.get(key)
        if pod is None or pod.killed_at is not None:
            return None
        node = self._cache.nodes.get(pod.node or "")
        template = self._cache.placeholders.get(pod.placeholder or "")
        # If the template tolerates the taints, the replacement would only return to the same node.
        if node is None or template is None or template.constraints.tolerate(_closing_taints(node)):
            return None
        return Evict(pod.namespace, pod.name, pod.uid, 0, of_deployment=True)


def _closing_taints(node: Node) -> list[Taint]:
    taints = [taint for taint in node.taints if taint.key in (LOCK, FULL)]
    if node.cordoned:
        taints.append(Taint(CORDON))
    if node.down_since is not None:
        taints.append(Taint(NOT_READY))
    return taints
