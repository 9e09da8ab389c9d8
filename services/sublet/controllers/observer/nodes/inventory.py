"""What the balancer reads about each node: its pods, and a `node-metric` event for each usage sample."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

from sublet.api.events import NodeMetric, PodReading
from sublet.controllers.framework import slices
from sublet.controllers.framework.cluster import Node, Pod, PodProfile, Usage, UsageSample
from sublet.controllers.framework.controller import FRESH_FOR_S, NodeReading, OperatorWarning
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.resources import ONE


class InventoryTracker:
    """Tracks every bound pod except placeholders. It is empty unless a grid has `balance`."""

    def __init__(self) -> None:
        self.on_node: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        self._unreported = PodInventory()
        self.is_wanted = False

    def clear(self, *, wanted: bool) -> None:
        """Call this before every pod is observed again."""
        self.on_node.clear()
        self._unreported = PodInventory(full=wanted)
        self.is_wanted = wanted

    def resend(self) -> None:
        pods = {key: pod for here in self.on_node.values() for key, pod in here.items()}
        self._unreported = PodInventory(self.is_wanted, {**pods})

    def observe(self, key: str, before: Pod | None, pod: Pod | None) -> None:
        if not self.is_wanted:
            return
        if before and before.node and self.on_node.get(before.node, {}).pop(key, None):
            self._unreported.pods[key] = None
            if not self.on_node[before.node]:
                del self.on_node[before.node]
        if pod and pod.node and pod.ended is None and pod.placeholder is None:
            self.on_node[pod.node][key] = self._unreported.pods[key] = pod

    def take(self) -> Iterator[PodInventory | slices.Pause]:
        """Yield the changes in parts, each of which is quick to encode and to decode."""
        if not (self._unreported.full or self._unreported.pods):
            return
        whole, self._unreported = self._unreported, PodInventory()
        pods = iter(whole.pods.items())
        yield PodInventory(whole.full, dict(islice(pods, slices.PODS_PER_SLICE)))
        while part := dict(islice(pods, slices.PODS_PER_SLICE)):
            yield slices.PAUSE
            yield PodInventory(False, part)


class NodeMetricWriter:
    def __init__(self, inventory: InventoryTracker) -> None:
        self._inventory = inventory
        self._published: dict[str, float] = {}
        self._last_warning: str | None = None

    def readings(self, usage: Usage, nodes: Mapping[str, Node], time: float) -> Iterator[NodeReading]:
        for name, sample in usage.nodes.items():
            if name in nodes and _is_fresh(sample, time) and sample.at > self._published.get(name, 0):
                self._published[name] = sample.at
                event = self._event(nodes[name], sample, usage, time)
                # Use the sample's time, or a sample from before an eviction would pass for one from after it.
                yield NodeReading(event, min(sample.at, time))

    def forget(self, node: str) -> None:
        self._published.pop(node, None)

    def warn_once(self, trouble: str | None) -> Iterator[OperatorWarning]:
        if trouble not in (None, self._last_warning):
            message = f"{trouble} Only `node-metric` events from others can move a pod."
            yield OperatorWarning("NoMetrics", message)
        self._last_warning = trouble

    def _event(self, node: Node, sample: UsageSample, usage: Usage, time: float) -> NodeMetric:
        samples, pods = usage.pods or {}, self._inventory.on_node.get(node.name, {})
        fresh = [key for key in pods if key in samples and _is_fresh(samples[key], time)]
        return NodeMetric.model_construct(
            node=node.name,
            allocatable={name: node.allocatable.get(name, 0) / ONE for name in ("cpu", "memory", "pods")},
            usage=sample.used,
            labels=dict(node.labels),
            unschedulable=node.cordoned or node.down_since is not None,
            pods=None if usage.pods is None else [_of_pod(pods[key], samples[key]) for key in fresh],
        )


def require_fresh_sample(usage: Usage, time: float) -> Usage:
    """Report trouble if the metrics API has answered, but with no recent sample."""
    if usage.trouble or any(_is_fresh(sample, time) for sample in usage.nodes.values()):
        return usage
    trouble = f"The metrics API has no sample of a node that is dated within {FRESH_FOR_S} s of now."
    return Usage(trouble=trouble)


def _is_fresh(sample: UsageSample, time: float) -> bool:
    return abs(time - sample.at) <= FRESH_FOR_S


def _of_pod(pod: Pod, sample: UsageSample) -> PodReading:
    profile = pod.profile or PodProfile()
    return PodReading(
        name=pod.name,
        namespace=pod.namespace,
        uid=pod.uid,
        usage=sample.used,
        priority=profile.priority,
        # `None` and not `False`, since a grid's selector may still mark the pod as prod.
        prod=profile.is_prod or None,
        evictable=profile.workload is not None and profile.fixed is None,
    )
