"""Pools that report only the depth of their queue, and so shrink late unless their workers drain."""

import pytest

from sublet.api.events import (
    Eviction,
    Notice,
    QueueDepth,
    TaskFinished,
    TaskStarted,
    TaskSubmitted,
    WorkerChanged,
)
from sublet.controllers.framework.controller import Resync
from tests.scenario import GRACE, IDLE_AFTER, KILL_AFTER, POD_START, Scenario, pool, tenant


def depth(waiting, running=None):
    return QueueDepth(tenant="a", pool="a", waiting=waiting, running=running)


def test_a_depth_replaces_the_count_and_no_worker_goes_until_it_is_zero():
    grid = Scenario(tenant("a", reserved=10), capacity=10).tell(
        TaskSubmitted(task="t", tenant="a"), depth(4, 2)
    )
    assert grid.run(until=10).workers == {"a": 6}
    assert grid.tell(depth(0, 1)).run(until=500).workers == {"a": 6}
    assert grid.tell(depth(0, 0)).run(until=500 + IDLE_AFTER).workers == {"a": 0}


def test_an_older_depth_that_comes_late_is_ignored():
    grid = Scenario(tenant("a", reserved=10), capacity=10)
    older = grid.engine.record("test", depth(9))
    grid.run(until=10).tell(depth(2)).engine.deliver(older)
    assert grid.run(until=20).workers == {"a": 2}


def test_a_depth_with_nothing_running_frees_the_workers_from_before_sublet():
    grid = Scenario(tenant("a", reserved=10), capacity=10).change_deployment("a", gated=False, replicas=4)
    assert grid.run(until=10).tell(depth(0)).run(until=500).workers == {"a": 4}
    assert grid.tell(depth(0, 0)).run(until=500 + IDLE_AFTER).workers == {"a": 0}


def draining(linger_s, *others):
    grid = Scenario(tenant("a", pool(drains_on_sigterm=True), reserved=2), *others, capacity=10)
    grid.cluster.linger = lambda pod: linger_s
    return grid.tell(depth(10)).run(until=100)


def test_a_pool_that_drains_shrinks_while_busy_once_it_has_been_too_large_for_idle_after():
    grid = draining(20).tell(depth(3))
    assert grid.run(until=100 + IDLE_AFTER + 19).workers == {"a": 10}
    assert grid.run(until=100 + IDLE_AFTER + 20).workers == {"a": 3}
    assert grid.tell(depth(0)).run(until=1000).workers == {"a": 0}
    assert not grid.evictions


def test_a_pool_that_drains_gives_an_equal_borrower_its_share():
    grid = draining(20, tenant("b", reserved=2)).submit("b", 10)
    assert grid.run(until=125).workers == {"a": 5, "b": 5}


def with_a_proven_claimant(linger_s):
    grid = Scenario(
        tenant("a", pool(drains_on_sigterm=True), reserved=2), tenant("b", reserved=8), capacity=10
    )
    grid.cluster.linger = lambda pod: linger_s if pod.deployment == "a" else 0
    return grid.submit("b", seconds=1).run(until=10).tell(depth(10)).run(until=100)


def test_its_notice_is_the_signal_and_cannot_be_withdrawn():
    grid = with_a_proven_claimant(50).submit("b", 4).run(until=110)
    assert grid.times(Notice) == grid.times(WorkerChanged, tenant="a", reason="Terminating") == [100] * 4
    grid.applications.cancel("b", 4)
    assert grid.run(until=1000).times(WorkerChanged, tenant="a", state="gone") == [150] * 4
    assert not grid.withdrawn + grid.evictions


def test_a_signalled_worker_that_outlasts_its_grace_is_evicted_and_killed():
    grid = with_a_proven_claimant(9999).submit("b", 4).run(until=1000)
    assert grid.times(Eviction) == [100 + GRACE] * 4
    assert grid.times(WorkerChanged, tenant="a", state="gone") == [100 + GRACE + KILL_AFTER] * 4


def test_only_one_worker_is_signalled_until_the_claimant_has_had_a_ready_pod():
    grid = draining(50, tenant("b", reserved=8)).submit("b", 4).run(until=1000)
    assert grid.times(WorkerChanged, reason="Terminating") == grid.times(Notice) == [100, 155, 155, 155]


def test_a_pool_that_drains_and_reports_its_starts_still_loses_idle_workers_first():
    grid = Scenario(tenant("a", pool(drains_on_sigterm=True), reserved=4), capacity=4)
    grid.submit("a", seconds=[10, 10, 900, 900]).run(until=200)
    assert {pod.name for pod in grid.pods("a")} == {each.worker for each in grid.events(TaskStarted)[2:]}
    assert not grid.events(TaskFinished, outcome="evicted")


@pytest.mark.xfail(strict=True, reason="SIGTERM cannot be withdrawn, so it waits for the trial pod.")
def test_a_trial_adds_only_a_pods_start_though_the_victims_notice_is_the_signal():
    grid = draining(9999, tenant("b", reserved=8)).submit("b", 4).run(until=1000)
    assert max(grid.starts("b")) <= 100 + GRACE + 2 * (KILL_AFTER + POD_START)


@pytest.mark.parametrize("disturbance", ["status", "policy"])
def test_neither_a_resync_nor_another_tenants_change_keeps_a_pool_that_drains_from_shrinking(disturbance):
    grid, own = draining(20).tell(depth(3)), tenant("a", pool(drains_on_sigterm=True), reserved=2)
    for time in range(130, 100 + IDLE_AFTER + 20, 30):
        grid.run(until=time)
        if disturbance == "policy":
            grid.change_policy(own, tenant("b", weight=time))
        for inbox in grid.engine.inboxes.values():
            inbox.append(Resync())
    assert grid.run(until=100 + IDLE_AFTER + 20).workers["a"] == 3
