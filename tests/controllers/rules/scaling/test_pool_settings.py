"""How `tasksPerWorker`, `fallbackReplicas`, a queue's own limit and a schedule size a pool."""

import pytest

from sublet.api.events import QueueDepth, ReadFailure, ReplicaChange, TaskEnded, TaskPlaced
from sublet.history.audit import Rule
from tests.history.audit.running import audit
from tests.scenario import LONG, Scenario, hosts, policy, pool, tenant
from tests.status_scenario import StatusScenario

SOURCES = [{"redis": {"url": "redis://redis", "list": "work"}}]
AWAY = ReadFailure(reason="Unreachable")
HOUR = 3600


def reading(waiting, **fields):
    """By default it cannot tell which workers are busy."""
    fields = {"busy": [], "others_idle": False, "valid_for": LONG} | fields
    return QueueDepth.model_validate({"tenant": "a", "pool": "a", "waiting": waiting, **fields}, by_name=True)


def read_grid(**spec):
    return Scenario(tenant("a", pool(sources=SOURCES, **spec)), capacity=20)


def window(hour, hours=1, **bounds):
    return {"cron": f"0 {hour} * * *", "duration": f"{hours}h", **bounds}


def last_change(grid):
    change = grid.events(ReplicaChange)[-1]
    return f"{change.reason}: {change.message}"


@pytest.mark.parametrize(("tasks", "workers"), [(1, 1), (10, 1), (11, 2), (95, 10)])
def test_one_worker_comes_for_every_tasks_per_worker(tasks, workers):
    a = tenant("a", pool(tasks_per_worker=10), reserved=20)
    grid = Scenario(a, capacity=20).submit("a", tasks).run(until=2000)
    assert grid.workers == {"a": workers}
    assert "Its tasksPerWorker is 10." in last_change(grid)


def test_busy_workers_stay_although_their_tasks_justify_fewer():
    a = tenant("a", pool(tasks_per_worker=10), reserved=20)
    grid = Scenario(a, capacity=20).submit("a", seconds=[1] * 27 + [2000] * 3).run(until=1500)
    assert grid.workers == {"a": 3}
    assert grid.run(until=3000).workers == {"a": 0}
    assert audit(policy(a, capacity=20), grid.log) is None


def test_the_auditor_expects_no_more_workers_than_tasks_per_worker_justifies():
    a = tenant("a", pool(tasks_per_worker=10), reserved=20)
    log = Scenario(a, capacity=20).submit("a", 5, seconds=1000).run(until=6000).log
    assert audit(policy(a, capacity=20), log) is None
    assert audit(policy(tenant("a", reserved=20), capacity=20), log) is not None


def test_workers_that_a_reading_names_as_busy_stay():
    grid = read_grid(tasks_per_worker=10).tell(reading(50)).run(until=100)
    busy = sorted(pod.name for pod in grid.pods("a"))[2:]
    grid.tell(reading(1, busy=busy)).run(until=1000)
    assert sorted(pod.name for pod in grid.pods("a")) == busy


def test_as_many_workers_stay_as_a_reading_counts_running_tasks_and_none_is_added_for_them():
    grid = read_grid(tasks_per_worker=10).tell(reading(50)).run(until=100)
    assert grid.tell(reading(0, running=9)).run(until=1000).workers == {"a": 5}
    assert grid.tell(reading(0, running=3)).run(until=2000).workers == {"a": 3}


@pytest.mark.parametrize(("spec", "workers"), [({}, 3), ({"min_replicas": 5}, 5), ({"max_replicas": 2}, 2)])
def test_a_pool_has_no_more_workers_than_its_queue_can_use_unless_its_minimum_asks(spec, workers):
    assert read_grid(**spec).tell(reading(1000, max_workers=3)).run(until=1000).workers == {"a": workers}


def test_a_pool_with_a_backlog_follows_its_queues_limit_and_removes_no_busy_worker_for_it():
    grid = read_grid().tell(reading(1000, max_workers=3)).run(until=100)
    assert grid.tell(reading(1000, max_workers=6)).run(until=200).workers == {"a": 6}
    assert "Its queue can keep only 6 busy." in last_change(grid)
    busy = sorted(pod.name for pod in grid.pods("a"))[2:]
    grid.tell(reading(1000, max_workers=2, busy=busy, others_idle=True)).run(until=1000)
    assert sorted(pod.name for pod in grid.pods("a")) == busy


@pytest.mark.parametrize(("fallback", "workers"), [(None, 4), (2, 4), (7, 7)])
def test_a_pool_that_cannot_be_read_keeps_its_workers_and_has_at_least_its_fallback(fallback, workers):
    grid = read_grid(fallback_replicas=fallback).tell(reading(4)).run(until=100)
    grid.tell(reading(0)).run(until=110).tell(reading(1, failure=AWAY)).run(until=2000)
    assert grid.workers == grid.restart_scaler().run(until=3000).workers == {"a": workers}
    assert last_change(grid).startswith("Fallback: A source cannot be read") == (workers == 7)
    assert grid.tell(reading(0)).run(until=4000).workers == {"a": 0}


def test_the_borrowed_workers_of_a_pool_that_cannot_be_read_are_reclaimed():
    a, b = tenant("a", pool(sources=SOURCES, fallback_replicas=4), reserved=1), tenant("b", reserved=3)
    grid = Scenario(a, b, capacity=4).tell(reading(1, failure=AWAY)).run(until=100)
    assert grid.workers == {"a": 4, "b": 0}
    assert grid.submit("b", 2).run(until=1000).workers == {"a": 2, "b": 2}
    assert len(grid.served) == 2
    assert audit(policy(a, b, capacity=4), grid.log) is None


def test_a_windows_maximum_limits_the_fallback():
    grid = read_grid(fallback_replicas=7, schedule=[window(0, maxReplicas=2)])
    assert grid.tell(reading(1, failure=AWAY)).run(until=HOUR - 1).workers == {"a": 2}
    assert grid.run(until=HOUR + 10).workers == {"a": 7}


def test_the_first_open_window_sets_the_minimum_with_no_event():
    a = tenant("a", pool(min_replicas=1, schedule=[window(2, minReplicas=3), window(1, 3, minReplicas=5)]))
    grid = Scenario(a, capacity=10)
    assert grid.run(until=HOUR + 5).workers == {"a": 5}
    assert last_change(grid) == 'Schedule: Its minimum is 5 in the window "0 1 * * *" of its schedule.'
    assert [grid.run(until=hour * HOUR + 100).workers["a"] for hour in (2, 3, 4)] == [3, 5, 1]


def test_a_lowered_maximum_takes_workers_only_as_they_finish():
    a = tenant("a", pool(schedule=[window(1, maxReplicas=1)]), reserved=10)
    grid = Scenario(a, capacity=10).submit("a", seconds=[HOUR + 600] * 3 + [LONG]).run(until=HOUR + 500)
    assert grid.submit("a", 3).run(until=HOUR + 550).workers == {"a": 4}
    assert grid.run(until=2 * HOUR - 1).workers == {"a": 1}
    assert 'its maximum is 1 in the window "0 1 * * *"' in last_change(grid)
    assert grid.run(until=3 * HOUR).workers["a"] >= 4
    assert not grid.evictions
    assert audit(policy(a, capacity=10), grid.log) is None


@pytest.mark.parametrize("others_idle", [True, False])
def test_a_lowered_maximum_stops_no_worker_that_a_reading_names_as_busy(others_idle):
    grid = read_grid(schedule=[window(1, maxReplicas=1)]).tell(reading(5)).run(until=100)
    busy = sorted(pod.name for pod in grid.pods("a"))[2:]
    grid.tell(reading(5, busy=busy, others_idle=others_idle)).run(until=HOUR + 1000)
    assert sorted(pod.name for pod in grid.pods("a")) == busy


def test_the_auditor_holds_a_pool_to_the_maximum_of_the_open_window():
    raised = tenant("a", pool(max_replicas=2, schedule=[window(1, maxReplicas=5)]))
    log = Scenario(raised, capacity=10).submit("a", 8).run(until=2 * HOUR).log
    assert audit(policy(raised, capacity=10), log) is None
    later = tenant("a", pool(max_replicas=2, schedule=[window(5, maxReplicas=5)]))
    assert audit(policy(later, capacity=10), log).rule is Rule.LIMIT


@pytest.mark.parametrize("fault", ["busy", "failure"])
def test_the_auditor_finds_a_removal_that_the_readings_forbade(fault):
    a = tenant("a", pool(sources=SOURCES))
    grid = Scenario(a, capacity=10).tell(reading(1, others_idle=True)).run(until=10)
    wrong = reading(1, **{fault: {"busy": [grid.pods("a")[0].name], "failure": AWAY}[fault]})
    log = grid.tell(empty := reading(0, others_idle=True)).run(until=1000).log
    assert audit(policy(a, capacity=10), log) is None
    forged = [each._replace(event=wrong) if each.event == empty else each for each in log]
    assert audit(policy(a, capacity=10), forged).rule is Rule.BUSY


def test_a_gang_waits_for_the_window_that_allows_it_and_is_refused_if_none_does():
    a = tenant("a", pool(max_replicas=2, schedule=[window(1, maxReplicas=4)]), reserved=8)
    grid = Scenario(a, nodes=hosts(8, size=1)).place("a", count=4).place("a", count=5).run(until=2 * HOUR)
    assert [(each.task, each.reason) for each in grid.events(TaskEnded)] == [("a:2", "TooManyWorkers")]
    (placed_at,) = grid.times(TaskPlaced)
    assert HOUR <= placed_at < HOUR + 60


@pytest.mark.parametrize(
    ("spec", "depth", "reason", "says"),
    [
        ({"tasksPerWorker": 10}, reading(20), "HasAllItWants", "Its tasksPerWorker is 10."),
        ({}, reading(20, max_workers=3), "QueueLimit", "Its queue can keep only 3 busy."),
        ({"fallbackReplicas": 2}, reading(1, failure=AWAY), "HasAllItWants", "Its fallbackReplicas is 2."),
        ({"schedule": [window(0, maxReplicas=2)]}, reading(20), "MaxReplicas", "maximum is 2 in the window"),
    ],
)
def test_the_status_says_which_setting_decided(spec, depth, reason, says):
    grid = StatusScenario(tenant("a"), capacity=20)
    grid.store("Grid", "main", {"capacity": {"cpu": 20}}).store("Tenant", "a", {})
    grid.store("Pool", "a", {"tenant": "a", "targetRef": {"name": "a"}, "sources": SOURCES, **spec})
    satisfied = grid.run(until=1).tell(depth).run(until=100).condition("Pool", "a", "Satisfied")
    assert satisfied["reason"] == reason
    assert says in satisfied["message"]
