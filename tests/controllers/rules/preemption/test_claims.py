"""A claimant gets its reserved room back, by its deadline and with no more force than it takes."""

import pytest

from sublet.api.events import Eviction, TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.scaler.pod_health.pool import READY_FOR_S
from tests.scenario import GAP, GRACE, KILL_AFTER, LONG, POD_START, Scenario, node, pool, tenant

DEADLINE = 100 + GRACE


def all_lent(cores, **grid):
    """At 100 s, A has borrowed all of B's cores, and has as many tasks waiting."""
    grid = Scenario(tenant("a"), tenant("b", reserved=cores), capacity=cores, **grid)
    return grid.submit("a", 2 * cores).run(until=100)


def test_a_claim_evicts_as_many_as_it_needs_and_only_once():
    grid = Scenario(tenant("a", reserved=10), tenant("b", reserved=10), capacity=20)
    grid.submit("a", 40).run(until=100).submit("b", 5).run(until=5000)
    assert grid.times(Eviction) == [DEADLINE] + [DEADLINE + POD_START] * 4
    assert grid.workers == {"a": 15, "b": 5}
    assert grid.pods_started() == 25


def test_a_claimant_gets_free_room_then_idle_workers_room_and_serves_notice_for_the_rest():
    grid = Scenario(tenant("a"), tenant("b", reserved=4), capacity=4)
    grid.submit("a", seconds=[90, LONG, LONG]).run(until=100).submit("b", 3).run(until=1000)
    assert grid.starts("b") == [100 + POD_START, 100 + POD_START, DEADLINE + POD_START]
    assert len(grid.served) == 1


def test_a_worker_that_is_still_starting_yields_like_an_idle_one():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), capacity=2).submit("a", 2).run(until=2)
    assert grid.submit("b", 2).run(until=100).starts("b") == [2 + POD_START] * 2
    assert not grid.served


def test_a_claimant_has_its_cores_at_the_deadline_though_no_event_ever_comes_again():
    grid = all_lent(2).submit("b", 2)
    grid.applications.unsaid = {TaskStarted, TaskFinished}
    assert grid.run(until=DEADLINE - 1).workers == {"a": 2, "b": 0}
    assert grid.run(until=DEADLINE).workers == {"a": 1, "b": 1}
    assert grid.run(until=DEADLINE + POD_START + READY_FOR_S).workers == {"a": 0, "b": 2}


def test_an_evicted_task_is_open_again_though_no_finish_comes():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), capacity=2).submit("a", 2).run(until=100)
    grid.applications.unsaid = {TaskFinished}
    assert grid.submit("b", 2).run(until=1000).workers == {"a": 0, "b": 2}
    grid.tell(TaskFinished(task="b:1", tenant="b"), TaskFinished(task="b:2", tenant="b")).run(until=2000)
    assert grid.workers == {"a": 2, "b": 0}


def test_an_eviction_does_not_use_up_a_tasks_attempts():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=1)
    grid.submit("a", seconds=500, max_attempts=1).run(until=100).submit("b", seconds=10).run(until=2000)
    outcomes = [each.outcome for each in grid.events(TaskFinished, task="a:1")]
    assert outcomes == ["evicted", "succeeded"]


def test_the_grace_is_the_claimants_own():
    grid = Scenario(tenant("a", grace=1000), tenant("b", reserved=1, grace=20), capacity=1)
    grid.submit("a").run(until=100).submit("b").run(until=2000)
    assert [notice.deadline.timestamp() for notice in grid.served] == grid.times(Eviction) == [120]


def test_a_victim_that_asks_for_an_hour_is_killed_after_kill_after():
    grid = all_lent(1)
    grid.cluster.linger = lambda pod: 3600
    assert grid.submit("b").run(until=5000).starts("b") == [DEADLINE + KILL_AFTER + POD_START]


def test_a_victims_replacement_never_takes_the_room():
    grid = Scenario(tenant("a"), tenant("b", pool(size=2), reserved=2), nodes=[node("n", 2)])
    grid.cluster.linger = lambda pod: 20 if pod.name == grid.worker_of("a:1") else 0
    grid.submit("a", 10).run(until=100).submit("b").run(until=1000)
    assert grid.starts("b") == [DEADLINE + 20 + POD_START]
    assert grid.pods_started() == 3


def test_freed_cores_are_collected_for_a_claimants_larger_worker():
    grid = Scenario(tenant("a"), tenant("b", pool(size=2), reserved=2), capacity=2)
    grid.submit("a", seconds=[50] + [100] * 100).run(until=60).submit("b").run(until=1000)
    assert grid.starts("b") == [155 + GAP + POD_START]
    assert not grid.evictions


def test_a_claimant_takes_nothing_that_is_collected_for_another():
    grid = Scenario(tenant("a"), tenant("b", pool(size=2), reserved=2), tenant("c", reserved=1), capacity=3)
    grid.submit("a", seconds=[115, LONG, LONG]).run(until=100).submit("b").run(until=150)
    grid.submit("c").run(until=1000)
    assert grid.starts("b") == [DEADLINE + POD_START]
    assert grid.starts("c") == [150 + GRACE + POD_START]


def test_a_claimant_takes_nothing_that_a_lend_limit_keeps():
    grid = Scenario(
        tenant("a", reserved=1, lend_limit=0), tenant("b", reserved=1), tenant("c", reserved=1), capacity=3
    )
    grid.submit("c", 5).run(until=100).submit("b").run(until=1000)
    assert grid.workers == {"a": 0, "b": 1, "c": 1}
    assert grid.starts("b") == [DEADLINE + POD_START]


def test_a_tenant_claims_nothing_beyond_its_reservation():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=4).submit("a", 4).run(until=100)
    assert grid.submit("b", 4).run(until=5000).workers == {"a": 3, "b": 1}


def test_each_of_two_claimants_waits_its_own_grace():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), tenant("c", reserved=2), capacity=4)
    grid.submit("a", 10).run(until=100).submit("b", 2).run(until=200).submit("c", 2).run(until=1000)
    assert grid.starts("b") == [DEADLINE + POD_START, DEADLINE + 2 * POD_START]
    assert grid.starts("c") == [200 + GRACE + POD_START, 200 + GRACE + 2 * POD_START]
    assert (len(grid.served), len(grid.withdrawn)) == (4, 0)


@pytest.mark.parametrize("period", [2, 50])
def test_demand_that_flickers_does_not_start_the_grace_again(period):
    grid = all_lent(2).submit("b")
    for time in range(100, DEADLINE - period, period):
        grid.tell(TaskSubmitted(task=str(time), tenant="b")).run(until=time + period / 2)
        grid.tell(TaskFinished(task=str(time), tenant="b", outcome="cancelled")).run(until=time + period)
    assert grid.run(until=1000).starts("b") == [DEADLINE + POD_START]
    assert len(grid.evictions) == 1


def test_a_claimant_takes_a_marked_worker_that_finishes_together_with_one_of_its_victims():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), tenant("c"), capacity=6)
    grid.submit("a", seconds=[150, LONG, 150, 150, 150, 150]).run(until=50)
    grid.submit("b", 2).run(until=100).submit("c", 2).run(until=1000)
    assert grid.starts("b") == [POD_START + 150 + POD_START] * 2
    assert grid.workers == {"a": 1, "b": 2, "c": 2}
    assert not grid.evictions
