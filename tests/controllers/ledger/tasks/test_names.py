"""A name that is used again: refused where Sublet runs the task, and a new task where it only counts."""

from itertools import permutations

import pytest

from sublet.api import exact_json
from sublet.api.events import TaskEnded, TaskFinished, TaskStarted, TaskSubmitted
from sublet.api.exact_json import RawJson
from sublet.controllers.framework.messages.requests import PublishEvent, ReleaseHold
from sublet.controllers.ledger.tasks.retention import RETENTION_S
from tests.controllers.ledger.gangs.harness import GangHarness
from tests.controllers.ledger.harness import LedgerHarness, change, finished, started, submitted
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.controllers.ledger.tasks.test_event_filter import ENDED, WAITING, running_on, state

OTHERS = [{"payload": "rm"}, {"payload": None}, {"payload": "ls", "job": "j"}]


@pytest.mark.parametrize("other", OTHERS)
def test_another_task_under_an_open_or_remembered_name_is_refused(other):
    ledger = QueueHarness()
    ledger.submit(payload="ls")
    assert ledger.submit(**other).reason == "NameInUse"
    assert ledger.run("w1", result="done").payload == "ls"
    assert "a different task of that name has ended" in ledger.restart().submit(**other).message
    assert ledger.status().result == "done"
    assert ledger.wait(until=RETENTION_S + 1).submit(**other).state == "waiting"


def test_a_repeat_changes_nothing_in_whatever_order_its_keys_come():
    ledger = QueueHarness()
    ledger.submit(payload={"x": 1, "y": [2**70]})
    assert ledger.restart().submit(payload={"y": [2**70], "x": 1}, priority=0).state == "waiting"
    ledger.run("w1", result="done")
    assert ledger.restart().submit(payload={"y": [2**70], "x": 1}).result == "done"
    assert ledger.submit(payload={"y": [2**70 + 1], "x": 1}).reason == "NameInUse"
    assert sum(isinstance(event, TaskSubmitted) for event in ledger.emitted) == 1


@pytest.mark.parametrize("rows", [b"[]," * 200, b"1," * 3000], ids=["many lists", "long"])
def test_a_large_payload_is_compared_without_being_parsed(rows, monkeypatch):
    monkeypatch.delattr(exact_json, "loads")
    ledger, (first, other) = QueueHarness(), (RawJson(b"[%s%d]" % (rows, last)) for last in (1, 2))
    ledger.submit(payload=first)
    assert ledger.restart().submit(payload=first).state == "waiting"
    assert ledger.submit(payload=other).reason == "NameInUse"
    assert ledger.submit(payload=first, job="j").reason == "NameInUse"


def test_a_submitter_on_kafka_is_told_too_and_the_first_task_goes_on():
    ledger = QueueHarness().send(submitted(payload=1), submitted(payload=1), submitted(payload=2))
    assert [(e.outcome, e.reason) for e in ledger.emitted if isinstance(e, TaskEnded)] == [
        ("refused", "NameInUse")
    ]
    assert ledger.claim("w1").payload == 1


def test_an_ended_task_that_was_stored_with_no_digest_is_never_passed_off_as_the_new_one():
    ledger = QueueHarness()
    ledger.submit(payload="ls")
    ledger.run("w1")
    ledger.forget_field("tasks", "digest")
    assert "cannot tell whether this is the same one" in ledger.submit(payload="rm").message


@pytest.mark.parametrize("queue", ["sublet", "external"])
def test_another_hold_under_the_name_of_one_is_refused(queue):
    ledger = GangHarness(queue=queue)
    ledger.hold()
    assert ledger.hold().state == "waiting"
    assert ledger.hold(timeout=5).reason == ledger.submit().reason == "NameInUse"
    ledger.request(ReleaseHold("t", "cancelled"))
    assert ledger.wait(until=100).hold().outcome == "cancelled"
    assert ledger.hold(timeout=5).reason == "NameInUse"
    ledger.submit("ordinary")
    assert ledger.hold("ordinary").reason == "NameInUse"


def two_uses(second_worker, first, second):
    return [
        (submitted(at=100), WAITING),
        (started("w1", at=105, **first), running_on("w1")),
        (finished("w1", at=120, **first), ENDED),
        (submitted(at=140), WAITING),
        (started(second_worker, at=141, **second), running_on(second_worker)),
        (finished(second_worker, at=900, **second), ENDED),
    ]


@pytest.mark.parametrize("worker", ["w1", "w2"])
@pytest.mark.parametrize("attempts", [(None, None), (1, 1), (3, 1)])
def test_an_event_that_is_newer_than_the_end_opens_the_task_again_and_a_repeat_does_not(worker, attempts):
    ledger, heard = LedgerHarness(), []
    for event, expected in two_uses(worker, *({"attempt": each} for each in attempts)):
        heard.append(event)
        assert state(ledger.send(event)) == expected
        assert state(ledger.wait(until=ledger.time + 0.5).send(*heard)) == expected


@pytest.mark.parametrize("worker", ["w1", "w2"])
@pytest.mark.parametrize("length", [4, 5])
def test_the_second_use_of_a_name_counts_in_whatever_order_the_topics_are_read(worker, length):
    events, states = zip(*two_uses(worker, {}, {})[:length], strict=True)
    for order in permutations(events):
        assert state(LedgerHarness().wait(until=150).send(*order)) == states[-1], order


def test_a_start_with_the_date_of_the_end_is_a_retry_unless_the_task_took_no_time():
    first = [started("w1", at=1), finished("w1", at=5, outcome="failed")]
    assert state(LedgerHarness().send(*first, started("w1", at=5), *first)) == running_on("w1")
    for order in permutations([started("w1", at=5), finished("w1", at=5)]):
        assert state(LedgerHarness().send(*order, *order)) == ENDED


def test_a_submission_that_is_read_and_dated_just_after_the_end_is_the_tasks_own():
    assert state(LedgerHarness().send(started("w1", at=1), finished("w1", at=2), submitted(at=3))) == ENDED


def test_a_name_is_used_again_through_the_gateway_but_a_repeated_call_opens_nothing():
    ledger, about = change(QueueHarness()), {"task": "t", "tenant": "a", "worker": "w1"}
    ledger.submit()
    ledger.wait(until=1).request(PublishEvent(TaskStarted(**about)))
    ledger.wait(until=2).request(PublishEvent(TaskFinished(**about)))
    assert ledger.wait(until=10).submit().state == "ended"
    assert ledger.wait(until=40).submit().state == "waiting"
    assert sum(isinstance(event, TaskSubmitted) for event in ledger.emitted) == 2


def test_a_task_with_a_placement_may_be_submitted_again():
    ledger = GangHarness(queue="external").send(
        first := submitted(placement={"count": 2}), end := finished(at=10)
    )
    assert ledger.send(first).gang() is None
    assert ledger.send(submitted(at=50, placement={"count": 2}), end).gang().placement.count == 2
