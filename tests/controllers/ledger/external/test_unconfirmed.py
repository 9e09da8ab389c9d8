"""Which workers may still run a task: displaced ones, those with several slots, and none before it is due."""

import pytest

from sublet.api.units import to_datetime
from tests.controllers.ledger.harness import LedgerHarness, evicted, finished, started, submitted
from tests.scenario import tenant


@pytest.fixture(params=[1, 301], ids=["true clock", "clock ahead"])
def displaced(request):
    return LedgerHarness().send_at(1, started("w1", at=request.param)).send(started("w2", at=61)).restart()


def test_a_displaced_worker_stays_busy_for_four_times_as_long_as_it_had_run(displaced):
    assert displaced.wait(until=61 + 239).unsure == {"w1"}
    assert (displaced.wait(until=61 + 240).unsure, displaced.running) == (set(), {"w2": ["t"]})


def test_a_task_that_is_redelivered_again_and_again_gets_ever_more_time():
    ledger = LedgerHarness().send(
        submitted(at=1), started("w1", at=1), started("w2", at=61), started("w3", at=121)
    )
    assert ledger.wait(until=121 + 479).unsure == {"w2"}


def test_its_finish_frees_it_and_not_the_other(displaced):
    displaced.send(finished("w1", at=400))
    assert (displaced.running, displaced.unsure) == ({"w2": ["t"]}, set())


def test_its_next_task_frees_it(displaced):
    assert not displaced.send(started("w1", task="u", at=400), finished("w1", task="u", at=401)).unsure


def test_a_worker_is_displaced_by_anothers_finish_too():
    assert LedgerHarness().send(started("w1", at=1), finished("w2", at=61)).unsure == {"w1"}


def test_a_finish_that_is_dated_seconds_after_the_next_start_shows_an_overlap():
    ledger = LedgerHarness().send(started("w1", at=1), started("w1", task="u", at=10), finished("w1", at=13))
    assert ledger.send(started("w1", task="v", at=20)).wait(until=100).running == {"w1": ["u", "v"]}


def test_a_worker_that_says_it_has_one_slot_is_believed_beside_others_that_have_more():
    ledger = LedgerHarness().send(started("w2", task="other", at=0, concurrency=4))
    ledger.send(started("w1", at=1, concurrency=1), started("w1", task="u", at=10, concurrency=1))
    assert ledger.restart().wait(until=100).running["w1"] == ["u"]
    assert "concurrency" not in ledger.restart(without=["w1", "w2"]).tables


def test_a_task_makes_no_suspects_until_it_is_due():
    ledger = LedgerHarness().send(submitted(not_before=to_datetime(900))).wait(until=100).restart()
    assert (ledger.wait(until=904).unsure, ledger.open) == (set(), {"a": 1})
    assert ledger.wait(until=905).unsure == {"w1", "w2", "w3"}


def test_nor_does_a_retry():
    retry = submitted(at=2, not_before=to_datetime(900))
    ledger = LedgerHarness().send(submitted(), started("w1", at=1), retry, evicted("w1", at=3))
    assert (ledger.wait(until=899).unsure, ledger.open) == (set(), {"a": 1})


def test_sublets_own_queue_refuses_a_task_that_is_not_to_run_yet():
    [ended] = LedgerHarness(tenant("a", queue="sublet")).send(submitted(not_before=to_datetime(900))).emitted
    assert ended.reason == "WrongQueue"
