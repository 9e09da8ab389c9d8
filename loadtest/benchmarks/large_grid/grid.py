"""A full grid in which cores are lent and reclaimed all the time.

By default each tenant has 5 nodes, 50 reserved cores and 1,000 open tasks, which take a minute on average.
Four tenants in five have a long backlog, and borrow. The fifth gets tasks at random for half of its cores, so
that each of its tasks takes a core back and then lends it again.
"""

from collections import defaultdict, deque
from heapq import heappop, heappush
from itertools import count, cycle
from random import Random
from typing import NamedTuple

from loadtest.stack.documents import document
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.envelope import Envelope
from sublet.api.events import DemandEvent, Notice, TaskFinished, TaskStarted, TaskSubmitted, WorkerChanged
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.resources import thousandths
from sublet.simulation.cluster_setup import populate_cluster
from sublet.simulation.engine import Engine

TICK_S = 0.1
"""The events of one tick reach the services as one batch."""
_LIGHT_EVERY, _TASK_S = 5, 60
_FLAVOR = "example.com/flavor"


class Layout(NamedTuple):
    """What there is for each tenant, and how the tenants are organised."""

    nodes: int = 5
    cores: int = 50
    open_tasks: int = 1000
    flavors: int = 0
    """Each tenant reserves its cores in one of the flavors, and its pool can run on all of them."""
    department_sizes: tuple[int, ...] = ()
    """How many children a department has, at each level from the teams upwards."""


def _departments(teams: list[str], sizes: tuple[int, ...]) -> dict[str, str]:
    """The parent of each tenant that has one. Teams are shuffled, so departments differ in their load."""
    parents: dict[str, str] = {}
    level = Random(0).sample(teams, len(teams))
    for height, size in enumerate(sizes):
        parents |= {name: f"department-{height}-{place // size}" for place, name in enumerate(level)}
        level = list(dict.fromkeys(parents[name] for name in level))
    return parents


def _engine(teams: list[str], layout: Layout) -> Engine:
    worker, flavors = {"requests": {"cpu": 1}}, [f"flavor-{number}" for number in range(layout.flavors)]
    flavor_of = dict(zip(teams, cycle(flavors)))
    parents = _departments(teams, layout.department_sizes)
    reserved = {name: {f"cpu@{flavor_of[name]}" if flavors else "cpu": layout.cores} for name in teams}
    policy = {
        "grids": [
            document("Grid", "main", flavors=[{"name": f, "nodeSelector": {_FLAVOR: f}} for f in flavors])
        ],
        "tenants": [
            document("Tenant", name, reserved=reserved.get(name, {}), parent=parents.get(name))
            for name in dict.fromkeys([*teams, *parents.values()])
        ],
        "pools": [
            document("Pool", name, "default", tenant=name, targetRef={"name": name}, worker=worker)
            for name in teams
        ],
    }
    cluster = SimulatedCluster(pod_start_s=2)
    size = thousandths({"cpu": layout.cores // layout.nodes, "pods": 110})
    for number in range(layout.nodes * len(teams)):
        labels = {_FLAVOR: flavor_of[teams[number // layout.nodes]]} if flavors else {}
        cluster.put_node(Node(f"node-{number}", size, labels=labels))
    return Engine(
        populate_cluster(cluster, Policy.model_validate(policy), 0, node_per_grid=False), cluster, 0
    )


class LargeGrid:
    """All tenants' applications, as one actor of the simulation engine."""

    def __init__(self, tenants: int, layout: Layout) -> None:
        names = [f"tenant-{number}" for number in range(tenants)]
        self.engine = _engine(names, layout)
        self._light_tasks = layout.cores // 2
        backlog = (_LIGHT_EVERY * layout.open_tasks - self._light_tasks) // (_LIGHT_EVERY - 1) + 1
        self._random = Random(0)
        self._numbers = count()
        self.events = 0
        self._ticks = 0
        self._light = dict.fromkeys(names[::_LIGHT_EVERY])
        self._arrival = 0.0
        self._waiting: defaultdict[str, deque[str]] = defaultdict(deque)
        self._idle: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._running: dict[str, str] = {}
        self._ready = set[str]()
        self._noticed = set[str]()
        self._ends: list[tuple[float, str, str, str]] = []
        self._dirty: dict[str, None] = {}
        self.engine.listeners.append(self._on_event)
        for name in names:
            for _ in range(self._light_tasks if name in self._light else backlog):
                self._submit(name)

    @property
    def open_tasks(self) -> int:
        return len(self._running) + sum(map(len, self._waiting.values()))

    def next_time(self) -> float:
        return self._ticks * TICK_S

    def advance(self, time: float) -> None:
        if time < self.next_time():
            return
        self._ticks += 1
        while self._ends and self._ends[0][0] <= time:
            self._finish(*heappop(self._ends)[1:])
        while self._arrival <= time:
            self._arrival += self._random.expovariate(len(self._light) * self._light_tasks / _TASK_S)
            self._submit(self._random.choice(list(self._light)))

    def dispatch(self, time: float) -> bool:
        events, dirty, self._dirty = self.events, self._dirty, {}
        for tenant in dirty:
            waiting = self._waiting[tenant]
            for worker in [each for each in self._idle[tenant] if each not in self._noticed][: len(waiting)]:
                del self._idle[tenant][worker]
                task = self._running[worker] = waiting.popleft()
                heappush(self._ends, (time + self._random.expovariate(1 / _TASK_S), tenant, worker, task))
                self._publish(TaskStarted(tenant=tenant, task=task, worker=worker))
        return self.events > events

    def _submit(self, tenant: str) -> None:
        self._waiting[tenant].append(task := f"task-{next(self._numbers)}")
        self._dirty[tenant] = None
        self._publish(TaskSubmitted(tenant=tenant, task=task))

    def _finish(self, tenant: str, worker: str, task: str) -> None:
        if self._running.pop(worker, None) is None:
            return
        self._publish(TaskFinished(tenant=tenant, task=task, worker=worker))
        if worker in self._ready:
            self._idle[tenant][worker] = self._dirty[tenant] = None
        if tenant not in self._light:
            self._submit(tenant)

    def _publish(self, event: DemandEvent) -> None:
        self.events += 1
        self.engine.publish(event)

    def _on_event(self, envelope: Envelope) -> None:
        match envelope.event:
            case Notice(worker=worker, state=state, tenant=tenant):
                (self._noticed.add if state == "served" else self._noticed.discard)(worker)
                self._dirty[tenant] = None
            case WorkerChanged(worker=worker, state="ready", tenant=tenant):
                self._ready.add(worker)
                self._idle[tenant][worker] = self._dirty[tenant] = None
            case WorkerChanged(worker=worker, state=state, tenant=tenant):
                self._ready.discard(worker)
                self._idle[tenant].pop(worker, None)
                if state == "gone" and (task := self._running.pop(worker, None)):
                    self._waiting[tenant].appendleft(task)
