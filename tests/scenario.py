"""The services on a simulated cluster, driven so that a test reads like the sentence that it checks.

    grid = Scenario(tenant("a", reserved=10), tenant("b", reserved=10), capacity=20)
    grid.submit("a", 40).run(until=100)
    grid.submit("b", 5).run(until=300)
    assert grid.workers == {"a": 15, "b": 5}

Time starts at 0, a pod starts in 5 s, and a worker takes one core unless its pool says otherwise. A bare
number of resources is cores. Every answer comes from the public events or from the cluster's pods.
"""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace
from itertools import count

from pydantic.alias_generators import to_camel

from loadtest.stack.documents import document
from loadtest.stack.faulty_cluster import FaultyCluster
from loadtest.stack.rigs.stores import SavedRows
from sublet.api.events import (
    Eviction,
    HoldChanged,
    NodeMetric,
    Notice,
    TaskEnded,
    TaskFinished,
    TaskPlaced,
    TaskStarted,
    TaskSubmitted,
    WorkerChanged,
)
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Deployment, Node
from sublet.controllers.framework.constraints import TOKEN, Taint
from sublet.controllers.framework.controller import Resync, Shard
from sublet.controllers.framework.resources import thousandths
from sublet.simulation.engine import Engine
from tests.controllers.scaler.recount import RecountedScaler

POD_START, IDLE_AFTER, GRACE, KILL_AFTER = 5, 60, 180, 30
HEED, GAP = 1, 2
"""How long a worker stays, while tasks wait: after it is told to drain, or after its last task."""
LONG = 100_000
"""The seconds of a task that outlasts the test."""
GPU, FLAVOR = "nvidia.com/gpu", "example.com/flavor"


def tenant(name, *pools, **spec):
    """With one pool of its own name, unless it is given others. `parent` names its department."""
    spec |= {key: _amounts(spec[key]) for key in spec.keys() & {"reserved", "borrow_limit", "lend_limit"}}
    objects = [_object("Tenant", name, spec)]
    for pool_name, pool_spec in pools or [pool()]:
        target = {"name": pool_name or name}
        source = {} if "selector" in pool_spec else {"target_ref": target}
        objects.append(_object("Pool", target["name"], {"tenant": name, **source, **pool_spec}))
    return objects


def department(name, **spec):
    """A tenant without pools, for others to name as their `parent`."""
    return tenant(name, **spec)[:1]


def flavors(*names):
    """A grid's `flavors`. Each selects the nodes that `node` was given that `flavor` for."""
    return [{"name": name, "nodeSelector": {FLAVOR: name}} for name in names]


def gpus(amount=None, **by_flavor):
    """`gpus(1)` is a size, and `gpus(a100=2, t4=6)` is a reservation, a limit or a capacity."""
    return ({} if amount is None else {GPU: amount}) | {f"{GPU}@{name}": n for name, n in by_flavor.items()}


def pool(name=None, *, size=1, concurrency=1, **spec):
    return name, {"worker": {"requests": _amounts(size), "concurrency": concurrency}, **spec}


def node(name, size, *, token=None, flavor=None, **fields):
    if token is not None:
        fields |= {"labels": {TOKEN: token}, "taints": (Taint(TOKEN, token),)}
    if flavor is not None:
        fields["labels"] = fields.get("labels", {}) | {FLAVOR: flavor}
    return Node(name, thousandths({"pods": 110} | _amounts(size)), **fields)


def hosts(number, *, size):
    return [node(f"n{each}", size) for each in range(1, number + 1)]


def policy(*tenants, capacity=None, **grid):
    objects = [each for group in tenants for each in group]
    return Policy.model_validate(
        {
            "grids": [_object("Grid", "main", {"capacity": _amounts(capacity or {}), **grid})],
            "tenants": [each for each in objects if each["kind"] == "Tenant"],
            "pools": [each for each in objects if each["kind"] == "Pool"],
        }
    )


def _object(kind, name, spec):
    return document(kind, name, **{to_camel(key): value for key, value in spec.items()})


def _amounts(size):
    return size if isinstance(size, dict) else {"cpu": size}


class Scenario:
    """Without `nodes`, one node has the whole capacity. Pools go by their names, which must all differ."""

    def __init__(self, *tenants, nodes=None, **grid):
        self._grid = grid
        self._policy = policy(*tenants, **grid)
        self.cluster = FaultyCluster(POD_START)
        for each in nodes or [node("only", {"pods": 10_000} | _amounts(grid["capacity"]))]:
            self.cluster.put_node(each)
        for each in (each for each in self._policy.pools if each.spec.target_ref):
            requests = thousandths({"pods": 1} | each.spec.worker.requests)
            self.cluster.put_deployment(Deployment("default", each.name, 0, requests), 0)
        self.engine = Engine(self._policy, self.cluster, 0)
        self._saved = SavedRows()
        self.engine.controllers["scaler"] = RecountedScaler(self._saved.reopen(), Shard())
        self.applications = Applications(self.engine, self._pool_named)
        self.log = []
        self.engine.listeners += [self.log.append, self.applications.on_event]

    # What happens

    def run(self, *, until):
        """Advance to this time. The test's next action comes after the decisions that are due then."""
        self.engine.run(self.applications, until)
        self.engine.time = until
        self.cluster.advance(until)
        return self

    def submit(self, pool, tasks=1, *, seconds=LONG, **fields):
        """`seconds` may be a list, with a task for each. A pool's tasks are `a:1`, `a:2` and so on."""
        for each in seconds if isinstance(seconds, list) else [seconds] * tasks:
            self.applications.submit(pool, each, fields)
        return self

    def place(self, pool, *, seconds=LONG, token=None, priority=0, timeout=None, **placement):
        """Submit one task with this placement."""
        return self.submit(
            pool, seconds=seconds, token=token, priority=priority, timeout=timeout, placement=placement
        )

    def measure(self, node, **values):
        return self.tell(NodeMetric(node=node, values=values))

    def tell(self, *events):
        """Publish events without the simulated applications' knowledge."""
        for event in events:
            self.engine.publish(event)
        return self

    def once(self, kind, action, **fields):
        """Call `action` with the next such event, before any service can act on that event."""
        pending = [action]

        def listen(envelope):
            if pending and _matches(envelope.event, kind, fields):
                pending.pop()(envelope.event)

        self.engine.listeners.append(listen)

    def watch(self):
        """Have the scaler keep the pools' summaries, until it is restarted."""
        self.engine.controllers["scaler"].is_watched = True
        return self

    def restart_scaler(self):
        self._saved.save()
        self.engine.controllers["scaler"] = RecountedScaler(self._saved.reopen(), Shard())
        for inbox in self.engine.inboxes.values():
            inbox.append(Resync())
        return self

    def change_policy(self, *tenants, **grid):
        self._grid |= grid
        self._policy = policy(*tenants, **self._grid)
        self.engine.inboxes["observer"].append(self._policy)
        return self

    def change_node(self, name, **fields):
        self.cluster.put_node(replace(self.cluster.nodes[name], **fields))
        return self

    def change_deployment(self, name, *, labels=None, dependencies=None, **fields):
        deployment = replace(self.cluster.deployments[f"default/{name}"], **fields)
        self.cluster.put_deployment(deployment, self.engine.time, labels=labels, dependencies=dependencies)
        return self

    # What there is to see

    @property
    def workers(self):
        """The number of bound pods of each pool."""
        return {each.name: len(self.pods(each.name)) for each in self._policy.pools}

    def pods(self, pool):
        return [pod for pod in self.cluster.pods.values() if pod.deployment == pool and pod.node]

    def nodes_of(self, pool):
        return Counter(pod.node for pod in self.pods(pool))

    def summary(self, pool):
        """What the actuator would put into the Pool's status."""
        return self.engine.controllers["scaler"]._status.summaries.rows[self._pool_named(pool).key]

    def flavors_of(self, pool):
        return Counter(self.cluster.nodes[pod.node].labels.get(FLAVOR) for pod in self.pods(pool))

    def events(self, kind, **fields):
        return [each.event for each in self.log if _matches(each.event, kind, fields)]

    def times(self, kind, **fields):
        return [each.time for each in self.log if _matches(each.event, kind, fields)]

    def starts(self, pool):
        """When each attempt at one of the pool's tasks began."""
        return [
            each.time
            for each in self.log
            if isinstance(each.event, TaskStarted) and each.event.task.startswith(f"{pool}:")
        ]

    def worker_of(self, task):
        return self.events(TaskStarted, task=task)[-1].worker

    def pods_started(self):
        return len({event.worker for event in self.events(WorkerChanged)})

    def holds(self, task):
        """Each state of a task's hold, with its time."""
        states = [event.state for event in self.events(HoldChanged, task=task)]
        return list(zip(states, self.times(HoldChanged, task=task), strict=True))

    def placed(self, task):
        """The nodes of each attempt."""
        return [sorted(event.nodes) for event in self.events(TaskPlaced, task=task)]

    @property
    def locked(self):
        return sorted(name for name, each in self.cluster.nodes.items() if each.lock)

    @property
    def served(self):
        return self.events(Notice, state="served")

    @property
    def withdrawn(self):
        return self.events(Notice, state="withdrawn")

    @property
    def evictions(self):
        return self.events(Eviction)

    @property
    def evicted_tasks(self):
        return sorted(task for eviction in self.evictions for task in eviction.tasks)

    @property
    def warnings(self):
        return {warning.reason for warning in self.engine.warnings}

    def _pool_named(self, name):
        return next(each for each in self._policy.pools if each.name == name)


def _matches(event, kind, fields):
    return isinstance(event, kind) and all(getattr(event, name) == value for name, value in fields.items())


@dataclass(eq=False)
class _Task:
    name: str
    tenant: str
    seconds: float
    attempt: int = 0
    ends: float = math.inf


@dataclass
class _Worker:
    pool: str
    ready: bool = False
    noticed: bool = False
    dedicated: bool = False
    tasks: list = field(default_factory=list)


class Applications:
    """Each pool has a FIFO queue. A worker takes no new task after a `notice` or while it is `leaving`."""

    def __init__(self, engine, pool_named):
        self.unsaid = set()
        """The event types that the applications do not publish."""
        self._engine = engine
        self._pool_named = pool_named
        self._numbers = defaultdict(lambda: count(1))
        self._queues = defaultdict(deque)
        self._workers = {}
        self._placed = {}

    def submit(self, pool, seconds, fields):
        task = _Task(f"{pool}:{next(self._numbers[pool])}", self._pool_named(pool).spec.tenant, seconds)
        if "placement" in fields:
            self._placed[task.name] = task
        else:
            self._queues[pool].append(task)
        self._say(TaskSubmitted, task, pool=pool, **fields)

    def give(self, worker, seconds=LONG):
        """A new task goes straight to this worker, whatever the worker has been told."""
        pool = self._workers[worker].pool
        self.submit(pool, seconds, {})
        self._begin(self._queues[pool].pop(), worker)

    def cancel(self, pool, tasks):
        """Cancel the newest waiting tasks."""
        for _ in range(tasks):
            self._say(TaskFinished, self._queues[pool].pop(), outcome="cancelled")

    def next_time(self):
        return min((task.ends for worker in self._workers.values() for task in worker.tasks), default=None)

    def advance(self, time):
        for name, worker in self._workers.items():
            for task in [task for task in worker.tasks if task.ends <= time]:
                worker.tasks.remove(task)
                self._say(TaskFinished, task, worker=name, attempt=task.attempt)

    def dispatch(self, time):
        began = False
        for name, worker in self._workers.items():
            if (
                worker.ready
                and not (worker.noticed or worker.dedicated)
                and (queue := self._queues[worker.pool])
            ):
                while queue and len(worker.tasks) < self._pool_named(worker.pool).spec.worker.concurrency:
                    self._begin(queue.popleft(), name)
                    began = True
        return began

    def on_event(self, envelope):
        match event := envelope.event:
            case Notice():
                self._workers[event.worker].noticed = event.state == "served"
            case TaskPlaced():
                # The first worker reports for the whole gang.
                self._begin(self._placed[event.task], event.workers[0])
            case TaskEnded() if event.task in self._placed:
                self._stop(self._placed[event.task])
            case WorkerChanged():
                worker = self._workers.setdefault(
                    event.worker, _Worker(event.pool, dedicated=event.dedicated)
                )
                worker.ready = event.state == "ready"
                while worker.tasks and (event.state == "gone" or event.reason == "Terminating"):
                    if (task := worker.tasks.pop()).name not in self._placed:
                        self._queues[worker.pool].appendleft(task)
                    self._say(
                        TaskFinished, task, outcome="evicted", worker=event.worker, attempt=task.attempt
                    )

    def end(self, task, outcome):
        """End a task that has a placement early."""
        self._stop(self._placed[task])
        self._say(TaskFinished, self._placed[task], outcome=outcome)

    def _stop(self, task):
        for worker in self._workers.values():
            worker.tasks = [each for each in worker.tasks if each is not task]

    def _begin(self, task, worker):
        task.attempt, task.ends = task.attempt + 1, self._engine.time + task.seconds
        self._workers[worker].tasks.append(task)
        self._say(TaskStarted, task, worker=worker, attempt=task.attempt)

    def _say(self, kind, task, **fields):
        if kind not in self.unsaid:
            self._engine.publish(kind(task=task.name, tenant=task.tenant, **fields))
