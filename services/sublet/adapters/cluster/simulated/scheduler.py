"""The simulated kube-scheduler, which binds pods to nodes and queues the pods that do not fit."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

from sublet.adapters.cluster.simulated.objects import ObjectStore, profile_of
from sublet.controllers.framework.cluster import Admit, CreateJob, Node, Pod
from sublet.controllers.framework.constraints import Constraints, Taint, selects
from sublet.controllers.framework.resources import Resources

_UNREACHABLE = Taint("node.kubernetes.io/unreachable")


class SchedulingNeeds(NamedTuple):
    requests: Resources
    constraints: Constraints
    node_selector: tuple[tuple[str, str], ...] = ()
    pin: str | None = None
    yields: bool = False
    """Whether the pod is a placeholder, which any other pod preempts."""
    preferred: str | None = None
    """The node to try first."""

    @classmethod
    def of(cls, call: Admit | CreateJob, pod: Pod) -> Self:
        own, depends = profile_of(pod).constraints, profile_of(pod).dependencies
        if call.tolerations:
            own = replace(own, tolerations=(*own.tolerations, *call.tolerations))
        if isinstance(call, Admit) and call.prefers_node:
            return cls(pod.requests, own, call.node_selector, preferred=call.node)
        pinned = call.nowhere_else or not (depends.claims or depends.rules or depends.opaque)
        return cls(pod.requests, own, call.node_selector, call.node if pinned else None)

    def shape(self) -> Hashable:
        """Return a key that is equal for pods that fit on the same nodes."""
        own = self.constraints
        selector = (*own.node_selector.items(), *self.node_selector)
        return (tuple(self.requests.items()), selector, own.affinity, own.tolerations, self.yields)

    def met_by(self, node: Node, used: Resources) -> bool:
        for resource, amount in self.requests.items():
            if amount and used.get(resource, 0) + amount > node.allocatable.get(resource, 0):
                return False
        return self.constraints.allow(node.name, node.labels, node.taints) and all(
            node.labels.get(label) == value for label, value in self.node_selector
        )

    def selects(self, node: Node) -> bool:
        """Whether the node meets the pod's node affinity, of which the pin is a part."""
        return (
            self.pin in (None, node.name)
            and self.constraints.select(node.name, node.labels)
            and selects(dict(self.node_selector), node.labels)
        )

    def objections_to(self, node: Node) -> list[str]:
        """Return why the node is ruled out whatever runs on it, checking in kube-scheduler's order."""
        if node.cordoned:
            return ["node(s) were unschedulable"]
        for taint in node.taints if node.down_since is None else (_UNREACHABLE,):
            if taint is _UNREACHABLE or not self.constraints.tolerate((taint,)):
                return [f"node(s) had untolerated taint {{{taint.key}: {taint.value}}}"]
        return [] if self.selects(node) else ["node(s) didn't match Pod's node affinity/selector"]

    def shortages_on(self, node: Node, used: Resources) -> list[str]:
        return [
            "Too many pods" if name == "pods" else f"Insufficient {name}"
            for name, amount in self.requests.items()
            if amount and used.get(name, 0) + amount > node.allocatable.get(name, 0)
        ]


class Scheduler:
    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        self._nodes = store.nodes
        self._used: dict[str, Resources] = {}
        self._bound: dict[str, dict[str, Resources]] = {}
        self._yielding: dict[str, dict[str, Resources]] = {}
        self.waiting: dict[str, SchedulingNeeds] = {}
        self.version = 0
        """Rises whenever a pod starts or stops waiting, or is bound or unbound, or a node changes."""
        self.shuffles = 0
        """How many changes of `version` only bound or unbound a pod beside others, and left no node empty."""
        # Keyed by pinned node and then by shape, so that freed resources cost one check for each shape.
        self._queues: dict[str | None, dict[Hashable, OrderedDict[str, SchedulingNeeds]]] = {}

    def pods_on(self, node: str) -> list[str]:
        return list(self._bound.get(node, ()))

    def used_on(self, node: str) -> Resources:
        return self._used.get(node, {})

    def load_on(self, node: str) -> Resources:
        """Return the requests of the node's pods, without the placeholders."""
        used = self.used_on(node)
        for requests in self._yielding.get(node, {}).values():
            used = {name: amount - requests.get(name, 0) for name, amount in used.items()}
        return used

    def displaced_from(self, node: str) -> str | None:
        """Return a placeholder that no longer fits on the node."""
        if node in self._yielding and node in self._nodes:
            used, whole = self._used[node], self._nodes[node].allocatable
            for pod, requests in reversed(self._yielding[node].items()):
                if any(amount and used[name] > whole.get(name, 0) for name, amount in requests.items()):
                    return pod
        return None

    def is_empty(self, node: str) -> bool:
        return not self._bound.get(node)

    def place(self, pod: str, needs: SchedulingNeeds) -> str | None:
        """Bind the pod to the first node that fits, or else preempt a placeholder, or else queue the pod."""
        if (node := next(self._feasible_nodes(pod, needs), None)) is not None:
            self.withdraw(pod)
            self.bind(pod, needs.requests, node, yields=needs.yields)
        elif pod not in self.waiting:
            self._wait(pod, needs)
        return node

    def why_waiting(self, pod: str) -> str:
        """The message of the condition `PodScheduled`, without what kube-scheduler adds about preemption."""
        if not self._nodes:
            return "no nodes available to schedule pods"
        return f"0/{len(self._nodes)} nodes are available: {self._reasons(pod)}."

    def fill(self, node: str) -> Iterator[str]:
        """Bind and yield the pending pods that now fit on the node."""
        for pod, needs in self._queued_for(node):
            self.withdraw(pod)
            self.bind(pod, needs.requests, node, yields=needs.yields)
            yield pod

    def withdraw(self, pod: str) -> None:
        if needs := self.waiting.pop(pod, None):
            self.version += 1
            self._dequeue(pod, needs)

    def bind(self, pod: str, requests: Resources, node: str, *, yields: bool = False) -> None:
        self.version += 1
        self.shuffles += not self.is_empty(node)
        if yields:
            self._yielding.setdefault(node, {})[pod] = requests
        self._bound.setdefault(node, {})[pod] = requests
        used = self._used.setdefault(node, {})
        for name, amount in requests.items():
            used[name] = used.get(name, 0) + amount

    def unbind(self, pod: str, node: str) -> None:
        self.version += 1
        if node in self._yielding and self._yielding[node].pop(pod, False) and not self._yielding[node]:
            del self._yielding[node]
        used = self._used[node]
        for name, amount in self._bound[node].pop(pod).items():
            used[name] -= amount
        self.shuffles += not self.is_empty(node)

    def _fits(self, needs: SchedulingNeeds, name: str, *, displacing: bool) -> bool:
        node = self._nodes.get(name)
        if node is None or node.cordoned or node.down_since is not None:
            return False
        return needs.met_by(node, self.load_on(name) if displacing else self.used_on(name))

    def _wait(self, pod: str, needs: SchedulingNeeds) -> None:
        self.version += 1
        self.waiting[pod] = needs
        self._enqueue(pod, needs)

    def _enqueue(self, pod: str, needs: SchedulingNeeds) -> None:
        self._queues.setdefault(needs.pin, {}).setdefault(needs.shape(), OrderedDict())[pod] = needs

    def _dequeue(self, pod: str, needs: SchedulingNeeds) -> None:
        queues = self._queues[needs.pin]
        del queues[shape := needs.shape()][pod]
        if not queues[shape]:
            del queues[shape]

    def _queued_for(self, node: str) -> Iterator[tuple[str, SchedulingNeeds]]:
        """Yield the first pod of each queue for as long as it fits. The caller must withdraw each pod."""
        queues = [queue for pin in (node, None) for queue in self._queues.get(pin, {}).values()]
        for queue in sorted(queues, key=lambda queue: next(iter(queue.values())).yields):
            while queue:
                pod, needs = next(iter(queue.items()))
                if not self._fits(needs, node, displacing=not needs.yields):
                    break
                yield pod, needs

    def _feasible_nodes(self, pod: str, needs: SchedulingNeeds) -> Iterator[str]:
        """Yield the nodes on which the pod fits, and then those on which it could preempt a placeholder."""
        for displacing in (False, True) if self._yielding and not needs.yields else (False,):
            for name in self._candidates(needs):
                if self._fits(needs, name, displacing=displacing):
                    yield name

    def _candidates(self, needs: SchedulingNeeds) -> Iterable[str]:
        if needs.preferred is not None:
            return sorted(self._nodes, key=lambda name: name != needs.preferred)
        return self._nodes if needs.pin is None else (needs.pin,)

    def _reasons(self, pod: str) -> str:
        nodes = [self._nodes[name] for name in self._candidates(self.waiting[pod]) if name in self._nodes]
        counts = Counter(reason for reasons in self._objections(pod, nodes) for reason in reasons)
        counts["node(s) didn't satisfy plugin(s) [NodeAffinity]"] = len(self._nodes) - len(nodes)
        return ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items() if count))

    def _objections(self, pod: str, nodes: Iterable[Node]) -> Iterator[list[str]]:
        """Yield, for each node, the reasons of the first plugin that rejects it."""
        needs = self.waiting[pod]
        for node in nodes:
            yield needs.objections_to(node) or needs.shortages_on(node, self.used_on(node.name))
