"""No busy worker is taken for idle, and none is kept for a week, because an event was lost or misdated."""

import pytest

from sublet.api.events import QueueDepth, ReplicaChange, TaskEnded, TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.units import to_datetime
from sublet.controllers.ledger.external.depths import SILENT_AFTER_S
from sublet.controllers.ledger.external.lost_starts import SET_ASIDE_AFTER_S
from tests.scenario import GRACE, IDLE_AFTER, KILL_AFTER, Scenario, pool, tenant
from tests.status_scenario import StoredPolicyScenario


def interrupted(grid):
    return grid.events(TaskFinished, outcome="evicted")


def losing(grid, kind, *, until):
    grid.applications.unsaid = {kind}
    grid.run(until=until).applications.unsaid = set()
    return grid


def with_a_lost_start(*others, at=21):
    """Both workers seem idle from second 30 on, and one runs a task until second 900."""
    grid = Scenario(tenant("a"), *others, capacity=2).submit("a", seconds=[25, 15]).run(until=at)
    return losing(grid.submit("a", seconds=900 - at), TaskStarted, until=at + 0.5)


def test_no_worker_is_idle_while_a_task_seems_to_wait():
    grid = with_a_lost_start()
    assert grid.run(until=899).workers == {"a": 2}
    assert grid.run(until=900 + IDLE_AFTER).workers == {"a": 0}
    assert not interrupted(grid)


def test_a_start_that_is_lost_just_before_a_worker_would_go_keeps_it():
    grid = with_a_lost_start(at=20 + IDLE_AFTER - 1)
    assert grid.run(until=899).workers == {"a": 2}


def test_a_claimant_gives_such_workers_notice():
    grid = with_a_lost_start(tenant("b", reserved=2)).run(until=100).submit("b", 2)
    assert (grid.run(until=100 + GRACE - 1).workers["a"], len(grid.served)) == (2, 2)
    assert grid.run(until=400).workers == {"a": 0, "b": 2}


def test_tasks_that_start_promptly_keep_no_idle_worker():
    grid = Scenario(tenant("a"), capacity=8).submit("a", 8, seconds=5)
    for second in range(20, 100, 2):
        grid.run(until=second).submit("a", seconds=1)
    assert grid.workers == {"a": 1}


def with_a_lost_finish(*pools):
    grid = Scenario(tenant("a", *pools), capacity=8).submit("a", seconds=10)
    return losing(grid, TaskFinished, until=30).submit("a", seconds=9)


def test_a_worker_with_one_slot_that_starts_a_task_has_ended_the_last():
    grid = with_a_lost_finish().run(until=40 + IDLE_AFTER)
    assert grid.workers == {"a": 0}
    assert [(each.task, each.reason) for each in grid.events(TaskEnded)] == [("a:1", "Superseded")]


def test_a_worker_with_two_slots_has_not():
    assert with_a_lost_finish(pool(concurrency=2)).run(until=1000).workers == {"a": 1}


def test_a_finish_that_is_only_overtaken_by_the_next_start_is_not_lost():
    grid = with_a_lost_finish().run(until=31)
    grid.tell(TaskFinished(task="a:1", tenant="a", worker=grid.worker_of("a:1")))
    assert not grid.run(until=1000).events(TaskEnded)


def test_workers_that_turn_out_to_run_several_tasks_are_believed_from_then_on():
    grid = Scenario(tenant("a", pool(max_replicas=1)), capacity=1).submit("a", seconds=50).run(until=10)
    worker = grid.worker_of("a:1")
    grid.applications.give(worker, 500)
    grid.run(until=100).applications.give(worker, 10)
    assert grid.run(until=509).workers == {"a": 1}
    assert "ConcurrencyTooLow" in grid.warnings


def with_a_short_task_beside_a_long_one(**fields):
    grid = Scenario(tenant("a", pool(max_replicas=1)), capacity=1).submit("a", seconds=3600).run(until=10)
    short = {"task": "short", "tenant": "a", "worker": grid.worker_of("a:1")}
    return grid.tell(TaskStarted(**short, **fields)).run(until=20).tell(TaskFinished(**short)).run(until=200)


def test_a_worker_that_says_it_has_two_slots_keeps_its_long_task():
    grid = with_a_short_task_beside_a_long_one(concurrency=2)
    assert (interrupted(grid), grid.warnings) == ([], {"ConcurrencyTooLow"})


@pytest.mark.xfail(strict=True, reason="Its events are exactly those of a lost finish.")
def test_a_worker_that_has_two_slots_and_does_not_say_so_keeps_its_long_task():
    assert not interrupted(with_a_short_task_beside_a_long_one())


@pytest.mark.xfail(strict=True, reason="Its events are exactly those of a long task, until taskExpiry.")
def test_a_lost_finish_does_not_keep_a_worker_with_two_slots():
    assert with_a_lost_finish(pool(concurrency=2)).run(until=86400).workers == {"a": 0}


_AS_IF_DROPPED = pytest.mark.xfail(
    strict=True, reason="Its events are those of a worker that has dropped the task."
)


@pytest.mark.parametrize("timeout_s", [900, pytest.param(40, marks=_AS_IF_DROPPED)])
def test_a_worker_whose_task_is_handed_out_again_runs_it_to_its_end(timeout_s):
    grid = Scenario(tenant("a"), capacity=2).submit("a", seconds=[3600, timeout_s - 20]).run(until=timeout_s)
    grid.tell(TaskStarted(task="a:1", tenant="a", worker=grid.worker_of("a:2")))
    assert (grid.run(until=3500).workers, interrupted(grid)) == ({"a": 2}, [])
    assert grid.run(until=3700).workers == {"a": 1}


@pytest.mark.parametrize(("says_when_due", "rounds"), [(True, 2), (False, 16)])
def test_tasks_with_a_countdown_do_not_keep_the_workers_of_a_burst(says_when_due, rounds):
    grid = Scenario(tenant("a"), capacity=8).submit("a", 8, seconds=30)
    for number in range(rounds):
        time = 20 + number * 600
        due = to_datetime(time + 900) if says_when_due else None
        grid.run(until=time).tell(TaskSubmitted(task=f"d{number}", tenant="a", not_before=due))
        if number:
            pod = next(pod for pod in grid.run(until=time + 300).pods("a") if not pod.draining)
            about = {"task": f"d{number - 1}", "tenant": "a", "worker": pod.name}
            grid.tell(TaskStarted(**about)).run(until=time + 301).tell(TaskFinished(**about))
    assert grid.workers["a"] <= 2
    # A worker that was asked to finish for nothing would have to be replaced.
    assert all(change.replicas <= 2 for change in grid.events(ReplicaChange, reason="TasksOpen")[1:])


def test_a_claimant_that_comes_just_after_a_lost_start_gives_notice():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=1).submit("a", seconds=10).run(until=20)
    grid.applications.unsaid = {TaskStarted}
    grid.submit("a", seconds=1000).run(until=21).applications.unsaid = set()
    assert len(grid.submit("b").run(until=22).served) == 1
    assert not interrupted(grid.run(until=20 + GRACE))
    assert grid.run(until=22 + GRACE + KILL_AFTER + 5).workers == {"a": 0, "b": 1}


@pytest.mark.xfail(strict=True, reason="It looks like any worker that hands over between two tasks.")
def test_a_claimant_that_comes_just_after_a_lost_start_in_a_backlog_gives_notice():
    grid = Scenario(tenant("a"), tenant("b", reserved=1), capacity=1).submit("a", seconds=[10, 1000])
    losing(grid.run(until=9), TaskStarted, until=16).submit("b")
    assert (len(grid.run(until=30).served), interrupted(grid)) == (1, [])


def blind_with_a_lost_finish(seconds):
    grid = StoredPolicyScenario(tenant("a"), capacity=8)
    grid.applications.unsaid = {TaskStarted}
    return grid.submit("a", 7, seconds=seconds).tell(TaskSubmitted(task="lost", tenant="a"))


def test_one_open_task_does_not_keep_eight_workers_for_a_week():
    grid = blind_with_a_lost_finish(55)
    assert grid.run(until=SET_ASIDE_AFTER_S).workers == {"a": 8}
    assert grid.run(until=SET_ASIDE_AFTER_S + 200).workers == {"a": 1}
    assert grid.condition_state("Pool", "a", "DemandKnown") == ("False", "TasksUnaccountedFor")
    assert "TasksUnaccountedFor" in grid.warnings
    grid.submit("a", seconds=[10, 900, 10]).run(until=SET_ASIDE_AFTER_S + 2000)
    assert (grid.workers, interrupted(grid)) == ({"a": 1}, [])


def test_the_worker_that_it_keeps_is_still_given_notice():
    grid = Scenario(tenant("a"), tenant("b", reserved=2), capacity=2)
    grid.applications.unsaid = {TaskStarted}
    grid.submit("a").run(until=SET_ASIDE_AFTER_S + 1000).submit("b", 2)
    assert (grid.run(until=SET_ASIDE_AFTER_S + 1100).workers["a"], len(grid.served)) == (1, 1)


def test_a_pool_that_has_had_long_tasks_waits_longer():
    grid = blind_with_a_lost_finish(10 * 3600)
    assert grid.run(until=39 * 3600).workers == {"a": 8}
    assert grid.run(until=41 * 3600).workers == {"a": 1}


def test_a_long_backlog_is_not_taken_for_lost_events():
    grid = Scenario(tenant("a"), capacity=2)
    grid.applications.unsaid = {TaskStarted}
    grid.submit("a", 21, seconds=2 * 3600).run(until=24 * 3600)
    assert (len(grid.events(TaskFinished, outcome="succeeded")), interrupted(grid)) == (21, [])
    assert "TasksUnaccountedFor" not in grid.warnings


def depth(waiting, running=0):
    return QueueDepth(tenant="a", pool="a", waiting=waiting, running=running)


def test_tasks_that_come_after_a_count_are_added_to_it_until_the_next():
    grid = Scenario(tenant("a"), capacity=8).tell(depth(2)).run(until=10).submit("a", 3)
    assert grid.run(until=20).workers == {"a": 5}
    assert grid.tell(depth(2, 3)).run(until=30).events(ReplicaChange)[-1].replicas == 5


def test_a_count_that_has_gone_silent_is_reported_and_hides_no_task():
    grid = StoredPolicyScenario(tenant("a"), capacity=8).tell(depth(0)).run(until=SILENT_AFTER_S - 1)
    assert grid.condition_state("Pool", "a", "DemandKnown") == ("True", "Reported")
    assert grid.run(until=3600).condition_state("Pool", "a", "DemandKnown") == ("False", "DepthSilent")
    assert "DepthSilent" in grid.warnings
    assert grid.submit("a", 3).run(until=3610).workers == {"a": 3}
    assert grid.condition_state("Pool", "a", "DemandKnown") == ("True", "Reported")


def test_a_silent_count_keeps_its_workers_until_it_expires_and_is_reported_until_the_next():
    grid = StoredPolicyScenario(tenant("a", task_expiry=1000), capacity=8).tell(depth(0, 2))
    assert grid.run(until=999).workers == {"a": 2}
    assert grid.run(until=1100).workers == {"a": 0}
    assert grid.condition_state("Pool", "a", "DemandKnown") == ("False", "DepthSilent")
    assert grid.tell(depth(0)).run(until=1110).condition_state("Pool", "a", "DemandKnown") == (
        "True",
        "Reported",
    )
