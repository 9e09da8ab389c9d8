import pytest
from pydantic import ValidationError

from sublet.api.envelope import Cause
from sublet.api.events import LAST_ATTEMPT, QueueDepth, TaskSubmitted
from sublet.controllers.framework.messages.requests import FinishAttempt
from sublet.controllers.framework.messages.scaler import PlanReport, Seat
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


def depth(waiting, running=None):
    return QueueDepth(tenant="a", pool="a", waiting=waiting, running=running), 0


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_waiting_tasks_follow_a_pool_that_is_renamed(queue):
    ledger = LedgerHarness(tenant("a", pool("old"), queue=queue)).send(submitted())
    assert change(ledger, pool("new"), queue=queue).open == {"new": 1}


def test_a_task_that_moves_away_and_back_is_handed_out_once():
    ledger = QueueHarness()
    ledger.submit()
    change(change(ledger, pool("other"), queue="sublet"), queue="sublet")
    assert (ledger.claim("w1").task, ledger.claim("w2")) == ("t", None)


def test_a_task_waits_while_its_pool_is_applied_again():
    ledger = QueueHarness()
    ledger.submit()
    apply(ledger, tenant("a", queue="sublet")[:1])
    assert change(ledger, queue="sublet").claim("w1").task == "t"


def test_a_finish_counts_while_its_pool_is_applied_again():
    ledger = LedgerHarness().send(submitted())
    assert change(apply(ledger, tenant("a")[:1]).send(finished(at=1))).open == {}


def test_a_pool_that_gains_a_token_refuses_those_that_wait_without_it():
    ledger = QueueHarness()
    ledger.submit()
    assert change(ledger, pool(token="x"), queue="sublet").status().reason == "TokenNeeded"


@pytest.mark.parametrize(("old", "new"), [("external", "sublet"), ("sublet", "external")])
def test_a_change_of_queue_refuses_what_waits_and_takes_it_again(old, new):
    ledger = change(LedgerHarness(tenant("a", queue=old)).send(submitted()), queue=new)
    assert ([event.reason for event in ledger.emitted], ledger.open) == (["QueueChanged"], {})
    assert ledger.send(submitted(at=1)).open == {"a": 1}


def test_a_worker_cannot_finish_at_the_gateway_what_began_in_an_external_queue():
    ledger = change(change(QueueHarness()).send(started("w1", at=0, attempt=1)), queue="sublet")
    assert ledger.request(FinishAttempt("w1", "t", 1, "succeeded")).reason == "LeaseLost"


def test_an_old_depth_does_not_hide_sublets_own_queue():
    assert change(LedgerHarness().send(depth(0)), queue="sublet").send(submitted()).open == {"a": 1}


def test_a_pool_that_once_reported_starts_is_blind_to_what_only_a_depth_counts():
    ledger = LedgerHarness().send(started("w1", at=0), depth(0, 1))
    assert not ledger.reader.demand["a/a"].blind
    assert ledger.send(depth(0, 2)).reader.demand["a/a"].blind


def test_a_seat_that_is_reported_before_its_pool_still_gets_a_task():
    ledger = QueueHarness().step(PlanReport(seats={"seat-1": Seat("a/jobs", "node", Cause(""))}))
    change(ledger, pool("jobs", target_ref=None, template_ref={"name": "jobs"}), queue="sublet").submit()
    assert ledger.reader.job_tasks["a/seat-1"].task == "t"


def test_a_tenants_name_cannot_reach_into_another_tenant():
    with pytest.raises(ValidationError, match="tenant"):
        TaskSubmitted(task="t", tenant="a/b")


def test_the_highest_attempt_there_is_can_be_evicted():
    ledger = LedgerHarness(tenant("a", pool("x"), pool("y"))).send(evicted("w", at=0, attempt=LAST_ATTEMPT))
    assert ledger.emitted[0].attempt == LAST_ATTEMPT


def test_a_task_that_ran_in_a_pool_that_is_replaced_follows_it():
    ledger = QueueHarness()
    ledger.submit()
    ledger.claim("w1")
    assert change(ledger, pool("new"), queue="sublet").open == {"new": 1}
    assert change(LedgerHarness().send(submitted(), started("w1", at=1)), pool("new")).open == {"new": 1}


def test_no_task_is_handed_out_against_a_new_policy_before_its_turn_to_be_looked_at(monkeypatch):
    monkeypatch.setattr("sublet.controllers.ledger.chores.TASKS_PER_STEP", 2)
    ledger = QueueHarness()
    for number in range(8):
        ledger.submit(f"t{number}")
    ledger.submit("urgent", priority=5)
    assert change(ledger, pool(token="x"), queue="sublet").claim("w1") is None
    assert ledger.status("urgent").reason == "TokenNeeded"
