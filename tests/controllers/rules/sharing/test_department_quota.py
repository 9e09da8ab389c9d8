"""Reservations, shares and limits at every level of a tree."""

import pytest

from sublet.api.events import Reservation
from tests.scenario import Scenario, department, node, tenant


def research(**spec):
    return (
        department("research", **spec),
        tenant("speech", parent="research", reserved=2),
        tenant("vision", parent="research", reserved=4),
    )


def in_force(grid, name):
    return grid.events(Reservation, tenant=name)[-1].in_force


def test_a_departments_idle_room_goes_to_its_own_teams_first():
    grid = Scenario(*research(), tenant("web", reserved=2, weight=100), capacity=8)
    grid.submit("speech", 20).submit("web", 20).run(until=60)
    assert grid.workers == {"speech": 6, "vision": 0, "web": 2}


def test_a_department_with_many_teams_borrows_no_more_than_its_weight():
    teams = [tenant(name, parent="research") for name in "abc"]
    grid = Scenario(department("research"), *teams, tenant("web"), capacity=12)
    for name in ("a", "b", "c", "web"):
        grid.submit(name, 20)
    assert grid.run(until=60).workers == {"a": 2, "b": 2, "c": 2, "web": 6}


def test_a_team_takes_its_departments_reservation_back_from_an_outsider():
    grid = Scenario(*research(reserved=8), tenant("web", reserved=2), capacity=10)
    grid.submit("web", 20).run(until=60).submit("speech", 20).run(until=400)
    assert grid.workers == {"speech": 8, "vision": 0, "web": 2}
    assert len(grid.evictions) == 8


def test_siblings_without_reservations_never_evict_each_other_inside_their_departments():
    teams = [tenant(name, parent="research") for name in "ab"]
    grid = Scenario(department("research", reserved=4), *teams, capacity=4)
    grid.submit("a", 9).run(until=60).submit("b", 9).run(until=7200)
    assert (grid.workers, grid.served) == ({"a": 4, "b": 0}, [])


def test_room_that_a_sibling_gives_up_is_claimed_back_for_the_department():
    grid = Scenario(*research(), tenant("web"), capacity=6)
    grid.submit("vision", 4, seconds=100).submit("web", 9).run(until=600)
    assert grid.submit("speech", 5).run(until=900).workers == {"speech": 5, "vision": 0, "web": 1}


def test_a_steady_demand_in_a_deep_tree_ends_in_a_steady_state():
    tree = (department("top", reserved=9), *research(parent="top"), tenant("ops", parent="top", reserved=1))
    grid = Scenario(*tree, tenant("web", reserved=1), capacity=12)
    for number, name in enumerate(("web", "ops", "speech", "vision"), 1):
        grid.submit(name, 20).run(until=400 * number)
    settled = grid.workers, len(grid.served)
    assert grid.workers["vision"] >= 4
    assert 1 <= grid.workers["web"] <= 3
    assert sum(grid.workers.values()) == 12
    assert (grid.run(until=4 * 3600).workers, len(grid.served)) == settled


def test_a_departments_borrow_limit_holds_for_its_teams_together():
    grid = Scenario(*research(borrow_limit=2), capacity=20)
    assert grid.submit("speech", 20).submit("vision", 20).run(until=60).workers == {"speech": 3, "vision": 5}


def test_a_team_has_its_reservation_when_a_sibling_has_filled_their_departments_limit():
    grid = Scenario(*research(borrow_limit=0), capacity=20)
    grid.submit("speech", 20).run(until=60).submit("vision", 4).run(until=400)
    assert grid.workers == {"speech": 2, "vision": 4}


def test_a_departments_lend_limit_keeps_room_from_outsiders_but_not_from_its_teams():
    grid = Scenario(*research(lend_limit=1), tenant("web"), capacity=8)
    assert grid.submit("web", 20).run(until=60).workers["web"] == 3
    assert grid.submit("speech", 5).run(until=120).workers == {"speech": 5, "vision": 0, "web": 3}
    assert not grid.served


def test_a_teams_lend_limit_also_keeps_room_from_its_siblings():
    teams = (
        tenant("a", parent="research", reserved=4, lend_limit=1),
        tenant("b", parent="research", reserved=2),
    )
    grid = Scenario(department("research", lend_limit=2), *teams, tenant("web"), capacity=6)
    assert grid.submit("web", 9).run(until=60).workers["web"] == 2
    assert grid.submit("b", 9).run(until=400).workers == {"a": 0, "b": 3, "web": 0}


@pytest.mark.parametrize("parent", ["product", None])
def test_moving_a_team_evicts_nobody_inside_a_reservation(parent):
    def tenants(parent):
        others = tenant("vision", parent="research", reserved=4), tenant("web", parent="product", reserved=4)
        return (
            department("research"),
            department("product"),
            tenant("speech", parent=parent, reserved=2),
            *others,
        )

    grid = Scenario(*tenants("research"), nodes=[node("only", 10)])
    grid.submit("speech", 9).submit("vision", 9).submit("web", 9).run(until=60)
    grid.change_policy(*tenants(parent)).run(until=1000)
    assert (grid.workers, grid.served) == ({"speech": 2, "vision": 4, "web": 4}, [])
    assert [in_force(grid, name) for name in ("speech", "research")] == [{"cpu": 2}, {"cpu": 4}]


def test_a_department_that_raises_its_reservation_takes_nothing_from_those_that_stand():
    grid = Scenario(*research(), tenant("web", reserved=3), nodes=[node("only", 10)])
    grid.submit("web", 3).run(until=60)
    grid.change_policy(*research(reserved=100), tenant("web", reserved=3)).submit("speech", 20).run(until=600)
    assert (in_force(grid, "research"), in_force(grid, "web")) == ({"cpu": 7}, {"cpu": 3})
    assert (grid.workers, grid.served) == ({"speech": 7, "vision": 0, "web": 3}, [])


def test_a_wait_for_a_departments_reservation_becomes_overdue():
    tenants = department("research", reserved=4), tenant("a", parent="research", grace=10)
    grid = Scenario(*tenants, capacity=4)
    grid.cluster.scheduling_failure = lambda pod: "no volume"
    assert grid.submit("a", 2).run(until=200).events(Reservation, tenant="a")[-1].overdue_pool == "a"
    grid.cluster.scheduling_failure = lambda pod: None
    assert grid.run(until=1500).events(Reservation, tenant="a")[-1].overdue_pool is None
