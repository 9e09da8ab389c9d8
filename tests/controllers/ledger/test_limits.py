"""Nothing that a tenant sends makes the ledger grow without bound, or costs another tenant its memory."""

import pytest

from sublet.api.events import TaskEnded
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.requests import CancelTasks, ReleaseHold, RenewHold
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.ledger import admission, chores, early_events, memory_budget
from sublet.controllers.ledger.routing import memory
from sublet.controllers.ledger.tasks import gang_store, retention
from tests.controllers.ledger.gangs.harness import GangHarness
from tests.controllers.ledger.harness import (
    LedgerHarness,
    apply,
    change,
    evicted,
    finished,
    started,
    submitted,
)
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.scenario import pool, tenant


def refusals(ledger):
    return [(each.task, each.reason) for each in ledger.emitted if isinstance(each, TaskEnded)]


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_a_task_beyond_the_limit_is_refused_until_another_ends(queue):
    ledger = LedgerHarness(tenant("a", max_open_tasks=2, queue=queue), tenant("b"))
    ledger.send(*map(submitted, "xyx")).restart().send(submitted("z"), submitted("z", tenant="b"))
    assert ledger.open == {"a": 2, "b": 1}
    assert refusals(ledger) == [("z", "TooManyTasks")]
    assert ledger.emitted[-1].message == "Tenant a is at its maxOpenTasks, 2."

    ledger.send(finished(task="x", at=1, outcome="cancelled"), submitted("z", at=2))
    assert ledger.open == {"a": 2, "b": 1}


def test_a_start_beyond_the_limit_still_makes_its_worker_busy_but_not_without_end(monkeypatch):
    monkeypatch.setattr(admission, "START_OVERDRAFT", 2)
    ledger = LedgerHarness(tenant("a", max_open_tasks=1)).add_worker("w").send(submitted())
    ledger.send(*(started("w", task=task, at=1) for task in "xyz"), evicted(task="e", at=1))
    assert ledger.running == {"w": ["x", "y"]}
    assert ledger.open == {"a": 3}
    assert ledger.send(finished("w", task="x", at=2)).running == {"w": ["y"]}


def test_refused_tasks_push_out_only_their_own_kind(monkeypatch):
    monkeypatch.setattr(retention, "MOST_DROPPED", 2)
    ledger = LedgerHarness(tenant("a", max_open_tasks=1), tenant("b"))
    ledger.send(
        finished(task="done", at=0), submitted("open"), submitted(tenant="b", placement={"bare": True})
    )
    ledger.send(*(submitted(f"t{n}") for n in range(10))).step()
    assert ledger.stored_tasks == {"a/done", "a/open", "b/t", "a/t8", "a/t9"}


def test_made_up_tenants_share_one_bound_and_leave_nothing_else(monkeypatch):
    monkeypatch.setattr(retention, "MOST_DROPPED", 2)
    ledger = LedgerHarness()
    for name in "vwxyz":
        ledger.send(submitted(tenant=name, kind="k"), started("w", tenant=name, at=0))
        ledger.send(finished(tenant=name, at=0, peak_memory=1))
    assert ledger.wait(until=early_events.WAIT_S).step().stored_tasks == {"y/t", "z/t"}
    assert ledger.tables == {"tasks", "worker_uids"}
    assert ledger._saved.tables["worker_uids"] == LedgerHarness().step()._saved.tables["worker_uids"]


def test_the_oldest_ended_tasks_of_a_tenant_go_first(monkeypatch):
    monkeypatch.setattr(retention, "MOST_ENDED", 2)
    ledger = LedgerHarness(tenant("a"), tenant("b")).send(finished(tenant="b", at=0))
    ledger.send(*(finished(task=f"t{n}", at=n) for n in range(5))).restart()
    assert ledger.stored_tasks == {"b/t", "a/t3", "a/t4"}


def test_a_hold_may_be_forgotten_while_its_submitter_long_polls(monkeypatch):
    monkeypatch.setattr(retention, "MOST_DROPPED", 1)
    ledger = QueueHarness()
    ledger.submit("hold", pool="none", placement={"exclusive": True})
    ledger.request(RenewHold("hold", known=ledger.request(ReleaseHold("hold", "cancelled")), wait_s=60))
    ledger.submit("other", pool="none")
    ledger.step(PlanReport(delays={"a/hold": GangDelay("Waiting", "It waits.")}))
    assert ledger.request(RenewHold("hold")).reason == "UnknownTask"


def test_an_event_that_would_not_fit_in_a_record_is_not_published():
    ledger = QueueHarness()
    assert ledger.submit(placement={"select": "x" * 2**20}).reason == "EventTooLarge"
    assert not ledger.emitted


def test_cancelled_tasks_leave_a_queue_in_which_no_worker_claims():
    ledger = QueueHarness()
    ledger.submit("first", priority=1)
    for n in range(10):
        ledger.submit(f"t{n}")
        ledger.request(CancelTasks(f"t{n}"))
    ledger.submit("last")
    assert len(ledger.controller._backends._own.queue._queues["a"]["a/a"]) == 2
    assert [ledger.run("w1").task for _ in range(2)] == ["first", "last"]


def test_the_timers_of_finished_attempts_do_not_pile_up_behind_a_long_one():
    ledger = QueueHarness(lease=1000)
    ledger.submit("long", timeout=500)
    ledger.claim("w2")
    for n in range(300):
        ledger.submit(f"t{n}")
        ledger.run("w1")
    assert len(ledger.controller._backends._own._attempts.timers._of["a"]._heap) < 200
    assert ledger.controller.next_deadline() == 500


def test_a_worker_that_has_gone_is_no_longer_asking():
    ledger = QueueHarness()
    ledger.claim("w1", wait_s=60)
    ledger.claim("w2", wait_s=60)
    assert list(ledger.remove_worker("w1").controller._backends._own._dispatcher._claiming["a/a"]) == ["a/w2"]


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_one_select_too_many_is_refused_until_another_is_out_of_use(monkeypatch, queue):
    def place(task, node):
        return ledger.place(task, select=f'node.name == "{node}"')

    monkeypatch.setattr(gang_store, "MOST_SELECTS", 2)
    ledger = GangHarness(queue=queue)
    assert [place(*each).state for each in ("ax", "by", "cy")] == ["waiting"] * 3
    ledger.restart()
    assert [place("d", "z").reason, place("e", "x").state] == ["TooManySelects", "waiting"]
    assert ledger.place("f", count=2).state == "waiting"

    ledger.send(finished(task="b", at=1, outcome="cancelled"))
    assert place("d", "z").reason == "TooManySelects"
    ledger.send(finished(task="c", at=1, outcome="cancelled"))
    assert place("d", "z").state == "waiting"


def test_a_task_that_is_placed_again_and_again_keeps_only_its_latest_workers(monkeypatch):
    monkeypatch.setattr(gang_store, "MOST_FORMER_WORKERS", 3)
    ledger = GangHarness()
    ledger.place(count=2)
    for allocation in "rst":
        ledger.finish(f"{allocation}0", ledger.begin(allocation)[0], "evicted")
    assert ledger.controller._tasks.gangs.records["a/t"].former == ("s1", "t0", "t1")


def test_what_was_learned_of_a_tenant_outlasts_it_by_a_week():
    ledger = LedgerHarness().send(submitted(kind="k"), finished(at=1, peak_memory=1))
    assert "peaks" in apply(ledger.wait(until=memory.KEPT_WITHOUT_TENANT_S), tenant("b")).tables
    assert "peaks" in apply(ledger.wait(until=memory.KEPT_WITHOUT_TENANT_S + 2), tenant("a")).tables
    assert "peaks" not in apply(ledger, tenant("b")).tables


@pytest.mark.parametrize("queue", ["external", "sublet"])
class TestAChoreForManyTasksTakesSeveralSteps:
    @pytest.fixture
    def ledger(self, monkeypatch, queue):
        monkeypatch.setattr(chores, "TASKS_PER_STEP", 2)
        monkeypatch.setattr(memory_budget, "FORGOTTEN_PER_STEP", 2)
        return LedgerHarness(tenant("a", pool("old"), queue=queue, task_expiry=100)).send(
            *map(submitted, "vwxyz")
        )

    def test_expiring(self, ledger):
        ledger.time = 100
        assert ledger.step().open == {"old": 3}
        assert ledger.wait(until=100).open == {}

    def test_forgetting(self, ledger):
        ledger.wait(until=101).wait(until=102 + retention.RETENTION_S)
        assert len(ledger.step().stored_tasks) == 3
        assert not ledger.wait(until=ledger.time).stored_tasks

    def test_rerouting(self, ledger, queue):
        assert change(ledger, pool("new"), queue=queue).open == {"new": 2}
        assert ledger.wait(until=1).open == {"new": 5}

    def test_rerouting_through_another_change(self, ledger, queue):
        change(change(ledger, pool("new"), queue=queue), pool("new", concurrency=2), queue=queue)
        assert ledger.wait(until=1).open == {"new": 5}

    def test_rerouting_through_a_restart(self, ledger, queue):
        assert change(ledger, pool("new"), queue=queue).restart().wait(until=1).open == {"new": 5}
