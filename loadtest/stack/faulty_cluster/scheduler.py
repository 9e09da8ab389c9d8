"""The simulated kube-scheduler, extended to pods that depend on volumes, host ports or other pods."""

from collections.abc import Iterable, Iterator
from functools import partial

from loadtest.stack.faulty_cluster.filters import INDEPENDENT, Filters, rules_of
from loadtest.stack.faulty_cluster.objects import ExtendedStore
from sublet.adapters.cluster.simulated.objects import profile_of
from sublet.adapters.cluster.simulated.scheduler import Scheduler, SchedulingNeeds
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.constraints import TopologyRule
from sublet.controllers.framework.resources import Resources


class FilteringScheduler(Scheduler):
    store: ExtendedStore

    def __init__(self) -> None:
        super().__init__(ExtendedStore())
        self.provisioned_on_demand: set[str] = set()
        """The claims whose storage class binds a volume only once a pod has been scheduled."""
        self.dependent: dict[str, SchedulingNeeds] = {}
        """The pending pods that a change on any node may help. They are in none of the queues."""
        self._repelling: set[str] = set()
        """The bound pods that have anti-affinity."""

    def bind(self, pod: str, requests: Resources, node: str, *, yields: bool = False) -> None:
        if rules_of(self.store.pods[pod], "anti-affinity"):
            self._repelling.add(pod)
        super().bind(pod, requests, node, yields=yields)

    def unbind(self, pod: str, node: str) -> None:
        self._repelling.discard(pod)
        super().unbind(pod, node)

    def _enqueue(self, pod: str, needs: SchedulingNeeds) -> None:
        if self._has_dependencies(pod):
            self.dependent[pod] = needs
        else:
            super()._enqueue(pod, needs)

    def _dequeue(self, pod: str, needs: SchedulingNeeds) -> None:
        if self.dependent.pop(pod, None) is None:
            super()._dequeue(pod, needs)

    def _feasible_nodes(self, pod: str, needs: SchedulingNeeds) -> Iterator[str]:
        if self._missing_volume(pod):
            return
        filters = self._filters(pod, needs)
        for name in super()._feasible_nodes(pod, needs):
            node = self._nodes[name]
            if not (filters and (filters.port_conflict(node) or filters.objection(node))):
                yield name

    def _queued_for(self, node: str) -> Iterator[tuple[str, SchedulingNeeds]]:
        """A pod that was queued as independent may since have become subject to another's anti-affinity."""
        for pod, needs in super()._queued_for(node):
            if (filters := self._filters(pod, needs)) and filters.objection(self._nodes[node]):
                self.withdraw(pod)
                self._wait(pod, needs)
            else:
                yield pod, needs

    def _reasons(self, pod: str) -> str:
        return self._missing_volume(pod) or super()._reasons(pod)

    def _objections(self, pod: str, nodes: Iterable[Node]) -> Iterator[list[str]]:
        needs = self.waiting[pod]
        filters = self._filters(pod, needs)
        for node in nodes:
            if reasons := needs.objections_to(node):
                yield reasons
            elif filters and (conflict := filters.port_conflict(node)):
                yield [conflict]
            elif short := needs.shortages_on(node, self.used_on(node.name)):
                yield short
            elif filters and (objection := filters.objection(node)):
                yield [objection]

    def _has_dependencies(self, pod: str) -> bool:
        return bool(self._repelling) or profile_of(self.store.pods[pod]).dependencies != INDEPENDENT

    def claims_of(self, pod: str) -> dict[str, str]:
        """The key of each claim, by its name."""
        own = self.store.pods[pod]
        return {name: f"{own.namespace}/{name}" for name in profile_of(own).dependencies.claims}

    def _missing_volume(self, pod: str) -> str | None:
        for name, key in self.claims_of(pod).items():
            if (claim := self.store.claims.get(key)) is None:
                return f'persistentvolumeclaim "{name}" not found'
            if not claim.bound and key not in self.provisioned_on_demand:
                return "pod has unbound immediate PersistentVolumeClaims"
        return None

    def _filters(self, pod: str, needs: SchedulingNeeds) -> Filters | None:
        if not self._has_dependencies(pod):
            return None
        pods = self.store.pods
        claims = self.store.claims
        bound = ((pods[key], node) for node in self._nodes.values() for key in self.pods_on(node.name))
        volumes = (claims[key] for key in self.claims_of(pod).values() if key in claims)
        return Filters(pods[pod], self._nodes, bound, volumes, partial(_in_spread, needs))


def _in_spread(needs: SchedulingNeeds, rule: TopologyRule, node: Node) -> bool:
    return (not rule.honors_node_affinity or needs.selects(node)) and (
        not rule.honors_taints or needs.constraints.tolerate(node.taints)
    )
