"""Random policies, clusters and workloads, and the unreliable bus that carries their events."""

import heapq
import os
from dataclasses import dataclass
from itertools import count
from random import Random

from loadtest.sharing.draws import bursts, sometimes
from loadtest.stack.documents import document
from sublet.adapters.files.cluster import ClusterFile
from sublet.adapters.files.workload import Workload
from sublet.api.policy import Policy
from sublet.api.policy.conflicts import conflicts_in
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.store import MemoryStore
from sublet.simulation.actors.external_queue import SimulatedApplications
from sublet.simulation.actors.own_queue import SimulatedWorkers
from sublet.simulation.actors.placed_tasks import PlacedTasks
from tests.controllers.properties.restarts import Restarts, ask_again
from tests.controllers.scaler.recount import RecountedScaler
from tests.faulty_engine import build_faulty_engine

START = 1_000_000.0
SEEDS = range(*map(int, os.environ.get("SEEDS", "0:100").split(":")))


@dataclass
class World:
    seed: int
    policy: Policy
    nodes: ClusterFile | None
    workload: Workload
    pod_start_s: float
    linger_s: float


def random_world(seed):
    random = Random(seed)
    resources = ["cpu", "memory"] if random.random() < 0.3 else ["cpu"]
    nodes, capacity = None, {name: random.randint(4, 24) for name in resources}
    if random.random() < 0.4:
        groups = [_node_group(random, name, resources) for name in ("x", "y")]
        nodes = ClusterFile.model_validate({"nodeGroups": groups})
        total = {name: sum(g["min"] * g["allocatable"][name] for g in groups) for name in resources}
        capacity = {name: amount - random.choice([0, 0, amount // 4]) for name, amount in total.items()}
    names = "abcde"[: random.randint(2, 5)]
    cuts = {
        r: [0, *sorted(random.randint(0, capacity[r]) for _ in names[1:]), capacity[r]] for r in resources
    }
    tenants, pools, tasks = [], [], []
    for i, name in enumerate(names):
        reserved = {r: max(0, cuts[r][i + 1] - cuts[r][i] - random.choice([0, 0, 0, 1])) for r in resources}
        tenants.append(_tenant(random, name, reserved))
        for number in range(random.choice([1, 1, 1, 2])):
            pools.append(_pool(random, name, f"{name}{number}", resources, nodes))
            if tenants[-1]["spec"].get("queue") and random.random() < 0.4:
                _make_jobs(pools[-1]["spec"])
            tasks += bursts(random, name, f"{name}{number}")
    # Nodes that no pool may use are no part of the capacity, and the reservations would shrink.
    pools[0]["spec"].pop("nodeSelector", None)
    grid = {
        "capacity": capacity,
        "grace": random.choice([0, 30, 180]),
        "killAfter": random.choice([0, 10, 30]),
    }
    policy = Policy.model_validate(
        {"grids": [document("Grid", "g", **grid)], "tenants": tenants, "pools": pools}
    )
    assert not list(conflicts_in(policy))
    workload = Workload(START, sorted(tasks, key=lambda task: task.submit))
    return World(seed, policy, nodes, workload, random.choice([0, 5, 20]), random.choice([0, 0, 7, 1000]))


def _node_group(random, name, resources):
    allocatable = {resource: random.randint(3, 8) for resource in resources}
    allocatable["pods"] = random.choice([3, 110, 110, 110])
    size = random.randint(1, 3)
    return {"name": name, "min": size, "max": size, "allocatable": allocatable, "labels": {"group": name}}


def _tenant(random, name, reserved):
    spec = {
        "reserved": reserved,
        "taskExpiry": "1d",
        **sometimes(random, 0.3, queue="sublet"),
        **sometimes(random, 0.3, weight=random.choice([0.5, 2, 3])),
        **sometimes(random, 0.2, borrowLimit={"cpu": random.randint(0, 6)}),
        **sometimes(random, 0.2, lendLimit={"cpu": random.randint(0, 3)}),
        **sometimes(random, 0.3, grace=random.choice([10, 60, 400])),
    }
    return document("Tenant", name, **spec)


def _pool(random, tenant, name, resources, nodes):
    worker = {
        "requests": {resource: random.choice([1, 1, 1, 2, 2, 3, 4]) for resource in resources},
        "concurrency": random.choice([1, 1, 1, 2, 3]),
    }
    spec = {
        "tenant": tenant,
        "targetRef": {"name": name},
        "worker": worker,
        "idleAfter": random.choice([0, 20, 60, 300]),
        "priority": random.choice([0, 0, 1]),
        **sometimes(random, 0.2, minReplicas=random.randint(1, 2)),
        **sometimes(random, 0.2, maxReplicas=random.randint(2, 6)),
        **sometimes(random, 0.25 if nodes else 0, nodeSelector={"group": random.choice("xy")}),
    }
    return document("Pool", name, **spec)


def _make_jobs(spec):
    spec.update(
        templateRef=spec.pop("targetRef"), minReplicas=0, worker={"requests": spec["worker"]["requests"]}
    )


class UnreliableBus:
    """Carries an external queue's events to the ledger. Each may be repeated, late or lost."""

    def __init__(self, world, faults):
        self.engine = build_faulty_engine(world.policy, world.nodes, world.pod_start_s, START)
        self.engine.controllers["scaler"] = RecountedScaler(MemoryStore(), Shard())
        self.engine.cluster.linger = lambda pod: world.linger_s
        self.applications = SimulatedApplications(world.policy, world.workload, self._send, world.seed)
        self.workers = SimulatedWorkers(world.policy, world.workload, self.engine)
        self._placed = PlacedTasks(world.policy, world.workload, self.engine)
        self.listeners = [self.applications.on_event, self.workers.on_event, self._placed.on_event]
        self._restarts = Restarts(self.engine, world.seed) if "restarts" in faults else None
        self.on_delivery = lambda envelope: None
        self._random, self._faults = Random(world.seed), faults
        self._under_way, self._order = [], count()

    def _injects(self, fault, chance):
        return fault in self._faults and self._random.random() < chance

    def _send(self, event):
        envelope = self.engine.record("simulation", event)
        if self._injects("lost", 0.05):
            return
        delays = [self._random.randint(1, 90) if self._injects("late", 0.2) else 0]
        delays += [self._random.randint(0, 600)] if self._injects("repeated", 0.3) else []
        for delay in delays:
            if delay:
                heapq.heappush(self._under_way, (envelope.time + delay, next(self._order), envelope))
            else:
                self._deliver(envelope)

    def _deliver(self, envelope):
        self.on_delivery(envelope)
        self.engine.deliver(envelope)

    def next_time(self):
        times = [
            self.applications.next_time(),
            self.workers.next_time(),
            self._placed.next_time(),
            *(time for time, _, _ in self._under_way[:1]),
        ]
        return min((time for time in times if time is not None), default=None)

    def advance(self, time):
        if self._restarts and self._restarts.maybe() == "ledger":
            ask_again(self.workers)
        while self._under_way and self._under_way[0][0] <= time:
            self._deliver(heapq.heappop(self._under_way)[-1])
        self.applications.advance(time)
        self.workers.advance(time)
        self._placed.advance(time)

    def dispatch(self, time):
        return self.applications.dispatch(time) | self.workers.dispatch(time) | self._placed.dispatch(time)
