"""No step's work or output grows with a tenant's tasks, workers or bytes."""

from itertools import pairwise

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import QueueDepth, TaskEnded
from sublet.api.gateway import Lease
from sublet.api.units import to_datetime
from sublet.controllers.framework.controller import AT_ONCE, Now
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.requests import ClaimTask, ListHolds, Request, Requests, WatchTask
from sublet.controllers.ledger import chores, demand, early_events, long_polls, replies
from sublet.controllers.ledger.tasks import recent
from tests.controllers.ledger.harness import LedgerHarness, apply, change, finished, started, submitted
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.scenario import pool, tenant

TASKS = [f"t{n}" for n in range(10)]


@pytest.fixture(autouse=True)
def short_steps(monkeypatch):
    monkeypatch.setattr(chores, "TASKS_PER_STEP", 4)


def slices(ledger, count):
    """By how much `count()` changes in each step, until the ledger asks for no more."""
    counts = [count()]
    while len(counts) == 1 or ledger.controller.next_deadline() == AT_ONCE:
        ledger.step()
        counts.append(count())
    return [abs(after - before) for before, after in pairwise(counts) if after != before]


def busy_queue(**fields):
    ledger = QueueHarness(pool(concurrency=10), others=[tenant("b", queue="sublet")]).add_worker("w")
    for task in TASKS:
        ledger.submit(task, **fields)
    return ledger


def ask(ledger, *bodies, tenant="a"):
    return Requests(0, [Request(f"{tenant}{n}", tenant, body) for n, body in enumerate(bodies)])


def test_leases_that_expire_together_and_their_back_offs():
    ledger = busy_queue(max_attempts=2)
    for _ in TASKS:
        ledger.claim("w")
    ledger.time = 30
    assert slices(ledger, lambda: len(ledger.running.get("w", ()))) == [4, 4, 2]
    ledger.step(ask(ledger, *(ClaimTask("w", task, 60) for task in TASKS))).time = 31
    assert slices(ledger, lambda: len(ledger.running.get("w", ()))) == [4, 4, 2]


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_the_tasks_of_a_lost_worker(queue):
    ledger = busy_queue() if queue == "sublet" else LedgerHarness(tenant("a", pool(concurrency=10)))
    for task in TASKS:
        if queue == "sublet":
            ledger.claim("w")
        else:
            ledger.add_worker("w").send(started("w", task=task, at=0))
    assert len(ledger.remove_worker("w").running["w"]) == 6
    assert ledger.wait(until=0).running == {}
    assert ledger.open == {"a": 10}


def test_delays_that_end_together():
    ledger = LedgerHarness(tenant("a")).send(*(submitted(t, not_before=to_datetime(9)) for t in TASKS))
    ledger.time = 9
    assert slices(ledger, lambda: ledger.controller._tasks.delayed["a/a"]) == [4, 4, 2]


def test_a_switch_of_queue_while_a_worker_claims():
    ledger = busy_queue()
    change(ledger, pool(concurrency=10))
    assert ledger.open == {"a": 6}
    assert ledger.wait(until=0).open == {}


def test_an_expiry_waits_for_its_own_tenant_alone():
    ledger = LedgerHarness(tenant("a", task_expiry=10), tenant("b", task_expiry=10))
    ledger.send(submitted(), submitted(tenant="b"))
    ledger.collect(ledger.controller.step([], Now(11, 11, lagging={"a": 5})))
    assert ledger.open == {"a": 1}
    assert ledger.controller.next_deadline() is None
    ledger.time = 11
    assert ledger.step().open == {}


def test_early_events_are_released_in_slices_and_a_small_tenant_goes_first():
    ledger = LedgerHarness(tenant("z")).send(*map(submitted, TASKS), submitted(tenant="b"))
    apply(ledger, [*tenant("a", queue="sublet"), *tenant("b")])
    assert ledger.open == {"a": 3, "b": 1}
    event, at = finished(task=TASKS[-1], at=0, outcome="cancelled")
    assert ledger.step(TaskEventBatch(0, [(event, at, Cause("c"))])).wait(until=0).open == {"a": 9, "b": 1}


def test_early_events_are_refused_in_slices():
    ledger = LedgerHarness(tenant("z")).send(*(submitted(tenant=name) for name in TASKS))
    ledger.time = early_events.WAIT_S
    assert slices(ledger, lambda: sum(isinstance(each, TaskEnded) for each in ledger.emitted)) == [4, 4, 2]


def test_large_leases_leave_in_slices_and_hold_up_no_other_tenant(monkeypatch):
    monkeypatch.setattr(replies, "BYTES_PER_STEP", 20_000)
    monkeypatch.setattr(replies, "MOST_UNSENT_BYTES", 40_000)
    ledger = busy_queue(payload="x" * 10_000)
    claims = ask(ledger, *(ClaimTask("w", task, 60) for task in TASKS))
    ledger.step(claims, ask(ledger, WatchTask("none"), tenant="b"))
    assert ledger.replies["b0"].reason == "UnknownTask"
    assert len(ledger.running["w"]) == 4
    leases = slices(ledger, lambda: sum(isinstance(each, Lease) for each in ledger.replies.values()))
    assert leases == [2, 2, 2, 2, 1]


def test_a_tenant_that_asks_for_results_faster_than_they_leave_is_refused(monkeypatch):
    monkeypatch.setattr(replies, "MOST_UNSENT_BYTES", 40_000)
    ledger = QueueHarness()
    ledger.submit()
    ledger.run("w1", result="x" * 10_000)
    ledger.step(ask(ledger, *[WatchTask("t")] * 6))
    assert [ledger.replies[f"a{n}"].reason for n in range(6)] == ["Succeeded"] * 4 + ["TooManyRequests"] * 2


def test_a_long_list_of_holds_is_built_in_slices():
    ledger = QueueHarness()
    for task in (tasks := [f"h{n}" for n in range(40)]):
        ledger.submit(task, placement={"exclusive": True})
    assert ledger.request(ListHolds()) is None
    assert [hold.task for hold in ledger.wait(until=0).replies[ledger.last].holds] == tasks


@pytest.mark.parametrize("limit", ["MOST_PER_SUBJECT", "MOST_PER_TENANT"])
def test_long_polls_are_bounded(monkeypatch, limit):
    monkeypatch.setattr(long_polls, limit, 3)
    ledger = QueueHarness()
    ledger.submit()
    ledger.step(ask(ledger, *[WatchTask("t", 60)] * 6)).run("w1")
    assert sum(f"a{n}" in ledger.replies for n in range(6)) == 3


def test_made_up_workers_are_reported_up_to_a_limit_and_real_ones_always(monkeypatch):
    monkeypatch.setattr(demand, "MOST_STRANGERS", 2)
    ledger = LedgerHarness().send(*(started(task, task=task, at=0) for task in TASKS), started("w1", at=0))
    assert ledger.running.keys() == {"t0", "t1", "w1"}
    assert ledger.add_worker("t9").running["t9"] == ["t9"]


def test_a_workers_row_does_not_grow_without_end(monkeypatch):
    monkeypatch.setattr(demand, "MOST_BEYOND_SLOTS", 2)
    ledger = LedgerHarness().send(*(started("w1", task=task, at=0) for task in TASKS))
    assert ledger.running == {"w1": TASKS[:3]}


def test_the_tasks_after_an_old_queue_depth_are_counted_in_slices(monkeypatch):
    monkeypatch.setattr(recent, "READ_AT_A_TIME", 2)
    monkeypatch.setattr(recent, "PRUNED_AT_A_TIME", 2)
    monkeypatch.setattr(recent, "GLANCE", 1)
    monkeypatch.setattr(recent, "_COST_OF_PRUNING", 1)
    ledger = LedgerHarness().send(*(submitted(task, at=n + 1) for n, task in enumerate(TASKS)))

    ledger.send((QueueDepth(tenant="a", pool="a", waiting=100), 0))
    assert ledger.open == {"a": 104}
    ledger.send(finished(task="t9", at=11, outcome="cancelled"))
    assert ledger.wait(until=12).open == {"a": 109}

    ledger.send((QueueDepth(tenant="a", pool="a", waiting=100), 8))
    assert ledger.open["a"] > 101
    assert ledger.wait(until=13).open == {"a": 101}
    assert ledger.restart().wait(until=14).open == {"a": 101}
