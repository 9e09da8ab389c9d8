"""Whose workers a claimant takes."""

from collections import Counter

from sublet.api.events import Eviction, Notice, TaskFinished, TaskStarted
from sublet.controllers.actuator.pods.departures import BUDGET_PATIENCE_S
from tests.scenario import GRACE, LONG, POD_START, Scenario, node, pool, tenant


def test_a_partly_borrowed_worker_is_evicted_once_and_not_claimed_back():
    grid = Scenario(tenant("a", pool(size=4), reserved=6), tenant("b", reserved=6), capacity=12)
    grid.submit("a", 2).submit("b", 4).run(until=100).submit("b", 2).run(until=5000)
    assert [eviction.tenant for eviction in grid.evictions] == ["a"]
    assert grid.workers == {"a": 1, "b": 6}
    assert len(grid.served) == 1


def test_nobody_is_evicted_for_a_worker_that_would_still_not_fit():
    names = [f"n{n}" for n in range(4)]
    grid = Scenario(
        tenant("a", pool(size=6), reserved=24),
        tenant("b", pool(size=8), reserved=8),
        tenant("c"),
        nodes=[node(name, 8) for name in names],
    )
    grid.submit("a", 4).run(until=10).submit("c", 800, seconds=100).run(until=100)
    assert grid.nodes_of("c") == dict.fromkeys(names, 2)
    grid.submit("b").run(until=1000)
    assert not grid.served
    assert grid.warnings == {"NoVictims"}
    assert len(grid.starts("c")) == 8 * 10


def test_a_tenant_within_its_reservation_loses_nothing_however_empty_its_workers():
    grid = Scenario(
        tenant("a", pool(concurrency=2), reserved=2),
        tenant("b", reserved=1),
        tenant("c", reserved=1),
        capacity=4,
    )
    grid.submit("b", 2).run(until=10).submit("a", seconds=[10, LONG, 10, LONG]).run(until=100)
    assert grid.submit("c").run(until=1000).workers == {"a": 2, "b": 1, "c": 1}
    assert [notice.tenant for notice in grid.served] == ["b"]


def test_task_priority_shields_no_borrower_from_another():
    grid = Scenario(tenant("a"), tenant("b", reserved=4), tenant("c"), capacity=8)
    grid.submit("a", 10, priority=2**31 - 1).submit("c", 10).run(until=100).submit("b", 4).run(until=1000)
    assert Counter(eviction.tenant for eviction in grid.evictions) == {"a": 2, "c": 2}


def test_victims_come_from_tenants_above_their_share_though_others_would_lose_less():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), tenant("c"), capacity=6)
    grid.submit("a", 4).run(until=90).submit("c", 2).run(until=100).submit("b", 2).run(until=1000)
    assert [eviction.tenant for eviction in grid.evictions] == ["a", "a"]


def test_inside_a_tenant_the_lowest_priority_goes_though_it_has_run_longest():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=3)
    grid.submit("a", priority=-1).run(until=50).submit("a", 2).run(until=100)
    assert grid.submit("b").run(until=1000).evicted_tasks == ["a:1"]


def test_among_equals_the_least_work_is_lost():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), capacity=4)
    for time in (20, 40, 60, 100):
        grid.submit("a").run(until=time)
    assert grid.submit("b", 2).run(until=1000).evicted_tasks == ["a:3", "a:4"]


def test_between_tenants_the_least_work_is_lost_whatever_the_priorities():
    # D's backlog leaves both A and C above their shares.
    grid = Scenario(tenant("a"), tenant("b", reserved=1), tenant("c"), tenant("d"), capacity=4)
    grid.submit("a", 2).run(until=50).submit("c", 2, priority=9).run(until=100)
    grid.submit("d", 5).submit("b").run(until=1000)
    assert [eviction.tenant for eviction in grid.evictions] == ["c"]


def test_work_lost_to_an_earlier_eviction_counts():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), capacity=2)
    grid.submit("a", priority=0).submit("a", seconds=1200, priority=1).run(until=1000)
    grid.once(TaskFinished, lambda finish: grid.applications.give(finish.worker), task="a:2")
    grid.submit("b", seconds=100).run(until=1400)
    # a:1 has run for less time than a:3, but it has already lost 20 minutes.
    assert grid.times(TaskStarted, task="a:3") == [1205]
    assert grid.times(TaskStarted, task="a:1") == [POD_START, 1290]
    assert [eviction.tasks for eviction in grid.submit("b").run(until=2000).evictions] == [["a:1"], ["a:3"]]


def test_one_big_victim_serves_rather_than_several_small_ones():
    grid = Scenario(
        tenant("a", pool("big", size=4), pool("small")), tenant("b", pool(size=4), reserved=4), capacity=8
    )
    grid.submit("big").run(until=50).submit("small", 4).run(until=100).submit("b").run(until=1000)
    assert grid.evicted_tasks == ["big:1"]


def test_victims_share_a_node_when_the_claimants_worker_needs_the_room_of_several():
    grid = Scenario(tenant("a"), tenant("b", pool(size=2), reserved=2), nodes=[node("n1", 2), node("n2", 2)])
    for priority in (0, 2, 1, 3):
        grid.submit("a", priority=priority)
    grid.run(until=100).submit("b").run(until=1000)
    assert Counter(eviction.node for eviction in grid.evictions) == {grid.pods("b")[0].node: 2}


def test_victims_are_where_the_claimant_can_run():
    grid = Scenario(
        tenant("a"),
        tenant("b", pool(node_selector={"disk": "ssd"}), reserved=1),
        nodes=[node("slow", 3), node("fast", 1, labels={"disk": "ssd"})],
    )
    grid.submit("a", 4).run(until=100).submit("b").run(until=1000)
    assert [eviction.node for eviction in grid.evictions] == ["fast"]
    assert grid.starts("b") == [100 + GRACE + POD_START]


def test_a_disruption_budget_that_refuses_means_another_victim_with_a_whole_grace():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=2)
    grid.submit("a", priority=0).submit("a", priority=1).run(until=100)
    protected, other = grid.worker_of("a:1"), grid.worker_of("a:2")
    grid.cluster.protect(f"default/{protected}")
    grid.submit("b").run(until=2000)
    assert [(notice.worker, notice.reason) for notice in grid.withdrawn] == [(protected, "DisruptionBudget")]
    [noticed_at] = grid.times(Notice, worker=other)
    assert grid.times(Eviction, worker=other) == [noticed_at + GRACE]
    assert [pod.name for pod in grid.pods("a")] == [protected]
    assert grid.workers == {"a": 1, "b": 1}


def test_an_eviction_that_is_repeated_after_a_budget_has_undone_it_takes_no_worker():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=2)
    grid.submit("a", priority=0).submit("a", priority=1).run(until=100)
    key = f"default/{grid.worker_of('a:1')}"
    grid.cluster.protect(key)
    grid.submit("b").run(until=2000)

    grid.cluster.protect(key, False)
    grid.engine.inboxes["scaler"].append(next(each for each in grid.log if isinstance(each.event, Eviction)))
    grid.run(until=3000)

    assert key in grid.cluster.pods


def test_the_only_victim_goes_after_a_second_grace_whatever_its_disruption_budget_says():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=1).submit("a").run(until=100)
    victim = f"default/{grid.worker_of('a:1')}"
    grid.cluster.protect(victim)
    assert grid.submit("b").run(until=100 + 2 * GRACE).workers == {"a": 1, "b": 0}
    assert grid.run(until=100 + 2 * GRACE + BUDGET_PATIENCE_S).workers == {"a": 0, "b": 1}
