"""Gangs and holds are reserved, limited and taken back at every level of the tree."""

import pytest

from sublet.api.events import Eviction, TaskPlaced
from tests.scenario import GRACE, POD_START, Scenario, department, hosts, pool, tenant

GANG, HOLD = {"count": 4}, {"exclusive": True}
either = pytest.mark.parametrize("placement", [GANG, HOLD], ids=["gang", "hold"])


def research(*, a=None, b=None, nodes=2, **spec):
    """A department with the teams `a` and `b`, and the outsider `z`, on nodes of four cores."""
    teams = tenant("a", parent="research", **a or {}), tenant("b", parent="research", **b or {})
    return Scenario(department("research", **spec), *teams, tenant("z"), nodes=hosts(nodes, size=4))


def test_a_gang_claims_its_departments_reservation_from_outsiders():
    grid = research(reserved=6).submit("b", 2).submit("z", 6).run(until=10).place("a", **GANG).run(until=400)
    assert [(each.tenant, each.claimant, each.department) for each in grid.evictions] == [
        ("z", "a", "research")
    ] * 4
    assert grid.times(TaskPlaced) == [10 + GRACE + POD_START]


def test_a_gang_that_passes_what_its_siblings_leave_of_that_evicts_nobody():
    grid = research(reserved=6).submit("b", 3).submit("z", 5).run(until=10).place("a", **GANG)
    assert grid.run(until=2000).served == []


def test_a_gang_in_its_departments_reservation_ends_an_outsiders_hold():
    grid = research(reserved=4, nodes=1).place("z", **HOLD).run(until=100).place("a", **GANG).run(until=400)
    assert [(each.tenant, each.department) for each in grid.evictions] == [("z", "research")]
    assert grid.starts("a") == [100 + GRACE + POD_START]


@either
def test_a_sibling_takes_its_own_reservation_back(placement):
    grid = research(reserved=4, b={"reserved": 1}, nodes=1).place("a", **placement).run(until=100)
    grid.submit("b").run(until=400)
    assert grid.times(Eviction, claimant="b") == [100 + GRACE]
    assert len(grid.starts("b")) == 1


@either
def test_a_sibling_with_no_reservation_of_its_own_waits(placement):
    grid = research(reserved=4, nodes=1).place("a", **placement).run(until=100).submit("b").run(until=2000)
    assert (len(grid.starts("a")), grid.served) == (1, [])


@either
def test_an_outsider_takes_nothing_that_a_department_has_reserved(placement):
    outsider = tenant("z", pool(node_selector={"rack": "1"}), reserved=4)
    tenants = department("research", reserved=4), tenant("a", parent="research"), outsider
    grid = Scenario(*tenants, tenant("y"), nodes=hosts(2, size=4)).change_node("n1", labels={"rack": "1"})
    grid.place("a", select="node.name == 'n1'", **placement).run(until=50).submit("y", 4)
    grid.run(until=100).submit("z").run(until=2000)
    assert (len(grid.starts("a")), grid.served) == (1, [])


@either
def test_a_departments_borrow_limit_makes_its_teams_take_turns(placement):
    grid = research(reserved=0, borrow_limit=6).place("a", seconds=100, **placement)
    grid.place("b", seconds=100, **placement).run(until=400)
    first, second = grid.times(TaskPlaced)
    assert first + 100 < second <= first + 100 + 2 * POD_START


@either
def test_a_departments_lend_limit_keeps_outsiders_out_and_its_teams_in(placement):
    grid = research(reserved=4, lend_limit=2, nodes=1).place("z", **placement).run(until=1000)
    grid.place("a", **placement).run(until=1100)
    assert [event.tenant for event in grid.events(TaskPlaced)] == ["a"]


def test_a_hold_in_its_departments_reservation_leaves_a_siblings_minimum_its_only_node():
    sibling = tenant("b", pool(min_replicas=1, node_selector={"rack": "1"}), parent="research", reserved=1)
    tenants = department("research", reserved=8), tenant("a", parent="research"), sibling
    grid = Scenario(*tenants, nodes=hosts(2, size=4)).change_node("n1", labels={"rack": "1"}).run(until=10)
    grid.place("a", select="node.name == 'n1'", **HOLD).run(until=10_000)
    assert (grid.holds("a:1"), grid.pods_started()) == ([], 1)
