"""A task with a placement begins on all its workers at once, and ends on all of them."""

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import Placement
from sublet.controllers.framework.messages.departures import RoomClaim
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.requests import CancelTasks
from sublet.controllers.framework.messages.scaler import PlanReport, Seat
from tests.controllers.ledger.bench import evicted, finished, started, submitted
from tests.controllers.ledger.gangs import Gangs
from tests.scenario import pool

JOBS = pool(target_ref=None, template_ref={"name": "a"})


def pair(*pools, fields=None, **terms):
    desk = Gangs(*pools, **terms)
    desk.place(count=2, fields=fields)
    return desk


def test_it_takes_no_slot_and_no_ordinary_worker():
    desk = pair().add_worker("w1")
    assert desk.take("w1") is None
    assert (desk.open, desk.reader.demand["a/a"].waiting, desk.gang().placement.count) == ({}, 1, 2)
    desk.step(PlanReport(delays={"a/t": GangDelay("NoRoom", "There is no room.")}))
    assert desk.status().reason == "NoRoom"


def test_it_begins_only_when_every_worker_asks():
    desk = pair().seat()
    desk.submit("ordinary")
    first = desk.waiting_take("s0")
    assert (desk.replies.get(first), desk.busy) == (None, set())
    leases = [desk.take("s1"), desk.replies[first]]
    assert [(each.task, each.index) for each in leases] == [("t", 1), ("t", 0)]
    assert (leases[0].hosts, leases[0].addresses) == (["n0", "n1"], ["10.0.0.0", "10.0.0.1"])
    assert desk.busy == {"s0", "s1"}
    assert desk.gang().running
    assert [each.workers for each in desk.events("task-placed")] == [["s0", "s1"]]
    assert [each.worker for each in desk.events("task-started")] == ["s0", "s1"]


def test_a_worker_that_is_seen_before_its_allocation_waits():
    desk = Gangs()
    desk.place(select="true")
    request = desk.start_worker(0).waiting_take("s0")
    desk.step(PlanReport(full=True))
    assert (desk.replies.get(request), desk.retired) == (None, set())
    assert desk.choose().replies[request].task == "t"


def test_it_succeeds_when_all_have_with_the_first_ones_result():
    desk = pair()
    lease = desk.begin()[0]
    desk.finish("s0", lease, result="first")
    request = desk.waiting_take("s0")
    desk.wait(until=20).renew("s1", lease)
    assert desk.wait(until=40).busy == {"s0", "s1"}
    desk.finish("s1", lease, result="second")
    assert (desk.status().outcome, desk.status().result, desk.gang()) == ("succeeded", "first", None)
    assert (desk.retired, desk.replies[request].reason) == ({"s0", "s1"}, "Retired")
    assert [each.worker for each in desk.events("task-finished")] == ["s0", "s1"]


@pytest.mark.parametrize(
    ("mishap", "outcome"),
    [
        (lambda desk, lease: desk.finish("s1", lease, "failed"), "failed"),
        (lambda desk, lease: desk.change_pod("s1", oom_at=20), "oom"),
        (lambda desk, lease: desk.wait(until=30), "failed"),
        (lambda desk, lease: desk.ask(CancelTasks(job="j")), "cancelled"),
        (lambda desk, lease: desk.finish("s1", lease, "evicted"), None),
        (lambda desk, lease: desk.remove_worker("s1"), None),
        (lambda desk, lease: desk.lose_allocation(), None),
    ],
    ids=["fails", "oom", "silent", "cancelled", "handed back", "gone", "site lost"],
)
def test_what_ends_one_workers_part_ends_all(mishap, outcome):
    desk = pair(fields={"max_attempts": 1, "job": "j"})
    lease = desk.begin()[0]
    desk.wait(until=20).renew("s0", lease, wait_s=20)
    renewal = desk.last
    mishap(desk, lease)
    assert (desk.replies[renewal].reason, desk.finish("s0", lease).reason) == ("LeaseLost", "LeaseLost")
    assert (desk.status().outcome, desk.busy, "s0" in desk.retired) == (outcome, set(), True)
    assert (desk.gang() and desk.gang().round) == (None if outcome else 1)


def test_a_failure_backs_off_once_and_runs_on_a_new_allocation():
    desk = pair()
    lease = desk.begin()[0]
    desk.finish("s0", lease, "failed")
    desk.finish("s1", lease, "failed")
    assert desk.gang() is None
    assert desk.wait(until=1).gang().round == 1
    assert [each.attempt for each in desk.begin("u")] == [2, 2]
    assert (desk.busy, desk.retired) == ({"u0", "u1"}, {"s0", "s1"})


def test_a_allocation_that_goes_before_the_attempt_costs_nothing():
    desk = pair().seat().lose_allocation().wait(until=1000)
    assert (desk.gang().round, desk.retired) == (0, {"s0", "s1"})
    assert desk.begin("u")[0].attempt == 1


@pytest.mark.parametrize(("queue", "outcome"), [("sublet", "failed"), ("external", "expired")])
def test_workers_that_never_come_hold_no_allocation_for_ever(queue, outcome):
    desk = pair(fields={"max_attempts": 1}, queue=queue).choose().start_worker(0)
    assert desk.wait(until=599).status().state == "waiting"
    status = desk.wait(until=600).status()
    assert (status.outcome, status.reason, desk.retired) == (outcome, "WorkersNotReady", {"s0"})


def test_workers_have_time_to_ask_again_after_a_long_outage():
    desk = pair(fields={"max_attempts": 1}).seat()
    desk.time = 1000
    desk.restart().step(PlanReport(full=True, allocations={"a/t": desk.allocation})).waiting_take("s0")
    assert desk.take("s1").attempt == 1


@pytest.mark.parametrize("stage", ["noticed", "displaced"])
def test_one_workers_notice_reaches_all(stage):
    desk = pair()
    desk.renew("s0", desk.begin()[0], wait_s=20)
    renewal = desk.last
    desk.plan("s1", stage, RoomClaim("b/b", 0, 180, Cause("claim")))
    assert desk.replies[renewal].deadline.timestamp() == 180


def test_an_attempt_outlives_a_restart_until_the_scaler_says_that_its_allocation_is_gone():
    desk = pair()
    leases, gang = desk.begin(), desk.gang()
    desk.wait(until=25).restart().wait(until=50)
    assert (desk.gang(), desk.busy, desk.take("s1", "claim-s1")) == (gang, {"s0", "s1"}, leases[1])
    desk.step(PlanReport(full=True)).restart()
    assert (desk.gang().round, desk.retired) == (1, {"s0", "s1"})


def test_each_job_has_its_index_and_all_must_succeed():
    desk = pair(JOBS)
    desk.submit("ordinary")
    desk.choose().step(
        PlanReport(seats=dict.fromkeys(desk.allocation.seats, Seat("a/a", "n0", Cause("seat"))))
    )
    given = {seat: (each.task, each.index, each.hosts) for seat, each in desk.reader.job_tasks.items()}
    assert given == {f"a/seat-s-w{index}": ("t", index, ("n0", "n1")) for index in (0, 1)}
    desk.start_worker(0, job="j0", ended="succeeded")
    assert (desk.busy, desk.retired) == (set(), set())
    assert desk.start_worker(1, job="j1").wait(until=100).busy == {"s0", "s1"}
    desk.change_pod("s1", ended="succeeded")
    assert (desk.status().outcome, desk.reader.job_tasks, desk.retired) == ("succeeded", {}, {"s0", "s1"})


def test_a_policy_change_moves_it_and_a_task_that_is_never_placed_expires():
    desk = pair().seat().apply(pool("new"), queue="sublet", task_expiry=100)
    assert (desk.gang().pool, desk.gang().round) == ("a/new", 1)
    assert (desk.wait(until=100).status().outcome, desk.gang()) == ("expired", None)


def external(**fields):
    return Gangs(queue="external").hear(submitted(placement=Placement(count=2), **fields))


def test_an_external_task_runs_from_its_placing_to_the_first_finish():
    desk = external().seat().hear(started("s1", at=1), started("s0", at=2))
    assert desk.busy == {"s0", "s1"}
    desk.hear(finished("s1", at=3), started("s0", at=4), finished("s0", at=5, outcome="failed"))
    assert (desk.status().outcome, desk.gang(), desk.retired) == ("succeeded", None, {"s0", "s1"})


def test_an_earlier_rounds_events_do_not_touch_the_next():
    desk = external().seat().hear(evicted("s0", at=1), evicted("s1", at=2)).seat("u").remove_worker("s1")
    desk.hear(evicted(at=3, attempt=1), finished("s1", at=4, outcome="failed"), started("s1", at=5))
    assert (desk.gang().round, desk.busy) == (1, {"u0", "u1"})


def test_an_external_timeout_counts_from_the_placing():
    desk = external(timeout=50).wait(until=100).seat()
    assert desk.wait(until=149).busy == {"s0", "s1"}
    desk.wait(until=150).hear(started("s0", at=151))
    assert (desk.status().outcome, desk.status().reason, desk.busy) == ("expired", "TimedOut", set())


def test_a_start_on_an_ordinary_worker_makes_it_an_ordinary_task():
    desk = external().add_worker("w1").hear(started("w1", at=1))
    assert (desk.gang(), desk.open, desk.busy, desk.reader.demand["a/a"].waiting) == (
        None,
        {"a": 1},
        {"w1"},
        0,
    )


def test_a_pool_reports_how_long_its_tasks_take():
    desk = Gangs(queue="external").add_worker("w1").hear(started("w1", at=0), finished("w1", at=100))
    assert desk.reader.demand["a/a"].typical_s == 100
    desk.hear(started("w1", at=100, task="u"), finished("w1", at=150, task="u"))
    assert 50 < desk.reader.demand["a/a"].typical_s < 100


def test_a_task_does_not_expire_behind_a_gang_that_runs():
    desk = Gangs(task_expiry=100, lease=1000)
    desk.place(count=2)
    desk.begin()
    desk.submit("behind")
    desk.wait(until=300)
    assert (desk.status("t").state, desk.status("behind").state) == ("running", "waiting")
