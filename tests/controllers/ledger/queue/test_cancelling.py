"""A job of any size is cancelled with one answer, and its tasks end in slices."""

import pytest

from sublet.api.events import TaskEnded, TaskSubmitted
from sublet.controllers.framework.controller import AT_ONCE
from sublet.controllers.framework.messages.requests import CancelTasks, PublishEvent
from sublet.controllers.ledger import chores
from sublet.controllers.ledger.queue import canceller
from tests.controllers.ledger.harness import change
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.scenario import tenant

TASKS = [f"t{n}" for n in range(40)]


@pytest.fixture
def ledger(monkeypatch):
    monkeypatch.setattr(chores, "TASKS_PER_STEP", 4)
    ledger = QueueHarness(others=[tenant("b", queue="sublet")], task_expiry=100)
    for task in TASKS:
        ledger.submit(task, job="j")
    return ledger


def ended(ledger, tenant="a"):
    events = (each for each in ledger.emitted if isinstance(each, TaskEnded) and each.tenant == tenant)
    return sorted((each.task, each.outcome) for each in events)


def is_all_cancelled(ledger):
    return ended(ledger.wait(until=ledger.time)) == sorted((task, "cancelled") for task in TASKS)


def test_the_count_comes_at_once_and_the_tasks_end_in_slices(ledger):
    assert ledger.request(CancelTasks(job="j")).tasks == 40
    assert len(ended(ledger)) == 4
    assert ledger.controller.next_deadline() == AT_ONCE
    assert is_all_cancelled(ledger)
    assert ledger.open == {}
    assert "cancelled_jobs" not in ledger.tables


def test_it_goes_on_through_restarts_and_spares_later_tasks(ledger):
    ledger.request(CancelTasks(job="j"))
    assert ledger.status(TASKS[-1]).outcome == "cancelled"
    ledger.restart().submit("later", job="j")
    assert is_all_cancelled(ledger.restart())
    assert ledger.claim("w1").task == "later"


def test_no_task_of_the_job_is_handed_out_and_the_tasks_behind_it_do_not_wait_for_its_end(ledger):
    ledger.submit("behind")
    ledger.request(CancelTasks(job="j"))
    ledger.claim("w1", wait_s=10)
    assert ledger.step().replies[ledger.last].task == "behind"
    assert len(ended(ledger)) < 40
    assert is_all_cancelled(ledger)


def test_running_tasks_end_first(ledger):
    ledger.submit("newest", job="j", priority=1)
    ledger.renew("w1", ledger.claim("w1"), wait_s=10)
    renewal = ledger.last
    ledger.request(CancelTasks(job="j"))
    assert ledger.replies[renewal].reason == "LeaseLost"


def test_a_marked_task_ends_in_no_other_way(ledger):
    ledger.request(CancelTasks(job="j"))
    ledger.time = 200
    assert is_all_cancelled(change(ledger, task_expiry=100))


def test_a_retry_gets_the_first_count_and_cancels_nothing_more(ledger):
    cancel = CancelTasks(job="j", id="x")
    ledger.request(cancel)
    ledger.submit("later", job="j")
    assert ledger.request(cancel).tasks == 40
    assert ledger.wait(until=1).restart().request(cancel).tasks == 40
    assert ledger.open == {"a": 1}
    assert [ledger.request(CancelTasks("later", id="y")).tasks for _ in range(2)] == [1, 1]
    assert ledger.request(CancelTasks(job="j", id="z")).tasks == 0


def test_a_retry_without_a_key_joins_the_cancellation_under_way(ledger):
    ledger.request(CancelTasks(job="j"))
    assert ledger.restart().request(CancelTasks(job="j")).tasks == 40
    ledger.submit("later", job="j")
    assert ledger.request(CancelTasks(job="j")).tasks == 41
    assert ledger.wait(until=1).open == {}


def test_receipts_are_few_and_short_lived(ledger, monkeypatch):
    monkeypatch.setattr(canceller, "MOST_RECEIPTS", 2)
    for key in "xyz":
        ledger.request(CancelTasks(job="none", id=key))
    assert set(ledger._saved.tables["cancel_receipts"]) == {"a/y", "a/z"}
    assert "cancel_receipts" not in ledger.wait(until=canceller.RECEIPTS_KEPT_S + 1).step().tables


def test_tenants_take_turns(ledger):
    for task in TASKS[:6]:
        ledger.request(PublishEvent(TaskSubmitted(task=task, tenant="b", job="j")), tenant="b")
    ledger.request(CancelTasks(job="j"))
    ledger.request(CancelTasks(job="j"), tenant="b")
    ledger.step().step()
    assert (len(ended(ledger)), len(ended(ledger, "b"))) == (12, 6)
