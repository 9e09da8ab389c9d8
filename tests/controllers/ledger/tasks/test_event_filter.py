"""What task events do to the counts, in whatever order they come, however often, and if some never do."""

from itertools import permutations

import pytest

from tests.controllers.ledger.harness import LedgerHarness, evicted, finished, started, submitted
from tests.scenario import pool, tenant

WAITING, ENDED = ({"a": 1}, {}), ({}, {})


def running_on(worker):
    return {"a": 1}, {worker: ["t"]}


def state(ledger):
    return ledger.open, ledger.running


def life(*, numbered):
    """A task is evicted once and then succeeds. Each event comes with the state that it leads to."""
    first, second = ({"attempt": n} if numbered else {} for n in (1, 2))
    return [
        (submitted(), WAITING),
        (started("w1", at=10, **first), running_on("w1")),
        (evicted("w1", at=20, **first), WAITING),
        (started("w2", at=30, **second), running_on("w2")),
        (finished("w2", at=40, **second), ENDED),
    ]


with_and_without_attempts = pytest.mark.parametrize(
    "numbered", [True, False], ids=["attempts", "no attempts"]
)


@with_and_without_attempts
@pytest.mark.parametrize("length", range(1, 6))
def test_the_latest_event_decides_in_any_order_and_when_all_repeat(numbered, length):
    events, states = zip(*life(numbered=numbered)[:length], strict=True)
    for order in permutations(events):
        ledger = LedgerHarness().send(*order)
        assert state(ledger) == states[-1], order
        assert state(ledger.send(*order)) == states[-1], order


@with_and_without_attempts
def test_the_latest_event_decides_whichever_earlier_ones_are_lost(numbered):
    events, states = zip(*life(numbered=numbered), strict=True)
    for arrived in range(1, 2 ** len(events)):
        kept = [event for n, event in enumerate(events) if arrived >> n & 1]
        assert state(LedgerHarness().send(*kept)) == states[arrived.bit_length() - 1], kept


@pytest.mark.parametrize("outcome", ["succeeded", "failed", "cancelled", "oom"])
def test_every_outcome_but_evicted_ends_a_task(outcome):
    assert (
        state(LedgerHarness().send(submitted(), started("w1", at=1), finished(at=2, outcome=outcome)))
        == ENDED
    )


def test_a_higher_attempt_opens_an_ended_task_again():
    ledger = LedgerHarness().send(submitted(), finished("w1", at=10, outcome="failed", attempt=1))
    assert state(ledger.send(started("w1", at=5, attempt=1))) == ENDED
    assert state(ledger.send(started("w2", at=20, attempt=2))) == running_on("w2")


def test_after_an_end_with_no_attempt_only_a_later_retry_opens_the_task():
    ledger = LedgerHarness().send(submitted(), finished(at=10, outcome="failed"))
    assert state(ledger.send(started("w1", at=5, attempt=2))) == ENDED
    assert state(ledger.send(started("w2", at=20, attempt=3))) == running_on("w2")


def test_attempts_outrank_clocks():
    ledger = LedgerHarness().send(started("w1", at=100, attempt=1), started("w2", at=50, attempt=2))
    assert state(ledger.send(finished("w1", at=200, outcome="failed", attempt=1))) == running_on("w2")


def test_a_start_on_a_worker_whose_clock_is_behind_still_counts():
    ledger = LedgerHarness().send(started("w1", at=10), evicted("w1", at=20), started("w2", at=19))
    assert state(ledger) == running_on("w2")


def test_a_late_start_does_not_revive_an_attempt_that_was_evicted():
    assert (
        state(LedgerHarness().send(submitted(), evicted(at=20, attempt=1), started("w1", at=10, attempt=1)))
        == WAITING
    )


def test_a_second_eviction_that_overtakes_its_start_leaves_the_task_waiting():
    ledger = LedgerHarness().send(
        submitted(), evicted("w1", at=20), evicted("w2", at=40), started("w2", at=30)
    )
    assert state(ledger) == WAITING


def test_tenants_may_use_the_same_task_name():
    ledger = LedgerHarness(tenant("a"), tenant("b")).send(submitted(), submitted(tenant="b"), finished(at=1))
    assert ledger.open == {"b": 1}


def test_events_of_an_unknown_tenants_tasks_leave_nothing_behind():
    ledger = LedgerHarness().send(submitted(), started("w1", at=1, tenant="x"), finished(at=2, tenant="x"))
    assert state(ledger) == WAITING
    assert ledger.stored_tasks == {"a/t"}


def test_a_submit_that_comes_after_its_start_says_which_pool_the_task_is_in():
    ledger = LedgerHarness(tenant("a", pool("small"), pool("big", size=4)))
    assert ledger.send(started("unknown", at=1), submitted(pool="big")).open == {"big": 1}
