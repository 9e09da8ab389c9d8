"""Victims lose as little work as their tenants' priorities allow."""

import pytest

from tests.scenario import GRACE, POD_START, Scenario, hosts, node, pool, tenant

SMALL = [f"small:{number}" for number in range(1, 5)]


@pytest.mark.parametrize(("older_by", "victim"), [(GRACE, "a"), (GRACE + 1, "c")])
def test_shares_decide_only_between_victims_within_one_grace_of_each_other(older_by, victim):
    grid = Scenario(tenant("a"), tenant("b", reserved=2), tenant("c"), capacity=6)
    grid.submit("a", 4).run(until=older_by).submit("c", 2).run(until=300).submit("b", 2).run(until=1000)
    assert [eviction.tenant for eviction in grid.evictions] == [victim, victim]


def test_four_tasks_of_a_low_priority_go_before_one_of_a_high_priority():
    borrower = tenant("b", pool("small"), pool("large", size=4), reserved=6)
    grid = Scenario(tenant("a", pool(size=4), reserved=6), borrower, capacity=12)
    grid.submit("small", 8, priority=-100).submit("large", priority=100).run(until=100)
    grid.submit("a").run(until=1000)
    assert grid.workers == {"a": 1, "small": 4, "large": 1}
    assert len(grid.evictions) == 4
    assert grid.starts("a") == [100 + GRACE + POD_START]


def test_a_pools_priority_comes_before_its_tasks_priorities_and_the_number_of_victims():
    borrower = tenant("b", pool("small"), pool("large", size=4, priority=1))
    grid = Scenario(tenant("a", pool(size=4), reserved=4), borrower, capacity=8)
    grid.submit("small", 4, priority=100).submit("large", priority=-100).run(until=100)
    assert grid.submit("a").run(until=1000).evicted_tasks == SMALL


@pytest.mark.parametrize("size", [2, 4])
def test_the_node_with_the_lowest_priorities_is_emptied_though_it_has_more_victims(size):
    borrower = tenant("b", pool("small"), pool("large", size=size))
    grid = Scenario(tenant("a", pool(size=4), reserved=4), borrower, nodes=hosts(2, size=4))
    grid.submit("small", 4).run(until=50).submit("large", 4 // size, priority=1).run(until=100)
    assert grid.submit("a").run(until=1000).evicted_tasks == SMALL


def test_low_priorities_stay_if_they_do_not_free_enough():
    borrower = tenant("b", pool("small"), pool("large", size=4))
    grid = Scenario(tenant("a", pool(size=4), reserved=4), borrower, nodes=[node("n1", 3), node("n2", 4)])
    grid.submit("small", 3).submit("large", priority=1).run(until=100)
    assert grid.submit("a").run(until=1000).evicted_tasks == ["large:1"]


@pytest.mark.parametrize(("older_by", "victims"), [(50, ["large:1"]), (5000, SMALL)])
def test_between_tenants_several_victims_go_if_together_they_lose_less_than_one(older_by, victims):
    claimant = tenant("a", pool(size=4), reserved=4)
    grid = Scenario(claimant, tenant("small"), tenant("large", pool(size=4)), capacity=8)
    grid.submit("large").run(until=older_by).submit("small", 4).run(until=older_by + 10)
    assert grid.submit("a").run(until=6000).evicted_tasks == victims


def test_the_notice_of_the_highest_priority_is_withdrawn_first():
    borrower = tenant("b", pool("high", priority=1), pool("low"))
    grid = Scenario(tenant("a", reserved=2), borrower, capacity=2)
    grid.submit("low").submit("high").run(until=100).submit("a", 2).run(until=150)
    grid.applications.cancel("a", 1)
    assert grid.run(until=1000).evicted_tasks == ["low:1"]


def test_the_notice_of_the_longest_task_is_withdrawn_first():
    grid = Scenario(tenant("a", reserved=2), tenant("b"), tenant("c"), capacity=2)
    grid.submit("b").run(until=1000).submit("c").run(until=1100).submit("a", 2).run(until=1150)
    grid.applications.cancel("a", 1)
    assert grid.run(until=2000).evicted_tasks == ["c:1"]
