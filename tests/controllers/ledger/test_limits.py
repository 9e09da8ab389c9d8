"""Nothing that a tenant sends makes the ledger grow without bound, or costs another tenant its memory."""

import pytest

from sublet.api.events import TaskEnded
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.requests import CancelTasks, ReleaseHold, RenewHold
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.ledger import early_events, service
from sublet.controllers.ledger.external import backend
from sublet.controllers.ledger.queue.task_queue import STALE_ENTRIES
from sublet.controllers.ledger.routing import memory
from sublet.controllers.ledger.tasks import gang_store, retention
from tests.controllers.ledger.bench import Bench, apply, change, evicted, finished, started, submitted
from tests.controllers.ledger.desk import Desk
from tests.controllers.ledger.gangs import Gangs
from tests.scenario import pool, tenant


def refusals(bench):
    return [(each.task, each.reason) for each in bench.said if isinstance(each, TaskEnded)]


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_a_task_beyond_the_limit_is_refused_until_another_ends(queue):
    bench = Bench(tenant("a", max_open_tasks=2, queue=queue), tenant("b"))
    bench.hear(*map(submitted, "xyx")).restart().hear(submitted("z"), submitted("z", tenant="b"))
    assert bench.open == {"a": 2, "b": 1}
    assert refusals(bench) == [("z", "TooManyTasks")]
    assert bench.said[-1].message == "Tenant a is at its maxOpenTasks, 2."

    bench.hear(finished(task="x", at=1, outcome="cancelled"), submitted("z", at=2))
    assert bench.open == {"a": 2, "b": 1}


def test_a_start_beyond_the_limit_still_makes_its_worker_busy_but_not_without_end(monkeypatch):
    monkeypatch.setattr(backend, "START_OVERDRAFT", 2)
    bench = Bench(tenant("a", max_open_tasks=1)).add_worker("w").hear(submitted())
    bench.hear(*(started("w", task=task, at=1) for task in "xyz"), evicted(task="e", at=1))
    assert bench.running == {"w": ["x", "y"]}
    assert bench.open == {"a": 3}
    assert bench.hear(finished("w", task="x", at=2)).running == {"w": ["y"]}


def test_refused_tasks_push_out_only_their_own_kind(monkeypatch):
    monkeypatch.setattr(retention, "MOST_DROPPED", 2)
    bench = Bench(tenant("a", max_open_tasks=1), tenant("b"))
    bench.hear(
        finished(task="done", at=0), submitted("open"), submitted(tenant="b", placement={"bare": True})
    )
    bench.hear(*(submitted(f"t{n}") for n in range(10))).step()
    assert bench.stored_tasks == {"a/done", "a/open", "b/t", "a/t8", "a/t9"}


def test_made_up_tenants_share_one_bound_and_leave_nothing_else(monkeypatch):
    monkeypatch.setattr(retention, "MOST_DROPPED", 2)
    bench = Bench()
    for name in "vwxyz":
        bench.hear(submitted(tenant=name, kind="k"), started("w", tenant=name, at=0))
        bench.hear(finished(tenant=name, at=0, peak_memory=1))
    assert bench.wait(until=early_events.WAIT_S).step().stored_tasks == {"y/t", "z/t"}
    assert bench.tables == {"tasks", "worker_uids"}
    assert bench._saved.tables["worker_uids"] == Bench().step()._saved.tables["worker_uids"]


def test_the_oldest_ended_tasks_of_a_tenant_go_first(monkeypatch):
    monkeypatch.setattr(retention, "MOST_ENDED", 2)
    bench = Bench(tenant("a"), tenant("b")).hear(finished(tenant="b", at=0))
    bench.hear(*(finished(task=f"t{n}", at=n) for n in range(5))).restart()
    assert bench.stored_tasks == {"b/t", "a/t3", "a/t4"}


def test_results_are_bounded_by_their_size(monkeypatch):
    monkeypatch.setattr(retention, "MOST_RESULT_BYTES", 250)
    desk = Desk()
    for task in "xyz":
        desk.submit(task)
        desk.run("w1", result=task * 100)
    assert desk.status("x").reason == "UnknownTask"
    assert [desk.status(task).result for task in "yz"] == ["y" * 100, "z" * 100]


def test_a_hold_may_be_forgotten_while_its_submitter_waits_for_news(monkeypatch):
    monkeypatch.setattr(retention, "MOST_DROPPED", 1)
    desk = Desk()
    desk.submit("hold", pool="none", placement={"exclusive": True})
    desk.ask(RenewHold("hold", known=desk.ask(ReleaseHold("hold", "cancelled")), wait_s=60))
    desk.submit("other", pool="none")
    desk.step(PlanReport(delays={"a/hold": GangDelay("Waiting", "It waits.")}))
    assert desk.ask(RenewHold("hold")).reason == "UnknownTask"


def test_an_event_that_would_not_fit_in_a_record_is_not_published():
    desk = Desk()
    assert desk.submit(placement={"select": "x" * 2**20}).reason == "EventTooLarge"
    assert not desk.said


def test_cancelled_tasks_leave_a_line_that_no_worker_comes_to():
    desk = Desk()
    desk.submit("first", priority=1)
    for n in range(3 * STALE_ENTRIES):
        desk.submit(f"t{n}")
        desk.ask(CancelTasks(f"t{n}"))
    desk.submit("last")
    assert len(desk.ledger._own._queue._heaps["a/a"]) < 2 * STALE_ENTRIES
    assert [desk.run("w1").task for _ in range(2)] == ["first", "last"]


def test_the_alarms_of_finished_attempts_do_not_pile_up_behind_a_long_one():
    desk = Desk(lease=1000)
    desk.submit("long", timeout=500)
    desk.take("w2")
    for n in range(3 * STALE_ENTRIES):
        desk.submit(f"t{n}")
        desk.run("w1")
    assert len(desk.ledger._own._attempts.timers._heap) < 2 * STALE_ENTRIES
    assert desk.ledger.next_deadline() == 500


def test_a_worker_that_has_gone_is_no_longer_asking():
    desk = Desk()
    desk.take("w1", wait_s=60)
    desk.take("w2", wait_s=60)
    assert list(desk.remove_worker("w1").ledger._own.dispatcher._claiming["a/a"]) == ["a/w2"]


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_one_select_too_many_is_refused_until_another_is_out_of_use(monkeypatch, queue):
    def place(task, node):
        return desk.place(task, select=f'node.name == "{node}"')

    monkeypatch.setattr(gang_store, "MOST_SELECTS", 2)
    desk = Gangs(queue=queue)
    assert [place(*each).state for each in ("ax", "by", "cy")] == ["waiting"] * 3
    desk.restart()
    assert [place("d", "z").reason, place("e", "x").state] == ["TooManySelects", "waiting"]
    assert desk.place("f", count=2).state == "waiting"

    desk.hear(finished(task="b", at=1, outcome="cancelled"))
    assert place("d", "z").reason == "TooManySelects"
    desk.hear(finished(task="c", at=1, outcome="cancelled"))
    assert place("d", "z").state == "waiting"


def test_a_task_that_is_placed_again_and_again_keeps_only_its_latest_workers(monkeypatch):
    monkeypatch.setattr(gang_store, "MOST_FORMER_WORKERS", 3)
    desk = Gangs()
    desk.place(count=2)
    for allocation in "rst":
        desk.finish(f"{allocation}0", desk.begin(allocation)[0], "evicted")
    assert desk.ledger._tasks.gangs.records["a/t"].former == ("s1", "t0", "t1")


def test_what_was_learned_of_a_tenant_outlasts_it_by_a_week():
    bench = Bench().hear(submitted(kind="k"), finished(at=1, peak_memory=1))
    assert "peaks" in apply(bench.wait(until=memory.KEPT_WITHOUT_TENANT_S), tenant("b")).tables
    assert "peaks" in apply(bench.wait(until=memory.KEPT_WITHOUT_TENANT_S + 2), tenant("a")).tables
    assert "peaks" not in apply(bench, tenant("b")).tables


@pytest.mark.parametrize("queue", ["external", "sublet"])
class TestAChoreForManyTasksTakesSeveralSteps:
    @pytest.fixture
    def bench(self, monkeypatch, queue):
        monkeypatch.setattr(service, "TASKS_PER_STEP", 2)
        return Bench(tenant("a", pool("old"), queue=queue, task_expiry=100)).hear(*map(submitted, "vwxyz"))

    def test_expiring(self, bench):
        assert bench.wait(until=100).open == {"old": 3}
        assert bench.wait(until=101).open == {}

    def test_forgetting(self, bench):
        bench.wait(until=101).wait(until=102 + retention.RETENTION_S)
        assert [len(bench.step().stored_tasks) for _ in range(3)] == [3, 1, 0]

    def test_rehoming(self, bench, queue):
        assert change(bench, pool("new"), queue=queue).open == {"new": 2}
        assert bench.wait(until=1).open == {"new": 5}

    def test_rehoming_through_another_change(self, bench, queue):
        change(change(bench, pool("new"), queue=queue), pool("new", concurrency=2), queue=queue)
        assert bench.wait(until=1).open == {"new": 5}

    def test_rehoming_through_a_restart(self, bench, queue):
        assert change(bench, pool("new"), queue=queue).restart().wait(until=1).open == {"new": 5}
