"""A gang takes one flavor: its tenant's reservation in any, and then the first of its Pool's that is free."""

import pytest

from sublet.api.events import Eviction, TaskPlaced
from tests.scenario import GRACE, POD_START, Scenario, flavors, gpus, node, pool, tenant

GANG, HOLD = {"count": 2}, {"exclusive": True}
either = pytest.mark.parametrize("placement", [GANG, HOLD], ids=["gang", "hold"])


def gpu_grid(*tenants, **grid):
    nodes = [node(name, {"cpu": 8} | gpus(2), flavor=name) for name in ("a100", "t4")]
    return Scenario(*tenants, nodes=nodes, flavors=flavors("a100", "t4"), **grid)


def team(name, *listed, **spec):
    return tenant(name, pool(size=gpus(1), flavors=list(listed)) if listed else pool(size=gpus(1)), **spec)


def flavors_taken(grid, task):
    return [set(nodes) for nodes in grid.placed(task)]


@pytest.mark.parametrize("reserved", [{}, gpus(a100=1)], ids=["flavors not counted", "flavors counted"])
def test_a_gang_never_mixes_flavors(reserved):
    grid = gpu_grid(team("a", reserved=reserved), team("b", "a100"), team("c", "t4"))
    grid.submit("b").submit("c", seconds=100).run(until=10).place("a", **GANG).run(until=200)
    assert flavors_taken(grid, "a:1") == [{"t4"}]


@either
def test_it_borrows_in_the_order_of_its_pool(placement):
    grid = gpu_grid(team("a", "t4", "a100")).place("a", **placement).place("a", **placement).run(until=100)
    assert (flavors_taken(grid, "a:1"), flavors_taken(grid, "a:2")) == ([{"t4"}], [{"a100"}])


@either
def test_its_reservation_comes_before_that_order(placement):
    grid = gpu_grid(team("a", "t4", "a100", reserved=gpus(a100=2))).place("a", **placement).run(until=100)
    assert flavors_taken(grid, "a:1") == [{"a100"}]


def test_it_takes_its_reservation_back_on_time_across_a_restart():
    grid = gpu_grid(team("a", "t4", "a100", reserved=gpus(a100=2)), team("b")).submit("b", 4).run(until=10)
    grid.place("a", **GANG).run(until=100).restart_scaler().run(until=400)
    assert [eviction.node for eviction in grid.evictions] == ["a100", "a100"]
    assert grid.times(TaskPlaced) == [10 + GRACE + POD_START]


@either
def test_while_it_waits_it_changes_flavor_only_to_start(placement):
    grid = gpu_grid(team("a", "a100", "t4"), team("b", "a100"), team("c", "t4", reserved=gpus(t4=0)))
    grid.submit("b", 2).submit("c", 2, seconds=300).run(until=10).place("a", **placement).run(until=400)
    assert flavors_taken(grid, "a:1") == [{"t4"}]
    assert [state for state, _ in grid.holds("a:1")].count("draining") <= 2
    assert grid.evictions == []


def test_a_hold_counts_its_nodes_in_their_flavor_whatever_its_worker_requests():
    grid = gpu_grid(tenant("a", borrow_limit=gpus(a100=0)), team("b"))
    grid.place("a", **HOLD).place("a", **HOLD).run(until=2000)
    assert grid.locked == ["t4"]


def test_a_claimant_ends_only_the_hold_in_its_own_flavor():
    grid = gpu_grid(tenant("a"), team("b", reserved=gpus(t4=2))).place("a", **HOLD).place("a", **HOLD)
    grid.run(until=100).submit("b").run(until=400)
    assert [eviction.node for eviction in grid.events(Eviction)] == ["t4"]
    assert grid.flavors_of("b") == {"t4": 1}


def test_max_replicas_counts_gangs_of_all_flavors():
    limited = tenant("a", pool(size=gpus(1), max_replicas=3), reserved=gpus(a100=2, t4=2))
    assert gpu_grid(limited).place("a", **GANG).place("a", **GANG).run(until=100).workers == {"a": 2}


def test_in_an_elastic_grid_it_takes_its_reserved_flavor():
    grid = gpu_grid(team("a", reserved=gpus(t4=2)), elastic=True, capacity=gpus(4, a100=2, t4=2))
    assert grid.place("a", **GANG).run(until=100).flavors_of("a") == {"t4": 2}
