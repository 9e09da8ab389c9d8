"""A ledger by itself, with the scaler's part in placing a task played by hand."""

from dataclasses import replace

from sublet.api.events import Placement
from sublet.controllers.framework.cluster import Deployment, Pod
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.framework.messages.scaler import PlanReport
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.scenario import node, policy, pool, tenant

NODES = tuple(node(f"n{number}", 4) for number in range(3))


class GangHarness(QueueHarness):
    """Tenant `a` has three nodes of four cores. A gang's workers are named s0, s1 and so on."""

    def __init__(self, *pools, nodes=NODES, grid=None, queue="sublet", **spec):
        self._nodes = {each.name: each for each in nodes}
        super().__init__(*(pools := pools or [pool()]))
        self.apply(*pools, grid=grid, queue=queue, **spec)

    def apply(self, *pools, grid=None, **spec):
        self._policy = policy(tenant("a", *pools, **spec), **grid or {})
        return self.step(self.cluster())

    def cluster(self):
        targets = {each.key: Deployment("default", each.name, 0, {}) for each in self._policy.pools}
        tokens = tuple(each.token for each in self._nodes.values() if each.token)
        return replace(super().cluster(), nodes=dict(self._nodes), targets=targets, tokens=tokens)

    def place(self, task="t", *, fields=None, **placement):
        return self.submit(task, placement=Placement(**placement), **fields or {})

    def hold(self, task="t", **fields):
        return self.place(task, exclusive=True, bare=True, fields=fields)

    def gang(self, task="t"):
        return self.reader.gangs.get(f"a/{task}")

    def choose(self, name="s", *, seated=True, **fields):
        gang = self.gang()
        nodes = tuple(f"n{index}" for index in range(gang.placement.count))
        self.allocation = GangAllocation(name, nodes, gang, self.time, seated=seated, **fields)
        return self.step(PlanReport(allocations={"a/t": self.allocation}))

    def lose_allocation(self):
        return self.step(PlanReport(allocations={"a/t": None}))

    def start_worker(self, index, allocation="s", **fields):
        name, seat = f"{allocation}{index}", f"seat-{allocation}-w{index}"
        pod = Pod("default", name, name, {}, ready=True, seat=seat, address=f"10.0.0.{index}", **fields)
        worker_pod = self._worker_pods[f"a/{name}"] = WorkerPod("a/a", pod)
        return self.step(ClusterReport(worker_pods={f"a/{name}": worker_pod}))

    def seat(self, allocation="s", **fields):
        self.choose(allocation)
        for index in range(len(self.allocation.nodes)):
            self.start_worker(index, allocation, **fields)
        return self

    def begin(self, allocation="s"):
        """Return each worker's lease."""
        self.seat(allocation)
        asked = [self.waiting_claim(f"{allocation}{index}") for index in range(len(self.allocation.nodes))]
        return [self.replies[request] for request in asked]

    def waiting_claim(self, worker):
        self.claim(worker, f"claim-{worker}", wait_s=60)
        return self.last

    def events(self, name):
        return [event for event in self.emitted if event.name == name]

    @property
    def busy(self):
        return {worker for worker, tasks in self.running.items() if tasks}

    @property
    def retired(self):
        return {key.removeprefix("a/") for key, each in self.reader.activity.items() if each.retired}

    @property
    def workers(self):
        return {key.removeprefix("a/") for key in self._worker_pods}
