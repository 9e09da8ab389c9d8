"""Tracks every bound pod except placeholders, for the balancer. It is empty unless a grid has `balance`."""

from collections import defaultdict
from collections.abc import Mapping

from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.messages.balancer import PodInventory


class InventoryTracker:
    def __init__(self) -> None:
        self._on_node: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._unreported = PodInventory()
        self._wanted = False

    def pods_on(self, node: str) -> Mapping[str, Pod]:
        return self._on_node.get(node, {})

    def begin_resync(self, pods: Mapping[str, Pod], *, wanted: bool) -> None:
        self._on_node.clear()
        self._unreported = PodInventory(full=wanted)
        self._wanted = wanted
        for key, pod in pods.items():
            self.observe(key, None, pod)

    def observe(self, key: str, before: Pod | None, pod: Pod | None) -> None:
        if not self._wanted:
            return
        if before and before.node and self._on_node.get(before.node, {}).pop(key, None):
            self._unreported.pods[key] = None
            if not self._on_node[before.node]:
                del self._on_node[before.node]
        if pod and pod.node and pod.ended is None and pod.placeholder is None:
            self._on_node[pod.node][key] = self._unreported.pods[key] = pod

    def take(self) -> list[PodInventory]:
        inventory, self._unreported = self._unreported, PodInventory()
        return [inventory] if inventory.full or inventory.pods else []
