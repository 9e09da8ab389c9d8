"""A full grid in which cores are lent and reclaimed all the time.

For each tenant there are 5 nodes, 50 reserved cores and 1,000 open tasks, which take a minute on average.
Four tenants in five have a long backlog, and borrow. The fifth gets tasks at random for half of its cores, so
that each of its tasks takes a core back and then lends it again.
"""

from collections import defaultdict, deque
from heapq import heappop, heappush
from itertools import count
from random import Random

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
_NODES, _CORES, _OPEN_TASKS = 5, 50, 1000
_LIGHT_EVERY, _LIGHT_TASKS, _TASK_S = 5, 25, 60
_BACKLOG = (_LIGHT_EVERY * _OPEN_TASKS - _LIGHT_TASKS) // (_LIGHT_EVERY - 1) + 1


def _engine(tenants: list[str]) -> Engine:
    worker = {"requests": {"cpu": 1}}
    policy = {
        "grids": [document("Grid", "main")],
        "tenants": [document("Tenant", name, reserved={"cpu": _CORES}) for name in tenants],
        "pools": [
            document("Pool", name, "default", tenant=name, targetRef={"name": name}, worker=worker)
            for name in tenants
        ],
    }
    cluster = SimulatedCluster(pod_start_s=2)
    for number in range(_NODES * len(tenants)):
        cluster.put_node(Node(f"node-{number}", thousandths({"cpu": _CORES // _NODES, "pods": 110})))
    return Engine(
        populate_cluster(cluster, Policy.model_validate(policy), 0, node_per_grid=False), cluster, 0
    )


class LargeGrid:
    """All tenants' applications, as one actor of the simulation engine."""

    def __init__(self, tenants: int) -> None:
        names = [f"tenant-{number}" for number in range(tenants)]
        self.engine = _engine(names)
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
            for _ in range(_LIGHT_TASKS if name in self._light else _BACKLOG):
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
            self._arrival += self._random.expovariate(len(self._light) * _LIGHT_TASKS / _TASK_S)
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
