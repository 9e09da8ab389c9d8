"""Retries with no attempt numbers, and producers whose clocks are wrong."""

import pytest

from tests.controllers.ledger.harness import LedgerHarness, finished, started, submitted
from tests.controllers.ledger.tasks.test_event_filter import ENDED, WAITING, running_on, state

WEEK = 7 * 86400


@pytest.mark.parametrize(("retried_on", "named"), [("w1", "w1"), ("w2", "w1"), ("w1", None), ("w2", None)])
def test_a_late_failure_does_not_end_the_retry(retried_on, named):
    ledger = LedgerHarness().send(submitted(), started("w1", at=10), started(retried_on, at=30))
    assert state(ledger.send(finished(named, at=20, outcome="failed"))) == running_on(retried_on)
    assert state(ledger.send(finished(named and retried_on, at=40))) == ENDED


def test_the_end_of_a_worker_that_the_task_was_taken_from_does_not_end_the_redelivery():
    ledger = LedgerHarness().send(
        started("w1", at=10), started("w2", at=30), finished("w1", at=40, outcome="failed")
    )
    assert state(ledger) == running_on("w2")


def test_a_start_that_is_dated_ahead_does_not_outrank_the_redelivery():
    ledger = LedgerHarness().send(submitted()).send_at(10, ahead := started("w1", at=310))
    assert state(ledger.send(started("w2", at=30))) == running_on("w2")
    assert state(ledger.send_at(400, ahead)) == running_on("w2")


def test_a_late_start_that_is_dated_ahead_leaves_both_workers_busy():
    ledger = LedgerHarness().send(started("w2", at=30)).send_at(31, started("w1", at=310))
    assert (ledger.running, ledger.unsure) == ({"w1": ["t"]}, {"w2"})


def test_a_finish_counts_though_its_start_was_dated_ahead():
    assert state(LedgerHarness().send_at(10, started("w1", at=310)).send(finished("w1", at=20))) == ENDED


def test_an_end_that_is_dated_ahead_does_not_hide_the_next_use():
    ledger = LedgerHarness().send_at(0, submitted(at=10**9)).send_at(10, finished("w1", at=10**9))
    assert state(ledger.send(submitted(at=60))) == WAITING
    assert state(ledger.send(started("w1", at=61))) == running_on("w1")


def test_a_start_that_is_dated_ahead_does_not_make_a_task_cheap_to_evict():
    assert LedgerHarness().send_at(10, started("w1", at=310)).reader.activity["a/w1"].work_at(100) == 90


@pytest.fixture(params=["running", "failed"])
def behind(request):
    """The task goes from w1 to w2, whose clock is 5 minutes behind."""
    ledger = LedgerHarness().send(started("w1", at=1000))
    if request.param == "failed":
        ledger.send(finished("w1", at=1010, outcome="failed"))
    return ledger.send_at(1020, started("w2", at=720)).restart()


def test_a_worker_whose_clock_is_behind_is_busy_until_it_finishes(behind):
    assert behind.wait(until=1100).running["w2"] == ["t"]
    assert "w2" not in behind.send(finished("w2", at=800)).running


def test_a_start_that_was_only_late_does_not_keep_its_worker_for_ever(behind):
    assert behind.wait(until=1020 + WEEK).running == {}


def test_it_ends_with_the_workers_next_task(behind):
    assert "w2" not in behind.send(started("w2", at=730, task="u"), finished("w2", at=740, task="u")).running


def test_a_submitter_whose_clock_is_behind_can_use_a_name_again():
    ledger = LedgerHarness().send_at(1000, submitted(at=700)).send(finished("w1", at=1010))
    assert state(ledger.send_at(1011, submitted(at=711))) == WAITING
