"""A cluster with Headrooms and, if a test wants, tenants and a node autoscaler."""

from sublet.adapters.files.cluster import NodeGroup
from sublet.controllers.framework.cluster import ClusterDelta, Pod, PodProfile
from sublet.controllers.framework.constraints import Constraints
from sublet.controllers.framework.resources import ONE, thousandths
from sublet.simulation.engine import Engine
from sublet.simulation.node_autoscaler import NodeAutoscaler
from tests.scenario import node
from tests.status_scenario import StatusScenario

GI, MI = 2**30, 2**20
USER = {"pool": "user"}
BOOT = 120


def user_node(name, cpu=4, memory=16 * GI, pods=110, **fields):
    return node(name, {"cpu": cpu, "memory": memory, "pods": pods}, **{"labels": USER} | fields)


class HeadroomCluster(StatusScenario):
    """Its policy is objects in the cluster. With `least`, nodes of 4 cores boot for pods that wait."""

    def __init__(self, *tenants, nodes=(), least=None, **grid):
        super().__init__(*tenants, nodes=[*nodes, node("system", {"pods": 0})], **grid)
        if least is not None:
            size = {"cpu": 4, "memory": 16 * GI}
            group = NodeGroup(name="user", min=least, max=9, startup=BOOT, allocatable=size, labels=USER)
            self.engine.nodes = NodeAutoscaler(self.cluster, [group], 0)
        for each in [*self._policy.grids, *self._policy.tenants, *self._policy.pools] if tenants else ():
            self.store(each.kind, each.name, each.spec.model_dump(mode="json", exclude_defaults=True))

    def headroom(self, **spec):
        return self.store("Headroom", "spare", {"nodeSelector": USER} | spec)

    def delete_headroom(self):
        return self.store("Headroom", "spare", None)

    def restart(self):
        """With nothing stored, as on the memory bus."""
        self.engine = Engine(self._policy, self.cluster, self.engine.time, self.engine.nodes)
        self.engine.inboxes["observer"].append(ClusterDelta(resources=dict(self.objects)))
        return self

    def start_pod(self, name, cpu=1, memory=0, *, needs=None, **fields):
        requests = thousandths({"cpu": cpu, "memory": memory, "pods": 1})
        profile = PodProfile(constraints=needs or Constraints(USER))
        self.cluster.put_pod(
            Pod("hub", name, f"uid-{name}", requests, profile=profile, **fields), self.engine.time
        )
        return self

    def reject(self, name, **pod):
        self.start_pod(name, **pod).cluster.reject(f"hub/{name}", self.engine.time)
        return self

    @property
    def size(self):
        return {name: amount / ONE for name, amount in self.cluster.placeholders["spare"].requests}

    @property
    def placeholders(self):
        """The node of each."""
        return sorted(pod.node or "waiting" for pod in self.cluster.pods.values() if pod.placeholder)

    @property
    def user_nodes(self):
        return sorted(self.cluster.nodes.keys() - {"system"})

    @property
    def figures(self):
        return tuple(self.status("Headroom", "spare")[name] for name in ("wanted", "warm", "booting"))

    def reason_and_message(self, kind):
        condition = self.condition("Headroom", "spare", kind)
        return condition["reason"], condition["message"]

    def warned(self, reason):
        return [each.message for each in self.engine.warnings if each.reason == reason]
