"""Pools of Sublet's own queue, with all the services: Jobs, scaling to zero, elastic grids and anchors."""

import pytest

from sublet.adapters.files.cluster import ClusterFile
from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.events import TaskSubmitted
from sublet.controllers.framework.messages.requests import CancelTasks
from sublet.controllers.framework.messages.scaler import ActuationFailure
from sublet.simulation.actors.own_queue import SimulatedWorkers
from tests.faulty_engine import build_faulty_engine
from tests.scenario import FLAVOR, flavors, policy, pool, tenant

GIB = 2**30
SMALL = pool("small", size={"cpu": 1, "memory": GIB}, min_replicas=1)
BIG = pool(
    "big", size={"cpu": 2, "memory": 8 * GIB}, target_ref=None, template_ref={"name": "big"}, kinds=["big"]
)


class Tiers:
    def __init__(self, *tasks, pools=(SMALL, BIG), nodes=None, others=(), **grid):
        rules = policy(tenant("a", *pools, queue="sublet", reserved=20), *others, capacity=20, **grid)
        self.engine = build_faulty_engine(
            rules, nodes and ClusterFile.model_validate({"nodeGroups": nodes}), 5, 0
        )
        self.cluster, self.log = self.engine.cluster, []
        self._workers = SimulatedWorkers(rules, Workload(0, list(tasks)), self.engine)
        self.engine.listeners += [self.log.append, self._workers.on_event]

    def run(self, until):
        self.engine.run(self._workers, until)
        self.engine.time = until
        return self

    def jobs(self):
        return [key for key, pod in self.cluster.pods.items() if pod.job]

    def said(self, name, *fields):
        events = [each.event for each in self.log if each.event.name == name]
        return [tuple(getattr(event, field) for field in fields) for event in events]


def task(name="t", seconds=100, at=0, tenant="a", **fields):
    return WorkloadTask(at, seconds, None, TaskSubmitted(task=name, tenant=tenant, **fields))


def test_big_tasks_leave_the_small_pool_at_its_minimum_and_their_jobs_go_when_they_end():
    grid = Tiers(*(task(str(n), kind="big") for n in range(8))).run(50)
    assert len(grid.jobs()) == 8
    assert grid.run(106).jobs() == []
    assert (
        max(replicas for name, replicas in grid.said("replica-change", "pool", "replicas") if name == "small")
        == 1
    )


def test_a_pool_at_zero_wakes_on_the_first_task_and_returns_to_zero():
    grid = Tiers(task(at=500), pools=[pool("small")]).run(499)
    assert not grid.cluster.pods
    assert grid.run(700).said("replica-change", "replicas") == [(1,), (0,)]
    assert grid.said("task-ended", "outcome") == [("succeeded",)]


def test_a_job_has_its_task_in_its_environment():
    grid = Tiers(task(kind="big", payload={"n": 1})).run(1)
    assert grid.cluster.environment_of(grid.jobs()[0]) == {
        "SUBLET_TASK": "t",
        "SUBLET_TENANT": "a",
        "SUBLET_POOL": "big",
        "SUBLET_ATTEMPT": "1",
        "SUBLET_PAYLOAD": '{"n":1}',
    }


def test_a_jobs_exit_is_its_outcome_and_each_attempt_has_a_new_job():
    grid, jobs = Tiers(task(kind="big")), []
    for time, outcome in [(10, "failed"), (30, "oom"), (50, "succeeded")]:
        jobs += grid.run(time).jobs()
        grid.cluster.end(jobs[-1], outcome, time)
    assert grid.run(51).jobs() == []
    assert len(set(jobs)) == 3
    assert grid.said("task-finished", "outcome") == [("failed",), ("oom",), ("succeeded",)]


def test_a_job_that_has_ended_goes_even_if_the_actuator_once_took_it_for_busy():
    grid = Tiers(task(kind="big")).run(10)
    [job], engine = grid.jobs(), grid.engine
    worker = f"a/{grid.cluster.pods[job].name}"

    def object_once(envelope):
        if getattr(envelope.event, "reason", None) == "JobEnded" and object_once in engine.listeners:
            engine.listeners[engine.listeners.index(object_once)] = lambda envelope: None
            engine.inboxes["scaler"].append(ActuationFailure(worker, "busy"))

    engine.listeners.append(object_once)
    grid.cluster.end(job, "succeeded", 10)
    assert grid.run(11).jobs() == []


def test_a_job_whose_pod_is_taken_away_runs_again_with_no_attempt_used():
    grid = Tiers(task(kind="big", max_attempts=1)).run(10)
    grid.cluster.kill(grid.jobs()[0], 10)
    assert grid.run(200).said("task-ended", "outcome") == [("succeeded",)]


def test_a_cancelled_task_loses_its_job_whether_it_is_starting_or_running():
    for time in (1, 10):
        grid = Tiers(task(kind="big")).run(time)
        grid.engine.request("a", CancelTasks("t"))
        assert grid.run(time + 1).jobs() == []
        assert grid.said("replica-change", "pool", "replicas")[-1] == ("big", 0)


def test_a_worker_keeps_its_node_only_while_it_runs_a_long_task():
    grid = Tiers(task("short", 20), task("long", 100, at=100), pools=[SMALL])
    protects_node = [
        any(pod.protects_node for pod in grid.run(time).cluster.pods.values()) for time in (24, 120, 145, 215)
    ]
    assert protects_node == [False, False, True, False]


def test_an_elastic_grid_makes_pods_that_no_node_has_room_for_yet():
    nodes = [{"name": "n", "max": 4, "startup": "4m", "allocatable": {"cpu": 2, "memory": "8Gi"}}]
    grid = Tiers(task("1"), task("2"), pools=[BIG], nodes=nodes, elastic=True).run(1000)
    assert [each.time for each in grid.log if each.event.name == "task-started"] == [245, 245]
    assert not grid.cluster.nodes


def test_a_worker_that_fits_no_node_is_reported_in_an_elastic_grid_too():
    nodes = [{"name": "n", "min": 1, "max": 4, "allocatable": {"cpu": 2, "memory": "7Gi"}}]
    grid = Tiers(pools=[BIG], nodes=nodes, elastic=True).run(1)
    assert [warning.reason for warning in grid.engine.warnings] == ["TooLarge"]


@pytest.mark.parametrize("elastic", [False, True])
def test_jobs_run_only_on_the_flavors_of_their_pool(elastic):
    groups = [
        {"name": name, "min": 1, "max": 1, "allocatable": {"cpu": 10}, "labels": {FLAVOR: name}}
        for name in ("new", "old")
    ]
    jobs = pool("jobs", target_ref=None, template_ref={"name": "jobs"}, flavors=["old"])
    tasks = task("1"), task("2")
    grid = Tiers(*tasks, pools=[jobs], nodes=groups, flavors=flavors("new", "old"), elastic=elastic).run(50)
    assert len(grid.jobs()) == 2
    assert {flavor for node, flavor in grid.said("worker-changed", "node", "flavor") if node} == {"old"}
