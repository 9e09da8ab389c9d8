"""Retries with no attempt numbers, and producers whose clocks are wrong."""

import pytest

from tests.controllers.ledger.bench import Bench, finished, started, submitted
from tests.controllers.ledger.test_events import ENDED, WAITING, running_on, state

WEEK = 7 * 86400


@pytest.mark.parametrize(("retried_on", "named"), [("w1", "w1"), ("w2", "w1"), ("w1", None), ("w2", None)])
def test_a_late_failure_does_not_end_the_retry(retried_on, named):
    bench = Bench().hear(submitted(), started("w1", at=10), started(retried_on, at=30))
    assert state(bench.hear(finished(named, at=20, outcome="failed"))) == running_on(retried_on)
    assert state(bench.hear(finished(named and retried_on, at=40))) == ENDED


def test_the_end_of_a_worker_that_the_task_was_taken_from_does_not_end_the_redelivery():
    bench = Bench().hear(started("w1", at=10), started("w2", at=30), finished("w1", at=40, outcome="failed"))
    assert state(bench) == running_on("w2")


def test_a_start_that_is_dated_ahead_does_not_outrank_the_redelivery():
    bench = Bench().hear(submitted()).hear_at(10, ahead := started("w1", at=310))
    assert state(bench.hear(started("w2", at=30))) == running_on("w2")
    assert state(bench.hear_at(400, ahead)) == running_on("w2")


def test_a_late_start_that_is_dated_ahead_leaves_both_workers_busy():
    bench = Bench().hear(started("w2", at=30)).hear_at(31, started("w1", at=310))
    assert (bench.running, bench.unsure) == ({"w1": ["t"]}, {"w2"})


def test_a_finish_counts_though_its_start_was_dated_ahead():
    assert state(Bench().hear_at(10, started("w1", at=310)).hear(finished("w1", at=20))) == ENDED


def test_an_end_that_is_dated_ahead_does_not_hide_the_next_use():
    bench = Bench().hear_at(0, submitted(at=10**9)).hear_at(10, finished("w1", at=10**9))
    assert state(bench.hear(submitted(at=60))) == WAITING
    assert state(bench.hear(started("w1", at=61))) == running_on("w1")


def test_a_start_that_is_dated_ahead_does_not_make_a_task_cheap_to_evict():
    assert Bench().hear_at(10, started("w1", at=310)).reader.activity["a/w1"].work_at(100) == 90


@pytest.fixture(params=["running", "failed"])
def behind(request):
    """The task goes from w1 to w2, whose clock is 5 minutes behind."""
    bench = Bench().hear(started("w1", at=1000))
    if request.param == "failed":
        bench.hear(finished("w1", at=1010, outcome="failed"))
    return bench.hear_at(1020, started("w2", at=720)).restart()


def test_a_worker_whose_clock_is_behind_is_busy_until_it_finishes(behind):
    assert behind.wait(until=1100).running["w2"] == ["t"]
    assert "w2" not in behind.hear(finished("w2", at=800)).running


def test_a_start_that_was_only_late_does_not_keep_its_worker_for_ever(behind):
    assert behind.wait(until=1020 + WEEK).running == {}


def test_it_ends_with_the_workers_next_task(behind):
    assert "w2" not in behind.hear(started("w2", at=730, task="u"), finished("w2", at=740, task="u")).running


def test_a_submitter_whose_clock_is_behind_can_use_a_name_again():
    bench = Bench().hear_at(1000, submitted(at=700)).hear(finished("w1", at=1010))
    assert state(bench.hear_at(1011, submitted(at=711))) == WAITING
