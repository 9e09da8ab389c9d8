"""How many workers a pool has when nobody competes for the room."""

import pytest

from sublet.api.events import ReplicaChange, TaskFinished, TaskStarted, TaskSubmitted, WorkerChanged
from tests.scenario import IDLE_AFTER, LONG, POD_START, Scenario, pool, tenant


def test_an_empty_pool_has_no_workers_and_the_first_task_wakes_one():
    grid = Scenario(tenant("a"), capacity=10).run(until=1000)
    assert grid.workers == {"a": 0}
    grid.submit("a").run(until=2000)
    assert grid.workers == {"a": 1}
    assert grid.starts("a") == [1000 + POD_START]


@pytest.mark.parametrize(
    ("tasks", "spec", "workers"),
    [
        (7, {}, 7),
        (7, {"concurrency": 3}, 3),
        (6, {"concurrency": 3}, 2),
        (7, {"max_replicas": 4}, 4),
        (1, {"min_replicas": 4}, 4),
        (0, {"min_replicas": 4}, 4),
    ],
)
def test_a_pool_goes_in_one_step_to_what_its_tasks_need_within_its_bounds(tasks, spec, workers):
    grid = Scenario(tenant("a", pool(**spec)), capacity=10).submit("a", tasks).run(until=1000)
    assert [change.replicas for change in grid.events(ReplicaChange)] == [workers]
    assert grid.workers == {"a": workers}


def test_one_more_task_in_a_hundred_brings_one_more_worker():
    grid = Scenario(tenant("a"), capacity=200).submit("a", 100).run(until=100)
    assert grid.submit("a").run(until=100).workers == {"a": 101}


def test_pods_that_are_still_starting_count():
    grid = Scenario(tenant("a"), capacity=10).submit("a", 3).run(until=2)
    grid.submit("a").run(until=100)
    assert grid.pods_started() == 4


def test_only_the_idle_workers_go_and_by_name():
    grid = Scenario(tenant("a"), capacity=4).submit("a", seconds=[10, LONG, 10, LONG]).run(until=1000)
    assert {pod.name for pod in grid.pods("a")} == {grid.worker_of("a:2"), grid.worker_of("a:4")}
    last = grid.events(ReplicaChange)[-1]
    assert (last.previous, last.replicas) == (4, 2)
    assert set(last.remove) == {grid.worker_of("a:1"), grid.worker_of("a:3")}


def test_half_full_workers_all_stay():
    grid = Scenario(tenant("a", pool(concurrency=2)), capacity=4)
    grid.submit("a", seconds=[10, LONG, 10, LONG]).run(until=1000)
    assert grid.workers == {"a": 2}


def test_an_idle_worker_stays_for_idle_after():
    grid = Scenario(tenant("a", pool(idle_after="2m")), capacity=4).submit("a", seconds=10).run(until=1000)
    assert grid.times(WorkerChanged, state="gone") == [POD_START + 10 + 120]


def test_a_task_restarts_the_idle_time():
    grid = Scenario(tenant("a"), capacity=4).submit("a", seconds=10).run(until=50)
    grid.submit("a", seconds=10).run(until=1000)
    assert grid.times(WorkerChanged, state="gone") == [60 + IDLE_AFTER]


def test_a_worker_that_takes_a_task_just_before_it_goes_is_kept():
    grid = Scenario(tenant("a"), capacity=4).submit("a", seconds=10)
    grid.once(ReplicaChange, lambda change: grid.applications.give(*change.remove), replicas=0)
    grid.run(until=1000)
    assert [pod.name for pod in grid.pods("a")] == [grid.worker_of("a:1")]
    assert len(grid.events(TaskStarted, task="a:2")) == 1
    assert grid.events(ReplicaChange)[-1].replicas == 1


def test_a_task_that_was_taken_too_late_is_open_again():
    def take_a_task(gone):
        grid.tell(
            TaskSubmitted(task="late", tenant="a"), TaskStarted(task="late", tenant="a", worker=gone.worker)
        )

    grid = Scenario(tenant("a"), capacity=4).submit("a", seconds=10)
    grid.once(WorkerChanged, take_a_task, reason="Terminating")
    [worker] = grid.run(until=1000).pods("a")
    assert worker.name != grid.worker_of("late")


def test_a_finish_before_its_submit_leaves_nothing_open():
    grid = Scenario(tenant("a"), capacity=4).tell(TaskFinished(task="t", tenant="a")).run(until=10)
    grid.tell(TaskSubmitted(task="t", tenant="a")).run(until=1000)
    assert grid.pods_started() == 0


def test_a_task_submitted_twice_counts_once():
    submitted = TaskSubmitted(task="t", tenant="a")
    grid = Scenario(tenant("a"), capacity=4).tell(submitted).run(until=10)
    assert grid.tell(submitted).run(until=20).workers == {"a": 1}
    assert grid.tell(TaskFinished(task="t", tenant="a")).run(until=1000).workers == {"a": 0}


def test_workers_above_a_lowered_maximum_go_as_they_finish():
    grid = Scenario(tenant("a"), capacity=4).submit("a", 40, seconds=100).run(until=50)
    assert grid.change_policy(tenant("a", pool(max_replicas=1))).run(until=104).workers == {"a": 4}
    assert grid.run(until=106).workers == {"a": 1}
    assert not grid.events(TaskFinished, outcome="evicted")


def test_a_worker_whose_pod_dies_is_replaced():
    grid = Scenario(tenant("a"), capacity=1).submit("a").run(until=50)
    grid.cluster.kill(f"default/{grid.worker_of('a:1')}", 50)
    assert grid.run(until=100).starts("a") == [POD_START, 50 + POD_START]
