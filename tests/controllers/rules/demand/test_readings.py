"""Pools whose queue is read for them: busy workers stay, surplus ones leave, and a failed reading holds."""

import pytest

from sublet.api.envelope import Envelope
from sublet.api.events import QueueDepth, ReadFailure, ReplicaChange
from sublet.controllers.ledger.external.depths import FAILOVER_S
from sublet.simulation.replay import replay
from sublet.simulation.simulate import SimulationOptions
from tests.scenario import GRACE, IDLE_AFTER, KILL_AFTER, policy, pool, tenant
from tests.status_scenario import StoredPolicyScenario

SOURCES = [{"redis": {"url": "redis://redis", "list": "work"}}]
REFUSED = ReadFailure(reason="AccessDenied", message="The password was refused.")


def reading(waiting, running=None, **fields):
    return QueueDepth(tenant="a", pool="a", waiting=waiting, running=running, **{"validFor": 10_000} | fields)


def grid_of(workers, *others, reserved=10, **spec):
    grid = StoredPolicyScenario(
        tenant("a", pool(sources=SOURCES, **spec), reserved=reserved), *others, capacity=10
    )
    return grid.tell(reading(workers)).run(until=100)


def names(grid):
    return sorted(pod.name for pod in grid.pods("a"))


def known(grid):
    return grid.condition_state("Pool", "a", "DemandKnown")


def test_busy_workers_stay_and_the_others_go_as_idle():
    grid = grid_of(5)
    busy = names(grid)[1:3]
    assert names(grid.tell(reading(0, 2, busy=busy)).run(until=1000)) == busy
    assert names(grid.tell(reading(0, 1, busy=busy[:1])).run(until=2000)) == busy[:1]
    assert not names(grid.tell(reading(0, 0, busy=[])).run(until=3000))


def test_a_reclaim_takes_idle_workers_first_and_gives_busy_ones_notice():
    grid = grid_of(10, tenant("b", reserved=8), reserved=2)
    busy = names(grid)[:8]
    grid.tell(reading(0, 8, busy=busy)).run(until=101).submit("b", 3).run(until=100 + GRACE)
    assert names(grid) == busy
    assert [notice.worker in busy for notice in grid.served] == [True]
    assert grid.run(until=105 + GRACE + KILL_AFTER).workers == {"a": 7, "b": 3}


def test_a_worker_that_the_next_reading_shows_busy_is_not_reclaimed_as_idle():
    grid = grid_of(10, tenant("b", reserved=8), reserved=2)
    everyone = names(grid)
    grid.tell(reading(0, 9, busy=everyone[1:])).run(until=110).submit("b", 1).run(until=110.5)
    assert names(grid.tell(reading(0, 10, busy=everyone)).run(until=105 + GRACE)) == everyone
    assert len(grid.served) == 1


def test_where_the_queue_cannot_tell_surplus_workers_leave_with_their_own_grace():
    grid = grid_of(10)
    grid.cluster.linger = lambda pod: 25
    grid.tell(reading(6)).run(until=130).tell(reading(0))
    assert grid.run(until=100 + IDLE_AFTER + 24).workers == {"a": 10}
    assert grid.run(until=100 + IDLE_AFTER + 26).workers == {"a": 6}
    assert grid.run(until=130 + IDLE_AFTER + 26).workers == {"a": 0}
    assert not grid.evictions


def test_one_low_reading_stops_no_more_workers_than_were_surplus_all_along():
    grid = grid_of(10).tell(reading(9)).run(until=99 + IDLE_AFTER).tell(reading(0))
    assert grid.run(until=110 + IDLE_AFTER).workers == {"a": 9}


def test_a_reclaim_from_an_empty_queue_that_cannot_tell_gives_notice():
    grid = grid_of(10, tenant("b", reserved=8), reserved=2).tell(reading(0)).submit("b", 2)
    assert grid.run(until=110).workers == {"a": 10, "b": 0}
    assert len(grid.served) == 2


def test_a_worker_that_is_known_to_be_busy_is_not_shed_with_those_that_may_be():
    grid = grid_of(5)
    busy = names(grid)[-2:]
    assert names(grid.tell(reading(0, busy=busy, othersIdle=False)).run(until=1000)) == busy


def test_consumers_that_rebalance_shrink_while_busy_and_idle_ones_go_first():
    grid = grid_of(6)
    busy = names(grid)[2:]
    grid.tell(reading(3, busy=busy, rebalances=True)).run(until=105 + IDLE_AFTER)
    assert len(names(grid)) == 3
    assert set(names(grid)) < set(busy)


@pytest.mark.parametrize("is_named", [True, False])
def test_a_trickle_of_messages_does_not_keep_the_workers_of_a_burst(is_named):
    grid = grid_of(5)
    for turn in range(20):
        workers = names(grid)
        busy = [workers[turn % len(workers)]] if is_named else []
        grid.tell(reading(0, 1, busy=busy, othersIdle=is_named)).run(until=105 + 10 * turn)
        assert set(busy) <= set(names(grid))
        grid.tell(reading(0, 0, busy=[])).run(until=110 + 10 * turn)
    assert grid.workers == {"a": 1}
    assert not grid.evictions


def test_a_consumer_with_lag_goes_only_as_surplus_with_its_own_grace_and_no_eviction():
    grid = grid_of(4, tasks_per_worker=1)
    grid.cluster.linger = lambda pod: 25
    busy = names(grid)
    assert names(grid.tell(reading(4, busy=busy, rebalances=True)).run(until=1000)) == busy
    grid.tell(reading(3, busy=busy, rebalances=True))
    assert grid.run(until=1000 + IDLE_AFTER + 24).workers == {"a": 4}
    assert grid.run(until=1000 + IDLE_AFTER + 26).workers == {"a": 3}
    assert not grid.evictions
    assert not grid.served


@pytest.mark.parametrize("rebalances", [False, True])
def test_a_lowered_maximum_takes_the_workers_that_are_known_to_be_busy_last(rebalances):
    grid = grid_of(5)
    busy = names(grid)[::4]
    grid.tell(reading(50, busy=busy, othersIdle=False, rebalances=rebalances)).run(until=110)
    grid.change_policy(tenant("a", pool(sources=SOURCES, max_replicas=2), reserved=10))
    assert names(grid.run(until=200)) == busy


def test_a_reclaimed_worker_that_an_old_reading_shows_idle_has_time_to_finish_a_message():
    grid = grid_of(10, tenant("b", reserved=8), reserved=2)
    grid.cluster.linger = lambda pod: 25
    grid.tell(reading(0, 9, busy=names(grid)[1:])).run(until=130).submit("b", 1)
    assert grid.run(until=130 + 25).workers == {"a": 10, "b": 0}
    assert grid.run(until=130 + 30).workers == {"a": 9, "b": 1}


def test_a_rollout_replaces_a_consumer_that_is_never_idle():
    grid = grid_of(1)
    [old] = names(grid)
    grid.tell(reading(0, 1, busy=[old])).run(until=110).change_deployment("a", revision="2", rolling=True)
    assert old in names(grid.run(until=105 + GRACE))
    assert old not in names(grid.run(until=1000))


@pytest.mark.parametrize("drains", [False, True])
def test_a_failed_reading_keeps_every_worker_until_the_next_good_one(drains):
    grid = grid_of(5, drains_on_sigterm=drains).tell(reading(0, 0, busy=[])).run(until=130)
    assert grid.tell(reading(1, failure=REFUSED)).run(until=5000).workers == {"a": 5}
    assert known(grid) == ("False", "AccessDenied")
    assert grid.tell(reading(0, 0, busy=[])).run(until=5200).workers == {"a": 0}
    assert known(grid) == ("True", "Reported")


def test_a_failure_starts_no_worker_but_the_other_sources_do():
    grid = grid_of(0).tell(reading(1, failure=REFUSED))
    assert grid.run(until=200).workers == {"a": 0}
    partial = REFUSED.model_copy(update={"counted": 4})
    assert grid.tell(reading(4, failure=partial)).run(until=300).workers == {"a": 4}


def test_a_silent_poller_holds_the_pool_at_once_and_is_reported_after_a_failover_would_be_over():
    grid = grid_of(5).tell(reading(0, 0, busy=[], validFor=10))
    assert known(grid.run(until=109 + FAILOVER_S)) == ("True", "Reported")
    assert known(grid.run(until=120 + FAILOVER_S)) == ("False", "DepthSilent")
    assert "observer or your bridge" in grid.condition("Pool", "a", "DemandKnown")["message"]
    assert grid.run(until=1_000_000).workers == {"a": 5}


def test_a_deployment_that_is_taken_over_keeps_its_workers_until_its_queue_is_read():
    grid = StoredPolicyScenario(tenant("a", pool(sources=SOURCES), reserved=10), capacity=10)
    assert grid.change_deployment("a", gated=False, replicas=4).run(until=1000).workers == {"a": 4}
    assert known(grid) == ("False", "NotReadYet")
    busy = names(grid)[:1]
    assert names(grid.tell(reading(0, 1, busy=busy)).run(until=1200)) == busy


def test_removing_the_sources_drops_their_last_reading():
    grid = grid_of(5)
    late = grid.engine.record("test", reading(7))
    grid.run(until=101).change_policy(tenant("a", reserved=10)).run(until=102).engine.deliver(late)
    assert grid.run(until=20_000).workers == {"a": 0}
    assert known(grid) == ("True", "Reported")


def test_busy_consumers_that_drain_on_sigterm_make_way_for_an_equal_borrower():
    grid = grid_of(10, tenant("b", reserved=2), reserved=2, drains_on_sigterm=True)
    grid.tell(reading(50, 10, busy=names(grid))).submit("b", 10)
    assert grid.run(until=200).workers == {"a": 5, "b": 5}


@pytest.mark.xfail(strict=True, reason="Fairness evicts nobody, and no reading shows a gap between tasks.")
def test_consumers_that_are_busy_at_every_reading_make_way_for_an_equal_borrower():
    grid = grid_of(10, tenant("b", reserved=2), reserved=2)
    grid.tell(reading(50, 10, busy=names(grid))).submit("b", 10)
    assert grid.run(until=1000).workers == {"a": 5, "b": 5}


def test_busy_consumers_that_drain_on_sigterm_keep_to_a_lowered_maximum():
    grid = grid_of(5, drains_on_sigterm=True)
    grid.tell(reading(50, 5, busy=names(grid))).run(until=110)
    grid.change_policy(
        tenant("a", pool(sources=SOURCES, drains_on_sigterm=True, max_replicas=2), reserved=10)
    )
    assert grid.run(until=200).workers == {"a": 2}


def test_a_replay_keeps_the_worker_that_the_recording_names_as_busy():
    readings = {1: reading(3), 20: reading(0, 3, busy=["x", "y", "z"]), 30: reading(0, 1, busy=["y"])}
    recorded, log = [Envelope(str(time), "test", time, each) for time, each in readings.items()], []
    replay(
        policy(tenant("a", pool(sources=SOURCES)), capacity=4), recorded, SimulationOptions(), 500, log.append
    )
    changes = [each.event for each in log if isinstance(each.event, ReplicaChange)]
    assert sorted(worker for change in changes for worker in change.remove) == ["x", "z"]
