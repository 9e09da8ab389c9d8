"""A worker that may be busy is not taken for idle, and one that is has its own termination grace."""

from dataclasses import replace

import pytest

from sublet.api.events import (
    REMOVED_AS_IDLE,
    Eviction,
    Notice,
    QueueDepth,
    TaskFinished,
    TaskStarted,
    TaskSubmitted,
    WorkerChanged,
)
from sublet.history.audit import Tolerance
from tests.history.audit.running import audit
from tests.scenario import GRACE, IDLE_AFTER, KILL_AFTER, LONG, POD_START, Scenario, pool, tenant

HOUR = 3600


def slow_to_exit(grid):
    """A's pods ask for an hour of termination grace, and use it."""
    grid.cluster.admission = lambda pod: replace(pod, grace_s=HOUR) if pod.deployment == "a" else pod
    grid.cluster.linger = lambda pod: LONG if pod.deployment == "a" else 0
    return grid


def depth(waiting):
    return QueueDepth(tenant="a", pool="a", waiting=waiting)


def test_workers_that_go_as_idle_have_their_own_termination_grace():
    grid = slow_to_exit(Scenario(tenant("a", reserved=4), capacity=8)).tell(depth(4)).run(until=15)
    grid.tell(depth(0)).run(until=2 * HOUR)
    assert grid.times(WorkerChanged, state="gone") == [15 + IDLE_AFTER + HOUR] * 4


def test_idle_workers_that_go_for_a_borrower_have_their_own_termination_grace():
    grid = slow_to_exit(Scenario(tenant("a", pool(idle_after=LONG)), tenant("b"), capacity=2))
    grid.submit("a", 2, seconds=10).run(until=100).submit("b").run(until=2 * HOUR)
    assert grid.times(WorkerChanged, state="gone")[0] == 100 + HOUR


def test_for_a_claimant_an_idle_worker_has_as_much_of_its_grace_as_the_promise_allows():
    grid = slow_to_exit(Scenario(tenant("a", pool(idle_after=LONG)), tenant("b", reserved=1), capacity=2))
    grid.submit("a", 2, seconds=10).run(until=100).submit("b").run(until=2 * HOUR)
    assert grid.times(WorkerChanged, state="gone") == [100 + GRACE + KILL_AFTER]
    assert grid.starts("b") == [100 + GRACE + KILL_AFTER + POD_START]


def test_an_idle_worker_that_spares_a_notice_is_gone_by_that_notices_time():
    grid = slow_to_exit(Scenario(tenant("a"), tenant("b", reserved=1), capacity=2))
    grid.submit("a", seconds=[200, LONG]).run(until=100).submit("b").run(until=2 * HOUR)
    assert grid.starts("b") == [100 + GRACE + KILL_AFTER + POD_START]
    assert not grid.evictions


def test_a_claimant_that_comes_later_takes_other_borrowed_workers_rather_than_wait_out_that_grace():
    grid = slow_to_exit(Scenario(tenant("a"), tenant("b", reserved=1), capacity=2))
    grid.submit("a", seconds=[10, LONG]).run(until=80).submit("b").run(until=2 * HOUR)
    assert grid.starts("b") == [80 + GRACE + KILL_AFTER + POD_START]


class Deaf:
    """A's workers run one task after another with a pause between, until they get SIGTERM."""

    def __init__(self, grid, gap_s, *, delay_s=0.25):
        self._grid, self._gap_s, self._delay_s = grid, gap_s, delay_s
        self._numbers, self._next, self._running, self._under_way = iter(range(1000)), {}, {}, []
        self.cut_short = []
        grid.tell(*(TaskSubmitted(tenant="a", task=f"t{number}") for number in range(1000)))

    def run(self, until):
        """A task takes 20 s, and its start takes `delay_s` to arrive."""
        grid = self._grid
        while (time := grid.engine.time) < until:
            alive = [pod.name for pod in grid.pods("a") if pod.ready and pod.killed_at is None]
            self.cut_short += [self._running.pop(each) for each in self._running.keys() - alive]
            for index, worker in enumerate(alive):
                if self._next.setdefault(worker, time + 3 * index) <= time:
                    self._move_on(worker, time)
            while self._under_way and self._under_way[0][0] <= time:
                grid.tell(self._under_way.pop(0)[1])
            grid.run(until=time + 0.25)

    def _move_on(self, worker, time):
        if task := self._running.pop(worker, None):
            self._grid.tell(TaskFinished(tenant="a", task=task, worker=worker))
            self._next[worker] = time + self._gap_s
        else:
            task = self._running[worker] = f"t{next(self._numbers)}"
            self._under_way.append((time + self._delay_s, TaskStarted(tenant="a", task=task, worker=worker)))
            self._next[worker] = time + 20


@pytest.mark.parametrize("gap_s", [0.25, 1, 2, 4])
def test_a_gap_between_two_tasks_is_not_idleness_in_a_reclaim(gap_s):
    grid = Scenario(tenant("a"), tenant("b", reserved=4), capacity=8).submit("b", seconds=1)
    (workers := Deaf(grid, gap_s)).run(until=120)
    grid.submit("b", 4)
    workers.run(until=120 + GRACE + 10)
    assert grid.times(WorkerChanged, tenant="a", reason="Terminating") == grid.times(Eviction)
    assert [each.reason for each in grid.evictions] == ["Reclaim"] * 4
    assert min(grid.times(Eviction)) >= 120 + GRACE
    assert len(grid.starts("b")) == 5


@pytest.mark.parametrize("gap_s", [0.25, 1, 2, 4])
@pytest.mark.parametrize("why", ["rollout", "limit", "share"])
def test_a_gap_is_not_idleness_in_a_rollout_or_when_a_pool_is_to_shrink(why, gap_s):
    grid = Scenario(tenant("a"), tenant("b"), capacity=4)
    (workers := Deaf(grid, gap_s)).run(until=60)
    match why:
        case "rollout":
            grid.change_deployment("a", revision="new", rolling=True)
        case "limit":
            grid.change_policy(tenant("a", pool(max_replicas=1)), tenant("b"))
        case "share":
            grid.submit("b", 4)
    workers.run(until=150)
    assert grid.events(WorkerChanged, reason="Draining")
    assert not workers.cut_short + grid.events(WorkerChanged, reason="Terminating")


def removed_as_idle():
    grid = slow_to_exit(Scenario(tenant("a", reserved=1), capacity=1)).submit("a", seconds=10)
    return grid.run(until=15 + IDLE_AFTER), grid.worker_of("a:1")


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("late_s", [0, HOUR + 100], ids=["while it terminates", "when it is gone"])
def test_a_task_whose_start_comes_too_late_is_announced_once(late_s, restarts):
    grid, worker = removed_as_idle()
    grid.run(until=15 + IDLE_AFTER + late_s)
    if restarts:
        grid.restart_scaler()
    grid.tell(start := TaskStarted(tenant="a", task="late", worker=worker)).run(until=2 * HOUR).tell(start)
    [eviction] = grid.restart_scaler().run(until=3 * HOUR).evictions
    assert (eviction.reason, eviction.worker, eviction.tasks) == (REMOVED_AS_IDLE, worker, ["late"])
    assert grid.times(WorkerChanged, worker=worker, state="gone") == [15 + IDLE_AFTER + HOUR]
    assert not grid.events(Notice)


def test_a_late_task_whose_start_and_end_are_read_together_is_announced():
    grid, worker = removed_as_idle()
    task = {"tenant": "a", "task": "late", "worker": worker}
    grid.tell(TaskStarted(**task), TaskFinished(**task, outcome="evicted")).run(until=100)
    assert grid.evicted_tasks == ["late"]


def test_a_repeated_start_of_a_task_that_has_ended_is_not_announced():
    grid, _ = removed_as_idle()
    grid.engine.deliver(next(each for each in grid.log if isinstance(each.event, TaskStarted)))
    assert not grid.run(until=2 * HOUR).evictions


def test_the_auditor_insists_on_the_announcement():
    grid = Scenario(tenant("a", reserved=1), capacity=1)
    grid.submit("a", seconds=10).run(until=14 + IDLE_AFTER)
    start = grid.engine.record("test", TaskStarted(tenant="a", task="late", worker=grid.worker_of("a:1")))
    grid.run(until=16 + IDLE_AFTER).engine.deliver(start)
    history, policy, leeway = (
        grid.run(until=1000).log,
        grid.engine.controllers["scaler"].cache.policy,
        Tolerance(lag_s=2),
    )
    assert audit(policy, history, leeway) is None
    breach = audit(policy, [each for each in history if not isinstance(each.event, Eviction)], leeway)
    assert "runs task late, which no eviction names" in breach.message


def test_a_claimant_does_not_wait_out_the_grace_of_a_worker_that_was_also_marked_for_a_borrower():
    grid = slow_to_exit(Scenario(tenant("a"), tenant("b", reserved=2), tenant("c"), capacity=6))
    grid.submit("a", seconds=[150, LONG, 150, 150, 150, 150]).run(until=50)
    grid.submit("b", 2).run(until=100).submit("c", 2).run(until=2 * HOUR)
    assert max(grid.starts("b")) <= 50 + GRACE + KILL_AFTER + POD_START
    assert not grid.evictions


def test_a_task_of_a_worker_that_was_removed_while_it_was_starting_is_announced():
    grid = slow_to_exit(Scenario(tenant("a"), tenant("b", reserved=1), capacity=1)).submit("a").run(until=1)
    [pod] = grid.cluster.pods.values()
    assert (pod.node, pod.ready) == ("only", False)
    grid.submit("b").run(until=2)

    grid.tell(TaskStarted(tenant="a", task="late", worker=pod.name)).run(until=HOUR)

    assert [(each.reason, each.worker, each.tasks) for each in grid.evictions] == [
        (REMOVED_AS_IDLE, pod.name, ["late"])
    ]
