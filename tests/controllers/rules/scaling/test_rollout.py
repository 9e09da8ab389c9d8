"""Which workers make way for a new template. What Kubernetes adds to that is tested on the real one."""

from collections import Counter

import pytest

from sublet.api.events import QueueDepth, TaskFinished, WorkerChanged
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.resources import thousandths
from tests.scenario import GRACE, LONG, POD_START, Scenario, pool, tenant


def roll(grid, **fields):
    return grid.change_deployment("a", revision="new", rolling=True, **fields)


def revisions(grid):
    return Counter(pod.revision or "old" for pod in grid.pods("a"))


def with_eight_idle(**spec):
    return Scenario(tenant("a", pool(min_replicas=8, **spec), reserved=8), capacity=8).run(until=100)


def test_idle_workers_are_replaced_a_quarter_at_a_time():
    grid = roll(with_eight_idle())
    assert revisions(grid.run(until=101)) == {"old": 6, "new": 2}
    assert revisions(grid.run(until=200)) == {"new": 8}


def test_an_idle_worker_that_is_given_a_task_as_it_is_warned_finishes_it():
    grid = roll(with_eight_idle()).run(until=100.5)
    worker = grid.events(WorkerChanged, reason="Draining")[0].worker
    grid.applications.give(worker, seconds=50)
    assert revisions(grid.run(until=300)) == {"new": 8}
    assert [each.outcome for each in grid.events(TaskFinished)] == ["succeeded"]


def test_busy_workers_finish_first():
    grid = Scenario(tenant("a", reserved=8), capacity=8).submit("a", 100, seconds=200).run(until=100)
    assert revisions(roll(grid).run(until=200)) == {"old": 8}
    assert revisions(grid.run(until=1200)) == {"new": 8}
    assert not grid.events(TaskFinished, outcome="evicted")


def test_a_template_that_never_gets_ready_stops_the_rollout():
    grid = with_eight_idle()
    grid.cluster.pod_start_s = LONG
    assert revisions(roll(grid).run(until=600)) == {"old": 6, "new": 2}
    assert revisions(grid.run(until=1000)) == {"old": 6, "new": 1}


def test_no_worker_makes_way_for_one_that_fits_no_node():
    grid = roll(with_eight_idle(), requests=thousandths({"pods": 1, "cpu": 9}))
    assert revisions(grid.run(until=150)) == {"old": 8}


def test_a_paused_rollout_retires_nobody():
    assert revisions(roll(with_eight_idle(), paused=True).run(until=1000)) == {"old": 8}


def with_only_a_depth(**spec):
    grid = Scenario(tenant("a", pool(**spec), reserved=8), capacity=8)
    return grid.tell(QueueDepth(tenant="a", pool="a", waiting=50)).run(until=100)


def test_workers_that_are_never_seen_idle_are_replaced_after_a_notice_and_their_own_grace():
    grid = with_only_a_depth()
    grid.cluster.linger = lambda pod: LONG
    grid.change_policy(tenant("a", reserved=8), kill_after=5)
    assert revisions(roll(grid).run(until=100 + GRACE + 29)) == {"old": 8}
    assert revisions(grid.run(until=100 + GRACE + 30)) == {"old": 6, "new": 2}
    assert revisions(grid.run(until=1000)) == {"new": 8}
    assert [each.reason for each in grid.served + grid.evictions] == ["Rollout"] * 16


def test_those_that_drain_on_sigterm_need_no_notice():
    grid = roll(with_only_a_depth(drains_on_sigterm=True))
    assert revisions(grid.run(until=200)) == {"new": 8}
    assert not grid.served + grid.evictions


def test_pausing_the_pool_withdraws_a_rollouts_notices():
    grid = roll(with_only_a_depth()).run(until=150).change_policy(tenant("a", pool(paused=True), reserved=8))
    assert revisions(grid.run(until=1000)) == {"old": 8}
    assert len(grid.withdrawn) == 2
    assert revisions(grid.change_policy(tenant("a", reserved=8)).run(until=2000)) == {"new": 8}


@pytest.mark.parametrize("drains", [False, True])
@pytest.mark.parametrize("ready_first", [False, True])
def test_the_undo_of_a_crashing_rollout_completes_with_only_a_depth(drains, ready_first):
    grid = with_only_a_depth(drains_on_sigterm=drains).change_deployment("a", revision="good", rolling=True)
    grid.run(until=1000).change_deployment("a", revision="bad")
    if ready_first:
        grid.run(until=1000 + (0 if drains else GRACE) + POD_START + 1)
    crash = Failure("CrashLoopBackOff", "back-off 10s restarting failed container")
    grid.cluster.start_failure = lambda pod: crash if pod.revision == "bad" else None
    for pod in [pod for pod in grid.pods("a") if pod.revision == "bad"]:
        grid.cluster.crash(f"default/{pod.name}", grid.engine.time)
    assert revisions(grid.run(until=1300))["good"] == 6
    assert revisions(grid.change_deployment("a", revision="good").run(until=1330)) == {"good": 8}
    assert all(pod.ready and not pod.draining for pod in grid.pods("a"))
