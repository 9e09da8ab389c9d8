"""A task with a placement begins on all its workers at once, and ends on all of them."""

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import Placement
from sublet.controllers.framework.messages.departures import CapacityClaim
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.requests import CancelTasks
from sublet.controllers.framework.messages.scaler import PlanReport, Seat
from tests.controllers.ledger.gangs.harness import GangHarness
from tests.controllers.ledger.harness import evicted, finished, started, submitted
from tests.scenario import pool

JOBS = pool(target_ref=None, template_ref={"name": "a"})


def pair(*pools, fields=None, **spec):
    ledger = GangHarness(*pools, **spec)
    ledger.place(count=2, fields=fields)
    return ledger


def test_it_takes_no_slot_and_no_ordinary_worker():
    ledger = pair().add_worker("w1")
    assert ledger.claim("w1") is None
    assert (ledger.open, ledger.reader.demand["a/a"].waiting, ledger.gang().placement.count) == ({}, 1, 2)
    ledger.step(PlanReport(delays={"a/t": GangDelay("NoRoom", "There is no room.")}))
    assert ledger.status().reason == "NoRoom"


def test_it_begins_only_when_every_worker_asks():
    ledger = pair().seat()
    ledger.submit("ordinary")
    first = ledger.waiting_claim("s0")
    assert (ledger.replies.get(first), ledger.busy) == (None, set())
    leases = [ledger.claim("s1"), ledger.replies[first]]
    assert [(each.task, each.index) for each in leases] == [("t", 1), ("t", 0)]
    assert (leases[0].hosts, leases[0].addresses) == (["n0", "n1"], ["10.0.0.0", "10.0.0.1"])
    assert ledger.busy == {"s0", "s1"}
    assert ledger.gang().running
    assert [each.workers for each in ledger.events("task-placed")] == [["s0", "s1"]]
    assert [each.worker for each in ledger.events("task-started")] == ["s0", "s1"]


def test_a_worker_that_is_seen_before_its_allocation_waits():
    ledger = GangHarness()
    ledger.place(select="true")
    request = ledger.start_worker(0).waiting_claim("s0")
    ledger.step(PlanReport(full=True))
    assert (ledger.replies.get(request), ledger.retired) == (None, set())
    assert ledger.choose().replies[request].task == "t"


def test_it_succeeds_when_all_have_with_the_first_ones_result():
    ledger = pair()
    lease = ledger.begin()[0]
    ledger.finish("s0", lease, result="first")
    request = ledger.waiting_claim("s0")
    ledger.wait(until=20).renew("s1", lease)
    assert ledger.wait(until=40).busy == {"s0", "s1"}
    ledger.finish("s1", lease, result="second")
    assert (ledger.status().outcome, ledger.status().result, ledger.gang()) == ("succeeded", "first", None)
    assert (ledger.retired, ledger.replies[request].reason) == ({"s0", "s1"}, "Retired")
    assert [each.worker for each in ledger.events("task-finished")] == ["s0", "s1"]


@pytest.mark.parametrize(
    ("mishap", "outcome"),
    [
        (lambda ledger, lease: ledger.finish("s1", lease, "failed"), "failed"),
        (lambda ledger, lease: ledger.change_pod("s1", oom_at=20), "oom"),
        (lambda ledger, lease: ledger.wait(until=30), "failed"),
        (lambda ledger, lease: ledger.request(CancelTasks(job="j")), "cancelled"),
        (lambda ledger, lease: ledger.finish("s1", lease, "evicted"), None),
        (lambda ledger, lease: ledger.remove_worker("s1"), None),
        (lambda ledger, lease: ledger.lose_allocation(), None),
    ],
    ids=["fails", "oom", "silent", "cancelled", "handed back", "gone", "site lost"],
)
def test_what_ends_one_workers_part_ends_all(mishap, outcome):
    ledger = pair(fields={"max_attempts": 1, "job": "j"})
    lease = ledger.begin()[0]
    ledger.wait(until=20).renew("s0", lease, wait_s=20)
    renewal = ledger.last
    mishap(ledger, lease)
    assert (ledger.replies[renewal].reason, ledger.finish("s0", lease).reason) == ("LeaseLost", "LeaseLost")
    assert (ledger.status().outcome, ledger.busy, "s0" in ledger.retired) == (outcome, set(), True)
    assert (ledger.gang() and ledger.gang().round) == (None if outcome else 1)


def test_a_failure_backs_off_once_and_runs_on_a_new_allocation():
    ledger = pair()
    lease = ledger.begin()[0]
    ledger.finish("s0", lease, "failed")
    ledger.finish("s1", lease, "failed")
    assert ledger.gang() is None
    assert ledger.wait(until=1).gang().round == 1
    assert [each.attempt for each in ledger.begin("u")] == [2, 2]
    assert (ledger.busy, ledger.retired) == ({"u0", "u1"}, {"s0", "s1"})


def test_a_allocation_that_goes_before_the_attempt_costs_nothing():
    ledger = pair().seat().lose_allocation().wait(until=1000)
    assert (ledger.gang().round, ledger.retired) == (0, {"s0", "s1"})
    assert ledger.begin("u")[0].attempt == 1


@pytest.mark.parametrize(("queue", "outcome"), [("sublet", "failed"), ("external", "expired")])
def test_workers_that_never_come_hold_no_allocation_for_ever(queue, outcome):
    ledger = pair(fields={"max_attempts": 1}, queue=queue).choose().start_worker(0)
    assert ledger.wait(until=599).status().state == "waiting"
    status = ledger.wait(until=600).status()
    assert (status.outcome, status.reason, ledger.retired) == (outcome, "WorkersNotReady", {"s0"})


def test_workers_have_time_to_ask_again_after_a_long_outage():
    ledger = pair(fields={"max_attempts": 1}).seat()
    ledger.time = 1000
    ledger.restart().step(PlanReport(full=True, allocations={"a/t": ledger.allocation})).waiting_claim("s0")
    assert ledger.claim("s1").attempt == 1


@pytest.mark.parametrize("stage", ["noticed", "displaced"])
def test_one_workers_notice_reaches_all(stage):
    ledger = pair()
    ledger.renew("s0", ledger.begin()[0], wait_s=20)
    renewal = ledger.last
    ledger.plan("s1", stage, CapacityClaim("b/b", 0, 180, Cause("claim")))
    assert ledger.replies[renewal].deadline.timestamp() == 180


def test_an_attempt_outlives_a_restart_until_the_scaler_says_that_its_allocation_is_gone():
    ledger = pair()
    leases, gang = ledger.begin(), ledger.gang()
    ledger.wait(until=25).restart().wait(until=50)
    assert (ledger.gang(), ledger.busy, ledger.claim("s1", "claim-s1")) == (gang, {"s0", "s1"}, leases[1])
    ledger.step(PlanReport(full=True)).restart()
    assert (ledger.gang().round, ledger.retired) == (1, {"s0", "s1"})


def test_each_job_has_its_index_and_all_must_succeed():
    ledger = pair(JOBS)
    ledger.submit("ordinary")
    ledger.choose().step(
        PlanReport(seats=dict.fromkeys(ledger.allocation.seats, Seat("a/a", "n0", Cause("seat"))))
    )
    given = {seat: (each.task, each.index, each.hosts) for seat, each in ledger.reader.job_tasks.items()}
    assert given == {f"a/seat-s-w{index}": ("t", index, ("n0", "n1")) for index in (0, 1)}
    ledger.start_worker(0, job="j0", ended="succeeded")
    assert (ledger.busy, ledger.retired) == (set(), set())
    assert ledger.start_worker(1, job="j1").wait(until=100).busy == {"s0", "s1"}
    ledger.change_pod("s1", ended="succeeded")
    assert (ledger.status().outcome, ledger.reader.job_tasks, ledger.retired) == (
        "succeeded",
        {},
        {"s0", "s1"},
    )


def test_a_policy_change_moves_it_and_a_task_that_is_never_placed_expires():
    ledger = pair().seat().apply(pool("new"), queue="sublet", task_expiry=100)
    assert (ledger.gang().pool, ledger.gang().round) == ("a/new", 1)
    assert (ledger.wait(until=100).status().outcome, ledger.gang()) == ("expired", None)


def external(**fields):
    return GangHarness(queue="external").send(submitted(placement=Placement(count=2), **fields))


def test_an_external_task_runs_from_its_placing_to_the_first_finish():
    ledger = external().seat().send(started("s1", at=1), started("s0", at=2))
    assert ledger.busy == {"s0", "s1"}
    ledger.send(finished("s1", at=3), started("s0", at=4), finished("s0", at=5, outcome="failed"))
    assert (ledger.status().outcome, ledger.gang(), ledger.retired) == ("succeeded", None, {"s0", "s1"})


def test_an_earlier_rounds_events_do_not_touch_the_next():
    ledger = external().seat().send(evicted("s0", at=1), evicted("s1", at=2)).seat("u").remove_worker("s1")
    ledger.send(evicted(at=3, attempt=1), finished("s1", at=4, outcome="failed"), started("s1", at=5))
    assert (ledger.gang().round, ledger.busy) == (1, {"u0", "u1"})


def test_an_external_timeout_counts_from_the_placing():
    ledger = external(timeout=50).wait(until=100).seat()
    assert ledger.wait(until=149).busy == {"s0", "s1"}
    ledger.wait(until=150).send(started("s0", at=151))
    assert (ledger.status().outcome, ledger.status().reason, ledger.busy) == ("expired", "TimedOut", set())


def test_a_start_on_an_ordinary_worker_makes_it_an_ordinary_task():
    ledger = external().add_worker("w1").send(started("w1", at=1))
    assert (ledger.gang(), ledger.open, ledger.busy, ledger.reader.demand["a/a"].waiting) == (
        None,
        {"a": 1},
        {"w1"},
        0,
    )


def test_a_pool_reports_how_long_its_tasks_take():
    ledger = GangHarness(queue="external").add_worker("w1").send(started("w1", at=0), finished("w1", at=100))
    assert ledger.reader.demand["a/a"].typical_s == 100
    ledger.send(started("w1", at=100, task="u"), finished("w1", at=150, task="u"))
    assert 50 < ledger.reader.demand["a/a"].typical_s < 100


def test_a_task_does_not_expire_behind_a_gang_that_runs():
    ledger = GangHarness(task_expiry=100, lease=1000)
    ledger.place(count=2)
    ledger.begin()
    ledger.submit("behind")
    ledger.wait(until=300)
    assert (ledger.status("t").state, ledger.status("behind").state) == ("running", "waiting")
