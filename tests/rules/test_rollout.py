"""Which workers make way for a new template. What Kubernetes adds to that is tested on the real one."""

from collections import Counter

from sublet.contract.events import TaskFinished, WorkerChanged
from sublet.frame.resources import thousandths
from tests.scenario import LONG, Scenario, pool, tenant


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
