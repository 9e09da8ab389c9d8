"""Rule 9 for workers that Sublet admitted, but whose tasks it has since lost track of."""

from dataclasses import replace

from sublet.api.events import TaskFinished, TaskStarted
from sublet.controllers.framework.cluster import ClusterDelta
from tests.scenario import GRACE, Scenario, tenant

A, B = tenant("a", reserved=2), tenant("b", reserved=2)


def two_tenants():
    return Scenario(A, B, capacity=4)


def test_the_workers_of_a_pool_that_is_deleted_and_applied_again_are_still_busy():
    grid = two_tenants().submit("a", 4).run(until=10)
    grid.applications.unsaid = {TaskStarted, TaskFinished}
    grid.change_policy(A[:1], B).run(until=11).change_policy(A, B).run(until=500)
    grid.submit("b", 2).run(until=500 + GRACE - 1)
    assert (grid.workers["a"], len(grid.served)) == (4, 2)


def test_the_workers_of_a_node_that_returns_after_its_write_off_are_still_busy():
    grid = two_tenants().submit("a", 4).run(until=10)
    grid.applications.unsaid = {TaskStarted, TaskFinished}
    grid.change_node("only", down_since=10).run(until=100).change_node("only", down_since=None).run(until=500)
    grid.submit("b", 2).run(until=500 + GRACE - 1)
    assert (grid.workers["a"], len(grid.served)) == (4, 2)


def test_a_failing_probe_does_not_make_a_busy_worker_a_starting_one():
    grid = two_tenants()
    grid.applications.unsaid = {TaskStarted}
    grid.submit("a", 4).run(until=10)
    unready = {key: replace(pod, ready=False) for key, pod in grid.cluster.pods.items()}
    grid.engine.inboxes["observer"].append(ClusterDelta(pods=unready))
    grid.submit("b", 2).run(until=10 + GRACE - 1)
    assert (grid.workers["a"], len(grid.served)) == (4, 2)
