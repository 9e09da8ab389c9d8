"""A balancer over a cluster of 100-core nodes, whose pods use what the test says."""

from dataclasses import replace

from loadtest.stack.documents import document
from loadtest.stack.rigs.stores import rows_of
from sublet.api.envelope import Envelope
from sublet.api.events import NodeMetric, PodReading
from sublet.api.policy import Policy
from sublet.controllers.balancer.service import Balancer
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Deployment, Node, Pod, PodProfile
from sublet.controllers.framework.controller import Emit, Now, OperatorWarning, Resync, Shard
from sublet.controllers.framework.messages.balancer import PodInventory
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.framework.resources import thousandths
from sublet.controllers.framework.store import TrackedStore

THRESHOLDS = {"lowThresholds": {"cpu": 45}, "highThresholds": {"cpu": 75}, "samples": 1}


def policy_with(balance, paused=False):
    return Policy(
        grids=[document("Grid", "main", balance=balance)],
        tenants=[document("Tenant", "a")],
        pools=[document("Pool", "p", tenant="a", targetRef={"name": "p"}, paused=paused)],
    )


class BalancerHarness:
    def __init__(self, nodes=("hot", "cool"), **balance):
        self.policy, self.time = policy_with(THRESHOLDS | balance), 0
        self.nodes = {name: Node(name, thousandths({"cpu": 100, "pods": 110})) for name in nodes}
        self.pods, self.cores, self.worker_pods = {}, {}, {}
        self.evictions, self.warnings, self.reported = [], [], Cache()
        self._store = TrackedStore({})
        self.restart()

    def restart(self):
        self._store = TrackedStore(rows_of(self._store))
        self.balancer = Balancer(self._store, Shard())
        self.report(Resync())

    def report(self, *more):
        targets = {"a/p": Deployment("default", "p", 1, thousandths({"pods": 1}))}
        nodes, worker_pods = dict(self.nodes), dict(self.worker_pods)
        report = ClusterReport(True, self.policy, nodes=nodes, targets=targets, worker_pods=worker_pods)
        self.step(PodInventory(True, dict(self.pods)), report, *more)

    def change(self, node, **fields):
        self.nodes[node] = replace(self.nodes[node], **fields)
        self.step(ClusterReport(nodes={node: self.nodes[node]}))

    def put(self, name, node, cores, requests=None, worker=False, pod=None, **profile):
        asked = thousandths({"pods": 1} | (requests or {}))
        profile = PodProfile(**{"workload": f"Deployment/{name}"} | profile)
        made = Pod("default", name, f"uid-{name}", asked, node=node, profile=profile, **(pod or {}))
        self.pods[f"default/{name}"], self.cores[name] = made, cores
        worker_pods = {f"a/{name}": WorkerPod("a/p", made)} if worker else {}
        self.worker_pods |= worker_pods
        self.step(PodInventory(pods={f"default/{name}": made}), ClusterReport(worker_pods=worker_pods))

    def remove(self, name):
        del self.pods[f"default/{name}"]
        self.worker_pods.pop(f"a/{name}", None)
        self.step(
            PodInventory(pods={f"default/{name}": None}), ClusterReport(worker_pods={f"a/{name}": None})
        )

    def readings(self, at=None):
        def of(node):
            here = [pod for pod in self.pods.values() if pod.node == node]
            pods = [PodReading(name=p.name, uid=p.uid, usage={"cpu": self.cores[p.name]}) for p in here]
            return NodeMetric(node=node, usage={"cpu": sum(self.cores[p.name] for p in here)}, pods=pods)

        return [Envelope(node, "test", self.time if at is None else at, of(node)) for node in self.nodes]

    def read(self, at):
        """Every node is read at that time. Returns the names of the pods that are evicted up to then."""
        before = len(self.evictions)
        while (due := self.balancer.next_deadline()) is not None and due < at:
            self.time = due
            self.step()
        self.time = at
        self.step(*self.readings())
        return [eviction.worker for eviction in self.evictions[before:]]

    def step(self, *inputs, watermark=None):
        outputs = self.balancer.step(inputs, Now(self.time, self.time if watermark is None else watermark))
        self.reported.read(outputs)
        self.evictions += [each.event for each in outputs if isinstance(each, Emit)]
        self.warnings += [each for each in outputs if isinstance(each, OperatorWarning)]
        return outputs
