"""Sublet's own workers on a hot node: busy ones get notice, and their replacements go to the cool node."""

import pytest

from sublet.api.events import Eviction, NodeMetric, Notice, PodReading, ReplicaChange
from tests.controllers.balancer.hot_nodes import BALANCE, grid_of, measure
from tests.scenario import GRACE, Scenario, flavors, node, pool, tenant


def test_a_busy_worker_gets_the_grids_grace_and_its_task_runs_again_on_the_cool_node():
    grid = measure(grid_of().submit("a", 3).run(until=10), until=1000)
    (notice,), (eviction,) = grid.served, grid.evictions
    assert (notice.reason, notice.claimant, eviction.reason, eviction.claimant) == (
        "NodeOverloaded",
        None,
    ) * 2
    assert grid.times(Eviction) == [grid.times(Notice)[0] + GRACE]
    assert (grid.nodes_of("a"), len(grid.starts("a"))) == ({"n1": 2, "n2": 1}, 4)


def test_a_worker_that_finishes_in_time_moves_with_no_eviction():
    grid = measure(grid_of(pool(max_replicas=3)).submit("a", 99, seconds=100).run(until=10), until=1000)
    assert (len(grid.served), grid.evictions, grid.nodes_of("a")) == (1, [], {"n1": 2, "n2": 1})


def test_an_idle_worker_moves_at_once():
    grid = measure(grid_of(pool(min_replicas=3)).run(until=10), until=100)
    assert (grid.served, grid.nodes_of("a")) == ([], {"n1": 2, "n2": 1})


def test_the_replacement_goes_to_the_cool_node_and_not_to_the_fullest():
    others = [tenant("b", pool(size=2, node_selector={"warm": "yes"}, min_replicas=1))]
    grid = grid_of(nodes=3, others=others).change_node("n3", labels={"warm": "yes"}, cordoned=True)
    grid.submit("a", 3).run(until=5).change_node("n3", cordoned=False).run(until=20)
    for _ in range(20):
        grid.tell(NodeMetric(node="n3", usage={"cpu": 2.4}), NodeMetric(node="n2", usage={"cpu": 0}))
        pods = [PodReading(name=pod.name, usage={"cpu": 1}) for pod in grid.pods("a") if pod.node == "n1"]
        grid.tell(NodeMetric(node="n1", usage={"cpu": len(pods)}, pods=pods)).run(until=grid.engine.time + 30)
    assert grid.nodes_of("a") == {"n1": 2, "n2": 1}


def test_the_notice_is_withdrawn_when_the_node_cools_by_itself():
    grid = measure(grid_of().submit("a", 3).run(until=10), until=60)
    measure(grid, until=1000, cores_each=0.5)
    assert ([notice.reason for notice in grid.withdrawn], grid.evictions) == (["NotMoved"], [])


def test_new_workers_keep_off_a_hot_node():
    grid = measure(grid_of().submit("a", 3).run(until=10), until=60).submit("a").run(until=70)
    assert grid.nodes_of("a") == {"n1": 3, "n2": 1}
    assert grid.events(ReplicaChange)[-1].replicas == 4


@pytest.mark.parametrize(
    ("listed", "reserved", "moved"),
    [([], 3, 1), (["new"], 3, 0), (["new", "old"], 3, 0), ([], {"cpu@new": 3}, 0)],
    ids=["any flavor", "not listed", "liked less", "another quota"],
)
def test_a_worker_moves_to_another_flavor_only_if_that_is_as_good(listed, reserved, moved):
    nodes = [node("n1", 4, flavor="new"), node("n2", 4, flavor="old")]
    team = tenant("a", pool(flavors=listed), reserved=reserved)
    grid = Scenario(team, nodes=nodes, flavors=flavors("new", "old"), balance=BALANCE)
    measure(grid.submit("a", 3).run(until=10), until=400)
    assert (len(grid.served), grid.nodes_of("a")["n2"]) == (moved, moved)
