"""Writes one `node-metric` event for each new usage sample of a node."""

from collections.abc import Iterator, Mapping

from sublet.api.events import NodeMetric, PodReading
from sublet.controllers.framework.cluster import Node, Pod, PodProfile, Usage, UsageSample
from sublet.controllers.framework.controller import FRESH_FOR_S, NodeReading, OperatorWarning
from sublet.controllers.framework.resources import ONE
from sublet.controllers.observer.nodes.inventory import InventoryTracker


class NodeMetricWriter:
    def __init__(self, inventory: InventoryTracker) -> None:
        self._inventory = inventory
        self._published: dict[str, float] = {}
        self._last_warning: str | None = None

    def readings(self, usage: Usage, nodes: Mapping[str, Node], time: float) -> Iterator[NodeReading]:
        for name, sample in usage.nodes.items():
            if name in nodes and _is_fresh(sample, time) and sample.at > self._published.get(name, 0):
                self._published[name] = sample.at
                event = self._event(nodes[name], sample, usage.pods, time)
                # Use the sample's time, or a sample from before an eviction would pass for one from after it.
                yield NodeReading(event, min(sample.at, time))

    def forget(self, node: str) -> None:
        self._published.pop(node, None)

    def warn_once(self, trouble: str | None) -> Iterator[OperatorWarning]:
        if trouble is None:
            self._last_warning = None
        elif self._last_warning != trouble:
            self._last_warning = trouble
            yield OperatorWarning(
                "NoMetrics", f"{trouble} Only `node-metric` events from others can move a pod."
            )

    def _event(
        self, node: Node, sample: UsageSample, pods: Mapping[str, UsageSample] | None, time: float
    ) -> NodeMetric:
        return NodeMetric.model_construct(
            node=node.name,
            allocatable={name: node.allocatable.get(name, 0) / ONE for name in ("cpu", "memory", "pods")},
            usage=sample.used,
            labels=dict(node.labels),
            unschedulable=node.cordoned or node.down_since is not None,
            pods=None
            if pods is None
            else [
                _of_pod(pod, pods[key])
                for key, pod in self._inventory.pods_on(node.name).items()
                if key in pods and _is_fresh(pods[key], time)
            ],
        )


def require_fresh_sample(usage: Usage, time: float) -> Usage:
    """Report trouble if the metrics API has answered, but with no recent sample."""
    if usage.trouble or any(_is_fresh(sample, time) for sample in usage.nodes.values()):
        return usage
    return Usage(
        trouble=f"The metrics API has no sample of a node that is dated within {FRESH_FOR_S} s of now."
    )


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
