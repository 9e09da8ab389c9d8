"""Fairness over time: who has borrowed least of late, for their weight, has the next free room."""

import pytest

from sublet.controllers.scaler.quota.history import HALF_LIFE_S, PERIOD_S, UseHistory
from sublet.simulation.engine import SMALL_WORLD_STEPS
from tests.scenario import Scenario, department, gpus, node, pool, tenant


def borrower(name, **spec):
    return tenant(name, pool(size=4), reserved=0, **spec)


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("weight", [100, 1, 0.01])
def test_a_borrower_has_the_next_turn_after_one_that_has_borrowed_for_long(names, weight):
    first, late = names
    grid = Scenario(borrower(first), borrower(late, weight=weight), capacity=4)
    grid.submit(first, 20, seconds=60).run(until=400).submit(late, seconds=60).run(until=500)
    assert len(grid.starts(late)) == 1
    assert not grid.served


def turns(names, *, restart_at=None):
    grid = Scenario(*map(borrower, names), capacity=4)
    for number, name in enumerate(names, 1):
        grid.submit(name, 30, seconds=100).run(until=number * 10)
    if restart_at:
        grid.run(until=restart_at).restart_scaler()
    grid.run(until=2000)
    assert not grid.served
    return [grid.starts(name) for name in names]


def test_equals_take_turns_and_renaming_them_changes_nothing():
    starts = turns("abc")
    assert min(map(len, starts)) >= 4
    assert starts == turns("cba") == turns("bca")


def test_a_restart_changes_no_turn():
    assert turns("abc", restart_at=750) == turns("abc")


def test_what_was_borrowed_before_a_restart_still_counts():
    grid = Scenario(tenant("a", pool(idle_after=0)), tenant("b"), capacity=10)
    grid.submit("a", 10, seconds=3600).run(until=3900).restart_scaler()
    assert grid.submit("a", 10).submit("b", 10).run(until=3960).workers == {"a": 3, "b": 7}


def test_turns_are_in_proportion_to_the_weights():
    grid = Scenario(borrower("a"), borrower("b", weight=3), capacity=4)
    grid.submit("a", 60, seconds=290).submit("b", 60, seconds=290).run(until=4 * 3600)
    assert len(grid.starts("b")) / len(grid.starts("a")) == pytest.approx(3, abs=0.6)


def test_departments_take_turns_however_many_teams_they_have():
    teams = [borrower(name, parent="research") for name in "abc"]
    grid = Scenario(department("research"), *teams, borrower("web"), capacity=4)
    for name in ("a", "b", "c", "web"):
        grid.submit(name, 30, seconds=290)
    grid.run(until=2 * 3600)
    starts = [len(grid.starts(name)) for name in "abc"]
    assert min(starts) >= 3
    assert len(grid.starts("web")) == pytest.approx(sum(starts), abs=2)


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("reserved", [0, 4])
def test_a_small_pool_has_a_turn_beside_its_tenants_big_one(names, reserved):
    big, small = names
    grid = Scenario(tenant("team", pool(big, size=4), pool(small), reserved=reserved), capacity=4)
    grid.submit(big, 20, seconds=60).run(until=100).submit(small, seconds=60).run(until=PERIOD_S + 100)
    assert len(grid.starts(small)) == 1
    assert not grid.served


def turns_beside_an_outsider(big_s, speech_s):
    """Two pools take turns with their department's GPUs, and the small one needs more cores for them."""
    pools = pool("big", size={"cpu": 2} | gpus(2)), pool("small", size={"cpu": 2} | gpus(1))
    grid = Scenario(
        department("research", reserved={"cpu": 6} | gpus(2)),
        tenant("vision", *pools, parent="research", reserved=0),
        tenant("speech", pool(size=2), parent="research", reserved=0),
        tenant("web", pool(size=2), reserved=0),
        capacity={"cpu": 8} | gpus(2),
    )
    grid.submit("big", 60, seconds=big_s).submit("speech", 60, seconds=speech_s).submit("web").run(until=100)
    return grid.submit("small", 60, seconds=300)


@pytest.mark.parametrize(
    ("big_s", "speech_s"),
    [
        pytest.param(310, 1500, id="a sibling has yet to finish"),
        pytest.param(200, 1000, id="the sibling's room is free first"),
        pytest.param(130, 700, id="the outsider has yet to finish"),
    ],
)
def test_a_turn_that_needs_two_workers_evicts_no_outsider_when_the_first_finishes(big_s, speech_s):
    grid = turns_beside_an_outsider(big_s, speech_s).run(until=2400)
    assert grid.starts("small")
    assert not grid.served


@pytest.mark.xfail(strict=True, reason="A turn waits for an outsider's task only until that is an hour old.")
def test_a_turn_evicts_no_outsider_with_a_long_task():
    assert not turns_beside_an_outsider(130, 700).run(until=2 * HALF_LIFE_S).served


def test_a_turn_in_a_teams_own_reservation_evicts_no_outsider():
    team = tenant("team", pool("big", size=4), pool("small"), reserved=4)
    grid = Scenario(team, tenant("web", reserved=0), capacity=4)
    grid.submit("small", seconds=[400, 400, 400, 1500] + [400] * 30).run(until=10).submit("big", seconds=100)
    grid.submit("web", 30, seconds=1000).run(until=HALF_LIFE_S)
    assert grid.starts("big")
    assert not grid.served


def test_a_pool_that_has_all_it_needs_is_not_removed_and_refilled_for_its_equals_turn():
    team = tenant("team", pool("big", size=4), pool("small", max_replicas=3), reserved=5)
    grid = Scenario(team, tenant("web", reserved=2), capacity=7)
    grid.engine.step_limit = SMALL_WORLD_STEPS
    grid.submit("web", 30, seconds=1000).submit("small", seconds=[200] * 2 + [400] * 30).run(until=10)
    grid.submit("big", seconds=100).run(until=HALF_LIFE_S)
    assert grid.starts("big")
    assert grid.pods_started() < 20


def test_a_departments_gpu_worker_waits_for_the_turn_that_leaves_it_cores():
    grid = Scenario(
        department("research", reserved={"cpu": 4} | gpus(1)),
        tenant("speech", pool("big", size=3), pool("small", size=2), parent="research", reserved=3),
        tenant("vision", pool(size={"cpu": 2} | gpus(1)), parent="research", reserved=0),
        tenant("web", pool(size=2), reserved=0, weight=100),
        capacity={"cpu": 6} | gpus(1),
    )
    grid.submit("web").run(until=5).submit("big", 9, seconds=1000).run(until=10)
    grid.submit("vision").run(until=100).submit("small", 9, seconds=1000).run(until=1100)
    assert grid.workers == {"big": 0, "small": 1, "vision": 1, "web": 1}
    assert not grid.served


def test_a_sibling_does_not_claim_the_pod_slot_that_a_starving_pools_turn_has_freed():
    grid = Scenario(
        department("research", reserved=5),
        tenant("speech", parent="research", reserved=3),
        tenant("text", pool(max_replicas=1), parent="research", reserved=0, weight=100),
        tenant("vision", pool(size=3), parent="research", reserved=0),
        nodes=[node("crowded", {"cpu": 6, "pods": 4}), node("tiny", 0.5)],
    )
    grid.submit("speech", 3).submit("text", 60, seconds=700).run(until=10)
    grid.submit("speech", 60, seconds=700).submit("vision", seconds=100).run(until=2 * HALF_LIFE_S)
    assert grid.starts("vision")
    assert not grid.served


def test_no_timer_runs_while_nobody_waits():
    grid = Scenario(borrower("a"), capacity=4).submit("a").run(until=1000)
    assert grid.engine.controllers["scaler"].next_deadline() is None


def test_the_average_halves_in_a_half_life_and_changes_only_with_the_period():
    history = UseHistory({})
    history.record("a", 1, 0)
    history.record("a", 0, HALF_LIFE_S)
    times = (HALF_LIFE_S, HALF_LIFE_S + PERIOD_S - 1, 2 * HALF_LIFE_S, 20 * HALF_LIFE_S)
    assert [history.recent("a", time) for time in times] == [0.5, 0.5, 0.25, 0]


def test_minimums_that_do_not_all_fit_take_no_turns():
    pools = [pool(name, size=4, min_replicas=1) for name in "ab"]
    grid = Scenario(tenant("team", *pools, reserved=5), capacity=5).run(until=2 * HALF_LIFE_S)
    assert grid.pods_started() == 1
