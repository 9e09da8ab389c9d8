"""Gangs of different tenants take turns, and no backoff or pause outlasts its cause."""

import pytest

from sublet.api.events import TaskPlaced
from sublet.controllers.scaler.gangs.admission import OVERDUE_AFTER_S
from tests.scenario import KILL_AFTER, POD_START, Scenario, department, hosts, node, pool, tenant


def tenants_in_turn(grid):
    return "".join(event.tenant for event in grid.events(TaskPlaced))


@pytest.mark.parametrize(("first", "second"), ["ab", "ba"])
def test_a_gang_does_not_wait_behind_the_whole_queue_of_an_equal(first, second):
    grid = Scenario(tenant("a", reserved=4), tenant("b", reserved=4), capacity=8)
    for _ in range(20):
        grid.place(first, seconds=100, count=6)
    grid.run(until=50).place(second, seconds=100, count=6).run(until=50 + OVERDUE_AFTER_S)
    assert len(grid.starts(second)) == 1


@pytest.mark.parametrize(("weights", "turns"), [((1, 1), (6, 6)), ((2, 1), (8, 4)), ((1, 2), (4, 8))])
def test_gangs_take_turns_by_weight_whatever_their_priority(weights, turns):
    grid = Scenario(tenant("a", weight=weights[0]), tenant("b", weight=weights[1]), capacity=4)
    for _ in range(12):
        grid.place("a", seconds=900, count=3, priority=9).place("b", seconds=900, count=3)
    order = tenants_in_turn(grid.run(until=12 * 900))
    assert (order.count("a"), order.count("b")) == turns


def test_departments_take_turns_however_many_teams_they_have():
    teams = [tenant(name, parent="big") for name in "abc"]
    grid = Scenario(department("big"), *teams, tenant("z"), capacity=4)
    for name in "abcz" * 6:
        grid.place(name, seconds=900, count=3)
    assert sorted(tenants_in_turn(grid.run(until=12 * 900))) == sorted("aabbcczzzzzz")


@pytest.mark.parametrize("placement", [{"count": 4}, {"count": 2, "exclusive": True}])
def test_a_gang_that_has_given_way_starts_as_soon_as_its_room_is_free_again(placement):
    grid = Scenario(tenant("a"), tenant("b", reserved=1), nodes=hosts(2, size=2))
    grid.place("a", **placement).run(until=1).submit("b", seconds=10).run(until=200)
    (claimant,), (gang,) = grid.starts("b"), grid.starts("a")
    assert claimant + 10 < gang <= claimant + 10 + 5 + POD_START


def test_a_gang_that_has_timed_out_starts_as_soon_as_the_grid_is_idle():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(2, size=2)).submit("b", seconds=1400)
    grid.submit("b", 80, seconds=95).run(until=10).place("a", count=4).run(until=1215)
    assert grid.workers == {"a": 0, "b": 4}
    grid.applications.cancel("b", 81 - len(grid.starts("b")))
    (start,) = grid.run(until=3000).starts("a")
    assert 1405 < start <= 1405 + 2 * POD_START


def test_a_turn_that_kept_nobody_waiting_costs_no_pause():
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(2, size=2))
    grid.submit("b", 40, seconds=95).run(until=10).place("a", seconds=10_000, count=3).run(until=11_000)
    assert grid.starts("a")[0] > OVERDUE_AFTER_S
    grid.submit("b", 60, seconds=95).run(until=11_010).place("a", count=3).run(until=12_000)
    assert grid.starts("a")[1] <= 11_010 + OVERDUE_AFTER_S + 95 + KILL_AFTER


def test_a_gang_that_could_move_nobody_tries_again_as_soon_as_a_node_is_added():
    keeper = tenant("b", pool(size=2, min_replicas=1), reserved=2)
    grid = Scenario(tenant("a"), keeper, nodes=[node("n1", 2), node("n2", 1)]).run(until=10)
    grid.place("a", select="node.name == 'n1'").run(until=700).cluster.put_node(node("n3", 2))
    assert grid.run(until=1000).starts("a") == [700 + POD_START]
