"""Tracks the PodDisruptionBudgets that will never allow an eviction, and which pods they protect."""

from collections import defaultdict
from collections.abc import Mapping

from sublet.controllers.framework.cluster import BlockingBudget, ClusterDelta, Pod
from sublet.controllers.framework.constraints import matches
from sublet.controllers.framework.replication import apply_delta
from sublet.controllers.observer.workers.shapes import profile_of


class Budgets:
    def __init__(self) -> None:
        self._in_namespace: defaultdict[str, dict[str, BlockingBudget]] = defaultdict(dict)

    def observe(self, delta: ClusterDelta, pods: Mapping[str, Pod]) -> list[Pod]:
        """Return the pods whose protection may have changed."""
        if delta.full:
            self._in_namespace.clear()
        for key, budget in delta.budgets.items():
            apply_delta(self._in_namespace[key.partition("/")[0]], {key: budget})
        namespaces = {key.partition("/")[0] for key in delta.budgets}
        return [pod for pod in pods.values() if pod.namespace in namespaces] if namespaces else []

    def protecting(self, pod: Pod) -> str | None:
        for budget in self._in_namespace.get(pod.namespace, {}).values():
            if matches(budget.selector, profile_of(pod).labels):
                return budget.name
        return None
