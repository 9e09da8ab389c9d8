import pytest
from pydantic import ValidationError

from sublet.api.envelope import Cause
from sublet.api.events import LAST_ATTEMPT, QueueDepth, TaskSubmitted
from sublet.controllers.framework.messages.requests import FinishAttempt
from sublet.controllers.framework.messages.scaler import PlanReport, Seat
from tests.controllers.ledger.bench import Bench, apply, change, evicted, finished, started, submitted
from tests.controllers.ledger.desk import Desk
from tests.scenario import pool, tenant


def depth(waiting, running=None):
    return QueueDepth(tenant="a", pool="a", waiting=waiting, running=running), 0


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_waiting_tasks_follow_a_pool_that_is_renamed(queue):
    bench = Bench(tenant("a", pool("old"), queue=queue)).hear(submitted())
    assert change(bench, pool("new"), queue=queue).open == {"new": 1}


def test_a_task_that_moves_away_and_back_is_handed_out_once():
    desk = Desk()
    desk.submit()
    change(change(desk, pool("other"), queue="sublet"), queue="sublet")
    assert (desk.take("w1").task, desk.take("w2")) == ("t", None)


def test_a_task_waits_while_its_pool_is_applied_again():
    desk = Desk()
    desk.submit()
    apply(desk, tenant("a", queue="sublet")[:1])
    assert change(desk, queue="sublet").take("w1").task == "t"


def test_a_finish_counts_while_its_pool_is_applied_again():
    bench = Bench().hear(submitted())
    assert change(apply(bench, tenant("a")[:1]).hear(finished(at=1))).open == {}


def test_a_pool_that_gains_a_token_refuses_those_that_wait_without_it():
    desk = Desk()
    desk.submit()
    assert change(desk, pool(token="x"), queue="sublet").status().reason == "TokenNeeded"


@pytest.mark.parametrize(("old", "new"), [("external", "sublet"), ("sublet", "external")])
def test_a_change_of_queue_refuses_what_waits_and_takes_it_again(old, new):
    bench = change(Bench(tenant("a", queue=old)).hear(submitted()), queue=new)
    assert ([event.reason for event in bench.said], bench.open) == (["QueueChanged"], {})
    assert bench.hear(submitted(at=1)).open == {"a": 1}


def test_a_worker_cannot_finish_at_the_gateway_what_began_in_an_external_queue():
    desk = change(change(Desk()).hear(started("w1", at=0, attempt=1)), queue="sublet")
    assert desk.ask(FinishAttempt("w1", "t", 1, "succeeded")).reason == "LeaseLost"


def test_an_old_depth_does_not_hide_sublets_own_queue():
    assert change(Bench().hear(depth(0)), queue="sublet").hear(submitted()).open == {"a": 1}


def test_a_pool_that_once_reported_starts_is_blind_to_what_only_a_depth_counts():
    bench = Bench().hear(started("w1", at=0), depth(0, 1))
    assert not bench.reader.demand["a/a"].blind
    assert bench.hear(depth(0, 2)).reader.demand["a/a"].blind


def test_a_seat_that_is_heard_of_before_its_pool_still_gets_a_task():
    desk = Desk().step(PlanReport(seats={"seat-1": Seat("a/jobs", "node", Cause(""))}))
    change(desk, pool("jobs", target_ref=None, template_ref={"name": "jobs"}), queue="sublet").submit()
    assert desk.reader.job_tasks["a/seat-1"].task == "t"


def test_a_tenants_name_cannot_reach_into_another_tenant():
    with pytest.raises(ValidationError, match="tenant"):
        TaskSubmitted(task="t", tenant="a/b")


def test_the_highest_attempt_there_is_can_be_evicted():
    bench = Bench(tenant("a", pool("x"), pool("y"))).hear(evicted("w", at=0, attempt=LAST_ATTEMPT))
    assert bench.said[0].attempt == LAST_ATTEMPT


def test_a_task_that_ran_in_a_pool_that_is_replaced_follows_it():
    desk = Desk()
    desk.submit()
    desk.take("w1")
    assert change(desk, pool("new"), queue="sublet").open == {"new": 1}
    assert change(Bench().hear(submitted(), started("w1", at=1)), pool("new")).open == {"new": 1}


def test_no_task_is_handed_out_against_a_new_policy_before_its_turn_to_be_looked_at(monkeypatch):
    monkeypatch.setattr("sublet.controllers.ledger.service.TASKS_PER_STEP", 2)
    desk = Desk()
    for number in range(8):
        desk.submit(f"t{number}")
    desk.submit("urgent", priority=5)
    assert change(desk, pool(token="x"), queue="sublet").take("w1") is None
    assert desk.status("urgent").reason == "TokenNeeded"
