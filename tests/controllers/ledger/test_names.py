"""A name that is used again: refused where Sublet runs the task, and a new task where it only counts."""

from itertools import permutations

import pytest

from sublet.api.events import TaskEnded, TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.framework.messages.requests import PublishEvent, ReleaseHold
from sublet.controllers.ledger.tasks.retention import RETENTION_S
from tests.controllers.ledger.bench import Bench, change, finished, started, submitted
from tests.controllers.ledger.desk import Desk
from tests.controllers.ledger.gangs import Gangs
from tests.controllers.ledger.test_events import ENDED, WAITING, running_on, state

OTHERS = [{"payload": "rm"}, {"payload": None}, {"payload": "ls", "job": "j"}]


@pytest.mark.parametrize("other", OTHERS)
def test_another_task_under_an_open_or_remembered_name_is_refused(other):
    desk = Desk()
    desk.submit(payload="ls")
    assert desk.submit(**other).reason == "NameInUse"
    assert desk.run("w1", result="done").payload == "ls"
    assert "a different task of that name has ended" in desk.restart().submit(**other).message
    assert desk.status().result == "done"
    assert desk.wait(until=RETENTION_S + 1).submit(**other).state == "waiting"


def test_a_repeat_changes_nothing_in_whatever_order_its_keys_come():
    desk = Desk()
    desk.submit(payload={"x": 1, "y": [2**70]})
    assert desk.restart().submit(payload={"y": [2**70], "x": 1}, priority=0).state == "waiting"
    desk.run("w1", result="done")
    assert desk.restart().submit(payload={"y": [2**70], "x": 1}).result == "done"
    assert desk.submit(payload={"y": [2**70 + 1], "x": 1}).reason == "NameInUse"
    assert sum(isinstance(event, TaskSubmitted) for event in desk.said) == 1


def test_a_submitter_on_kafka_is_told_too_and_the_first_task_goes_on():
    desk = Desk().hear(submitted(payload=1), submitted(payload=1), submitted(payload=2))
    assert [(e.outcome, e.reason) for e in desk.said if isinstance(e, TaskEnded)] == [
        ("refused", "NameInUse")
    ]
    assert desk.take("w1").payload == 1


def test_an_ended_task_that_was_stored_with_no_digest_is_never_passed_off_as_the_new_one():
    desk = Desk()
    desk.submit(payload="ls")
    desk.run("w1")
    desk.forget_field("tasks", "digest")
    assert "cannot tell whether this is the same one" in desk.submit(payload="rm").message


@pytest.mark.parametrize("queue", ["sublet", "external"])
def test_another_hold_under_the_name_of_one_is_refused(queue):
    desk = Gangs(queue=queue)
    desk.hold()
    assert desk.hold().state == "waiting"
    assert desk.hold(timeout=5).reason == desk.submit().reason == "NameInUse"
    desk.ask(ReleaseHold("t", "cancelled"))
    assert desk.wait(until=100).hold().outcome == "cancelled"
    assert desk.hold(timeout=5).reason == "NameInUse"
    desk.submit("ordinary")
    assert desk.hold("ordinary").reason == "NameInUse"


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
    bench, heard = Bench(), []
    for event, expected in two_uses(worker, *({"attempt": each} for each in attempts)):
        heard.append(event)
        assert state(bench.hear(event)) == expected
        assert state(bench.wait(until=bench.time + 0.5).hear(*heard)) == expected


@pytest.mark.parametrize("worker", ["w1", "w2"])
@pytest.mark.parametrize("length", [4, 5])
def test_the_second_use_of_a_name_counts_in_whatever_order_the_topics_are_read(worker, length):
    events, states = zip(*two_uses(worker, {}, {})[:length], strict=True)
    for order in permutations(events):
        assert state(Bench().wait(until=150).hear(*order)) == states[-1], order


def test_a_start_with_the_date_of_the_end_is_a_retry_unless_the_task_took_no_time():
    first = [started("w1", at=1), finished("w1", at=5, outcome="failed")]
    assert state(Bench().hear(*first, started("w1", at=5), *first)) == running_on("w1")
    for order in permutations([started("w1", at=5), finished("w1", at=5)]):
        assert state(Bench().hear(*order, *order)) == ENDED


def test_a_submission_that_is_read_and_dated_just_after_the_end_is_the_tasks_own():
    assert state(Bench().hear(started("w1", at=1), finished("w1", at=2), submitted(at=3))) == ENDED


def test_a_name_is_used_again_through_the_gateway_but_a_repeated_call_opens_nothing():
    desk, about = change(Desk()), {"task": "t", "tenant": "a", "worker": "w1"}
    desk.submit()
    desk.wait(until=1).ask(PublishEvent(TaskStarted(**about)))
    desk.wait(until=2).ask(PublishEvent(TaskFinished(**about)))
    assert desk.wait(until=10).submit().state == "ended"
    assert desk.wait(until=40).submit().state == "waiting"
    assert sum(isinstance(event, TaskSubmitted) for event in desk.said) == 2


def test_a_task_with_a_placement_may_be_submitted_again():
    desk = Gangs(queue="external").hear(first := submitted(placement={"count": 2}), end := finished(at=10))
    assert desk.hear(first).gang() is None
    assert desk.hear(submitted(at=50, placement={"count": 2}), end).gang().placement.count == 2
