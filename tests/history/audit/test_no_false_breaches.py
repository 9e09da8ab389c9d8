"""Histories that only look wrong."""

from random import Random

import pytest

from sublet.api.events import (
    REMOVED_AS_IDLE,
    Eviction,
    NodeMetric,
    Notice,
    ReplicaChange,
    Reservation,
    TaskFinished,
    TaskStarted,
    WorkerChanged,
)
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Failure
from sublet.history.audit import EXACT, RECORDED, Auditor, Rule, Tolerance
from tests.controllers.balancer.hot_nodes import grid_of, measure
from tests.history.audit.running import audit
from tests.scenario import GRACE, KILL_AFTER, Scenario, node, policy, pool, tenant

A, B = tenant("a", reserved=2), tenant("b", reserved=2)
POLICY = policy(A, B, capacity=4)


def reclaim(a=A):
    grid = Scenario(a, B, capacity=4).submit("a", seconds=[150, 900, 900, 900, 40]).run(until=100)
    return grid.submit("b", 2, seconds=400).run(until=3000)


@pytest.fixture(scope="module")
def history():
    grid = reclaim()
    assert grid.evictions
    return grid.log


def by_time(envelopes):
    return sorted(envelopes, key=lambda each: each.time)


def test_every_event_may_come_twice(history):
    assert audit(POLICY, [each for envelope in history for each in (envelope, envelope)]) is None


@pytest.mark.parametrize("tolerance", [EXACT, RECORDED])
def test_a_history_may_begin_and_end_anywhere(history, tolerance):
    for cut in range(len(history)):
        assert audit(POLICY, history[cut:], tolerance) is None, cut
        assert audit(POLICY, history[:cut], tolerance) is None, cut


def test_each_writer_may_have_a_clock_of_its_own(history):
    strict = []
    for random in map(Random, range(30)):
        offsets = {source: random.uniform(-2, 2) for source in sorted({each.source for each in history})}
        skewed = by_time(each._replace(time=each.time + offsets[each.source]) for each in history)
        assert audit(POLICY, skewed, Tolerance(skew_s=4)) is None, offsets
        strict.append(audit(POLICY, skewed))
    assert any(strict)


@pytest.mark.parametrize("kind", [TaskStarted, TaskFinished])
def test_an_application_may_omit_events(kind):
    grid = Scenario(A, B, capacity=4)
    grid.applications.unsaid.add(kind)
    grid.submit("a", 6, seconds=300).run(until=100).submit("b", 2, seconds=50).run(until=2000)
    assert grid.evictions
    assert audit(POLICY, grid.log) is None


def announced(history, start):
    """With the eviction that names a task which started too late to keep its worker."""
    event = Eviction(
        worker=start.worker,
        namespace="default",
        node="only",
        pool="a",
        tenant="a",
        tasks=[start.task],
        reason=REMOVED_AS_IDLE,
        message="",
    )
    return [*history, history[-1]._replace(id="announcement", event=event)]


def test_a_start_that_sublet_had_not_yet_read_is_excused_by_the_lag():
    grid = Scenario(A, B, capacity=4).submit("a", seconds=10).run(until=200)
    [removal] = [each for each in grid.log if isinstance(each.event, ReplicaChange) and each.event.remove]
    start = TaskStarted(task="late", tenant="a", worker=removal.event.remove[0])
    history = by_time([*grid.log, removal._replace(id="late", time=removal.time - 20, event=start)])
    assert audit(POLICY, history, Tolerance(lag_s=30)).rule == Rule.BUSY
    assert audit(POLICY, announced(history, start), Tolerance(lag_s=30)) is None
    assert audit(POLICY, announced(history, start), Tolerance(lag_s=10)).rule == Rule.BUSY


@pytest.mark.parametrize(
    ("ran_s", "outage_s", "rule"), [(5, 60, None), (15, 60, Rule.BUSY), (5, 0, Rule.BUSY)]
)
def test_a_removal_may_be_held_up_for_ten_seconds_while_the_worker_takes_a_task(ran_s, outage_s, rule):
    log = Scenario(A, B, capacity=4).submit("a", seconds=10).run(until=200).log
    [at] = [n for n, each in enumerate(log) if isinstance(each.event, ReplicaChange) and each.event.remove]
    start = TaskStarted(task="late", tenant="a", worker=log[at].event.remove[0])
    held_up = [each._replace(time=each.time + 1 + ran_s) for each in log[at + 1 :]]
    history = [*log[: at + 1], log[at]._replace(id="late", time=log[at].time + 1, event=start), *held_up]
    breach = audit(POLICY, announced(history, start), Tolerance(outage_s=outage_s))
    assert (breach and breach.rule) == rule


@pytest.mark.parametrize(("later_s", "rule"), [(0, None), (0.5, Rule.CAPACITY)])
def test_the_changes_of_one_instant_may_be_read_in_any_order(history, later_s, rule):
    first = next(each for each in history if isinstance(each.event, ReplicaChange))

    def change(tenant, previous, replicas, time):
        fields = {"tenant": tenant, "pool": tenant, "previous": previous, "replicas": replicas}
        event = first.event.model_copy(update=fields)
        return first._replace(id=f"{tenant}-{replicas}", time=time, event=event)

    changes = [change("a", 0, 4, 1), change("b", 0, 1, 2), change("a", 4, 3, 2 + later_s)]
    breach = audit(POLICY, changes, Tolerance(skew_s=1))
    assert (breach and breach.rule) == rule


def test_workers_that_drain_on_sigterm_may_go_while_busy():
    a = tenant("a", pool(drains_on_sigterm=True), reserved=2)
    grid = reclaim(a)
    assert grid.served
    assert audit(policy(a, B, capacity=4), grid.log) is None


def test_a_pool_may_have_no_size_in_the_policy(history):
    assert audit(policy(tenant("a", pool(size={}), reserved=2), B, capacity=4), history) is None


def test_a_schedule_makes_reserved_workers_borrowed():
    def window(cpu):
        return [{"cron": "10 0 * * *", "duration": "1h", "reserved": {"cpu": cpu}}]

    a, b = tenant("a", reserved=4, schedule=window(1)), tenant("b", reserved=0, schedule=window(3))
    grid = Scenario(a, b, capacity=4).submit("a", 4).run(until=100).submit("b", 3).run(until=6000)
    assert {each.claimant for each in grid.evictions} == {"a", "b"}
    assert audit(policy(a, b, capacity=4), grid.log) is None
    assert audit(policy(tenant("a", reserved=4), tenant("b", reserved=0), capacity=4), grid.log)


def test_each_grid_has_a_capacity_of_its_own():
    one, other = (policy(tenant(name, reserved=2, grid=name), capacity=2) for name in "ab")
    grids = [each.grids[0].model_copy(update={"metadata": each.tenants[0].metadata}) for each in (one, other)]
    both = Policy(grids=grids, tenants=one.tenants + other.tenants, pools=one.pools + other.pools)
    history = Scenario(A, B, capacity=4).submit("a", 2).submit("b", 2).run(until=100).log
    assert audit(both, history) is None
    assert audit(both, Scenario(A, B, capacity=4).submit("a", 3).run(until=100).log).rule == Rule.CAPACITY


def test_a_balance_move_has_no_claimant():
    grid = measure(grid_of().submit("a", 3).run(until=10), until=1000)
    assert grid.events(Eviction, reason="NodeOverloaded")
    assert audit(policy(tenant("a")), grid.log) is None


def test_a_lost_node_is_a_recorded_fault():
    grid = Scenario(A, B, capacity=4, nodes=[node("x", 2), node("y", 2)]).submit("a", 4).run(until=100)
    grid.change_node("x", down_since=100).run(until=1000)
    assert grid.events(WorkerChanged, reason="NodeLost")
    assert audit(POLICY, grid.log) is None


def test_a_worker_that_passes_its_storage_limit_is_not_sublets_fault():
    grid = Scenario(A, B, capacity=4).submit("a", 2).run(until=100)
    grid.cluster.pass_storage_limit(f"default/{grid.worker_of('a:1')}", 100)
    assert grid.run(until=1000).events(WorkerChanged, reason="StorageLimitExceeded")
    assert audit(POLICY, grid.log) is None


def test_reservations_shrink_with_the_capacity():
    grid = Scenario(A, B, capacity=4, nodes=[node("x", 2), node("y", 2)])
    grid.submit("a", 2).run(until=10).submit("b", 2).run(until=100)
    [lost] = grid.nodes_of("a")
    grid.change_node(lost, down_since=100).run(until=1000)
    assert grid.events(Eviction, tenant="b")
    assert audit(POLICY, grid.log) is None


def test_a_disruption_budget_may_refuse_an_eviction():
    grid = Scenario(A, B, capacity=4).submit("a", 4).run(until=100)
    grid.once(Eviction, lambda event: grid.cluster.protect(f"default/{event.worker}"))
    grid.submit("b").run(until=1000)
    assert grid.events(Notice, reason="DisruptionBudget")
    assert audit(POLICY, grid.log) is None


def test_the_policy_may_change_on_the_way():
    grid, auditor = Scenario(A, B, capacity=4), Auditor(POLICY)
    grid.engine.listeners.append(auditor.observe)
    grid.submit("a", 2).submit("b", 4).run(until=100)
    changed = tenant("a", reserved=0), tenant("b", reserved=4)
    auditor.set_policy(policy(*changed, capacity=4))
    grid.change_policy(*changed).run(until=1000)
    assert auditor.finish() is None
    assert audit(POLICY, grid.log).rule == Rule.BORROWED


def test_a_claimant_may_wait_while_it_avoids_a_node_on_which_its_pod_failed():
    a, b = tenant("a", reserved=0), tenant("b", reserved=4)
    grid = Scenario(a, b, capacity=4, grace=20, nodes=[node("x", 2), node("y", 2)])
    grid.submit("a", 4).run(until=100).submit("b", 2).run(until=200)
    grid.cluster.scheduling_failure = lambda pod: "No volume slot." if pod.name == "b-3" else None
    grid.submit("b").run(until=1000)
    assert grid.events(Reservation, reason="NodeAvoided")
    assert audit(policy(a, b, capacity=4, grace=20), grid.log) is None
    for_another_cause = [
        each._replace(event=each.event.model_copy(update={"reason": "NoVictims"}))
        if isinstance(each.event, Reservation)
        else each
        for each in grid.log
    ]
    assert audit(policy(a, b, capacity=4, grace=20), for_another_cause).rule == Rule.WAIT


def refused_for_a_while():
    """B's room is lent while its pod is refused, so it has to be taken back when the refusal ends."""
    grid = Scenario(A, B, capacity=4).submit("a", 2)
    grid.cluster.admission = lambda pod: (
        Failure("FailedCreate", "No quota.") if pod.deployment == "b" else pod
    )
    grid.run(until=10).submit("b").submit("a", 2).run(until=120)
    grid.cluster.admission = lambda pod: pod
    grid.run(until=1000)
    assert grid.events(ReplicaChange, reason="PodRefused")
    assert not grid.events(Reservation, reason="PodRefused")
    return grid


def test_the_promise_does_not_run_while_a_pod_is_refused():
    grid = refused_for_a_while()
    assert grid.times(Eviction)[0] > grid.times(ReplicaChange, reason="PodRefused")[0] + GRACE + KILL_AFTER
    assert audit(POLICY, grid.log) is None


def test_the_promise_runs_again_from_the_notice_that_follows_a_refusal():
    grid = refused_for_a_while()
    evicted_at = grid.times(Eviction)[0]
    late = [
        each._replace(time=each.time + KILL_AFTER + 5) if each.time >= evicted_at else each
        for each in grid.log
    ]
    assert audit(POLICY, late).rule == Rule.WAIT


@pytest.mark.parametrize(("is_told", "rule"), [(True, Rule.WAIT), (False, Rule.OVERDUE)])
def test_a_refusal_does_not_excuse_a_reclaim_that_never_begins(is_told, rule):
    grid = refused_for_a_while()
    noticed_at = grid.times(Notice)[0]
    overdue = [each for each in grid.log if getattr(each.event, "overdue_pool", None)]
    clock = grid.log[-1]._replace(time=1000, event=NodeMetric(node="only"))
    history = [*(each for each in grid.log if each.time < noticed_at), *overdue[:is_told], clock]
    assert audit(POLICY, history).rule == rule
