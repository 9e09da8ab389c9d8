"""The cluster's pods, and what is known of one that a reading names."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sublet.api.events import PodReading
from sublet.api.policy import key_of
from sublet.api.policy.balance import Balance
from sublet.controllers.framework.cluster import Pod, PodProfile
from sublet.controllers.framework.constraints import selects
from sublet.controllers.framework.messages.balancer import PodInventory

_UNKNOWN = PodProfile()


class Pods:
    def __init__(self) -> None:
        self.keyed: dict[str, Pod] = {}
        self.on: defaultdict[str | None, dict[str, Pod]] = defaultdict(dict)
        self.in_workload: Counter[str | None] = Counter()
        self.is_complete = False

    def read(self, inventory: PodInventory) -> None:
        if inventory.full:
            self.keyed, self.on, self.in_workload = {}, defaultdict(dict), Counter()
            self.is_complete = True
        for key, pod in inventory.pods.items():
            if old := self.keyed.pop(key, None):
                self._forget(key, old)
            if pod:
                self.keyed[key] = self.on[pod.node][key] = pod
                self.in_workload[workload_of(pod)] += 1

    def _forget(self, key: str, pod: Pod) -> None:
        del self.on[pod.node][key]
        if not self.on[pod.node]:
            del self.on[pod.node]
        self.in_workload[workload := workload_of(pod)] -= 1
        if not self.in_workload[workload]:
            del self.in_workload[workload]

    def match(self, readings: list[PodReading], node: str) -> Iterator[tuple[str, PodReading, Pod | None]]:
        """Each pod that is named, once, with its key and what the cluster has of it on that node."""
        here = self.on.get(node, {})
        for key, reading in {key_of(each.namespace, each.name): each for each in readings}.items():
            pod = here.get(key)
            yield key, reading, pod if pod and reading.uid in (None, pod.uid) else None


def workload_of(pod: Pod) -> str | None:
    return key_of(pod.namespace, pod.profile.workload) if pod.profile and pod.profile.workload else None


def rank_of(reading: PodReading, pod: Pod | None, balance: Balance) -> tuple[bool, int]:
    """Whether it is prod, and its priority."""
    profile = (pod and pod.profile) or _UNKNOWN
    if (priority := reading.priority) is not None and priority != profile.priority:
        profile = PodProfile(priority=priority, labels=profile.labels)
    if (prod := reading.prod) is None:
        selector = balance.prod_selector
        prod = profile.is_prod or (bool(selector) and selects(selector, profile.labels))
    return prod, profile.priority
