"""An index of the cluster's pods, which is joined with the pods that a reading lists."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sublet.api.events import PodReading
from sublet.api.policy import key_of
from sublet.api.policy.balance import Balance
from sublet.controllers.framework.cluster import Pod, PodProfile
from sublet.controllers.framework.constraints import selects
from sublet.controllers.framework.messages.balancer import PodInventory

_UNKNOWN = PodProfile()


class PodIndex:
    def __init__(self) -> None:
        self.by_key: dict[str, Pod] = {}
        self.by_node: defaultdict[str | None, dict[str, Pod]] = defaultdict(dict)
        self.workload_sizes: Counter[str | None] = Counter()
        self.is_complete = False
        self.is_resyncing = False
        """A full inventory comes in parts, and the observer's full report follows the last."""

    def end_resync(self) -> None:
        self.is_complete |= self.is_resyncing
        self.is_resyncing = False

    def apply(self, inventory: PodInventory) -> None:
        if inventory.full:
            self.by_key = {}
            self.by_node = defaultdict(dict)
            self.workload_sizes = Counter()
            self.is_complete, self.is_resyncing = False, True
        for key, pod in inventory.pods.items():
            if old := self.by_key.pop(key, None):
                del self.by_node[old.node][key]
                if not self.by_node[old.node]:
                    del self.by_node[old.node]
                self.workload_sizes[workload := workload_of(old)] -= 1
                if not self.workload_sizes[workload]:
                    del self.workload_sizes[workload]
            if pod:
                self.by_key[key] = self.by_node[pod.node][key] = pod
                self.workload_sizes[workload_of(pod)] += 1

    def match(self, readings: list[PodReading], node: str) -> Iterator[tuple[str, PodReading, Pod | None]]:
        """Yield each listed pod once: its key, its reading, and the cluster's pod if it is on that node."""
        here = self.by_node.get(node, {})
        for key, reading in {key_of(each.namespace, each.name): each for each in readings}.items():
            pod = here.get(key)
            yield key, reading, pod if pod and reading.uid in (None, pod.uid) else None


def workload_of(pod: Pod) -> str | None:
    return key_of(pod.namespace, pod.profile.workload) if pod.profile and pod.profile.workload else None


def rank_of(reading: PodReading, pod: Pod | None, balance: Balance) -> tuple[bool, int]:
    """Return whether the pod is prod, and its priority. What the reading states overrides the cluster."""
    profile = (pod and pod.profile) or _UNKNOWN
    if (priority := reading.priority) is not None and priority != profile.priority:
        profile = PodProfile(priority=priority, labels=profile.labels)
    if (prod := reading.prod) is None:
        selector = balance.prod_selector
        prod = profile.is_prod or (bool(selector) and selects(selector, profile.labels))
    return prod, profile.priority
