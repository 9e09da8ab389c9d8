"""Random worlds with holds and gangs among the small tasks, and a checker for what is promised of those."""

from collections import Counter
from dataclasses import replace
from random import Random

from loadtest.sharing.draws import placed_task
from sublet.adapters.files.cluster import ClusterFile
from sublet.adapters.files.workload import Workload
from sublet.api.events import (
    Eviction,
    HoldChanged,
    TaskEnded,
    TaskFinished,
    TaskPlaced,
    TaskSubmitted,
    WorkerChanged,
)
from sublet.api.policy import Policy, key_of
from sublet.controllers.framework.constraints import TOKEN, ZONE
from sublet.history.audit import Auditor
from tests.controllers.properties.worlds import START, random_world

SETTLED_AFTER_S = 3600
"""Longer than any task, grace or linger in these worlds."""


def placed_world(seed):
    world, random = random_world(seed), Random(f"placed {seed}")
    capacity = world.policy.grids[0].spec.capacity
    groups = [
        {
            "name": name,
            "min": (count := random.randint(1, 3)),
            "max": count,
            "allocatable": {r: max(4, -(-amount // (2 * count))) for r, amount in capacity.items()}
            | {"pods": 110},
            "labels": {"group": name, ZONE: name},
        }
        for name in "xy"
    ]
    groups.append({**groups[0], "name": "db", "min": 1, "max": 1, "labels": {TOKEN: "db"}})
    placed = [
        placed_task(random, pool, n)
        for pool in world.policy.pools
        for n in range(random.choice([0, 1, 2, 4]))
    ]
    return replace(
        world,
        policy=_patient(world.policy),
        nodes=ClusterFile.model_validate({"nodeGroups": groups}),
        workload=Workload(START, sorted([*world.workload.tasks, *placed], key=lambda task: task.submit)),
    )


def _patient(policy):
    """So that a task expires only if it can never run, and not at the end of a long line."""
    tenants = [
        t.model_copy(update={"spec": t.spec.model_copy(update={"task_expiry": 10**7})})
        for t in policy.tenants
    ]
    return Policy(grids=policy.grids, tenants=tenants, pools=policy.pools)


def alone(world, key):
    """The same world with only this task."""
    tasks = [task for task in world.workload.tasks if key_of(task.event.tenant, task.event.task) == key]
    return replace(world, workload=Workload(START, tasks))


class PlacementChecker:
    """The auditor, and what takes knowledge of the nodes and of the whole workload."""

    def __init__(self, world, cluster):
        self._policy: Policy = world.policy
        self._cluster, self._grid = cluster, world.policy.grids[0].spec
        self._asked = {
            key_of(task.event.tenant, task.event.task): task.event for task in world.workload.tasks
        }
        self._auditor = Auditor(world.policy)
        self._model = self._auditor.model
        self.outcomes, self.seen = {}, Counter()
        self._last_progress = START

    def on_event(self, envelope):
        assert not (breach := self._auditor.observe(envelope)), breach
        self._check_it_settles(envelope)
        match event := envelope.event:
            case WorkerChanged() if event.node and event.state != "gone":
                assert event.dedicated or self._cluster.nodes[event.node].token is None, "On a token's node."
            case HoldChanged():
                self.seen[event.state] += 1
                if event.state == "granted":
                    self._check_the_share(event.tenant)
            case TaskPlaced():
                self._placed(event)
            case Eviction():
                self.seen[event.reason] += 1
            case TaskFinished(outcome="succeeded") | TaskEnded():
                self.outcomes[key_of(event.tenant, event.task)] = event.outcome

    def check_the_end(self):
        assert not (breach := self._auditor.finish()), breach
        assert self._model.is_complete, "The auditor has taken the run for part of a longer one."
        assert self.outcomes.keys() == self._asked.keys(), "A task never ended."
        assert not self._model.holds, "A hold was never released."
        assert not any(node.lock for node in self._cluster.nodes.values()), "A lock was left."
        assert not any(worker.dedicated for worker in self._workers()), "A dedicated worker was left."
        self.seen["pod"] = len(self._model.workers)
        assert self.seen["pod"] < 20 * len(self._asked) + 50, "Pods were started and ended without end."

    def _check_it_settles(self, envelope):
        """Long after the last task, a new pod or lock is a loop, or a backoff that outlasted its cause."""
        match envelope.event:
            case TaskSubmitted() | TaskFinished(outcome="succeeded") | TaskEnded():
                self._last_progress = envelope.time
            case WorkerChanged(state="starting") | HoldChanged(state="draining") as event:
                assert envelope.time < self._last_progress + SETTLED_AFTER_S, f"Nothing asked for {event}."

    def _workers(self):
        return [worker for worker in self._model.workers.values() if not worker.gone]

    def _cores_of(self, tenant):
        holds = [h for h, _ in self._model.holds.values() if h.tenant == tenant and h.state == "granted"]
        held = {node for hold in holds for node in hold.nodes}
        pools = [w.pool.spec for w in self._workers() if w.pool.spec.tenant == tenant and w.node not in held]
        of_nodes = sum(self._cluster.nodes[node].allocatable["cpu"] / 1000 for node in held)
        return of_nodes + sum(pool.worker.requests["cpu"] for pool in pools)

    def _check_the_share(self, tenant):
        spec = self._policy.tenant_named[tenant].spec
        limit = spec.reserved["cpu"] + spec.borrow_limit.get("cpu", 10**6)
        assert self._cores_of(tenant) <= limit, "A hold got round a borrow limit."
        total = sum(self._cores_of(other.name) for other in self._policy.tenants)
        assert total <= self._grid.capacity["cpu"], "A hold got round the capacity."

    def _placed(self, event):
        asked = self._asked[key_of(event.tenant, event.task)]
        placement, nodes = asked.placement, [self._cluster.nodes[name] for name in event.nodes]
        self.seen["gang"] += placement.count > 1
        assert placement.topology != "SameZone" or len({node.labels.get(ZONE) for node in nodes}) == 1
        assert placement.select is None or all(node.labels["group"] == "x" for node in nodes)
        assert all(node.token == asked.token for node in nodes)
