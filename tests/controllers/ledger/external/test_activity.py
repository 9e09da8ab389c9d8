"""Which workers are busy, and what their eviction would lose."""

from tests.controllers.ledger.harness import LedgerHarness, evicted, finished, started, submitted
from tests.scenario import pool, tenant


def test_a_worker_is_busy_until_its_last_task_ends():
    ledger = LedgerHarness().send(started("w1", at=1, task="x"), started("w1", at=2, task="y"))
    assert ledger.send(finished(at=3, task="x")).running == {"w1": ["y"]}
    assert ledger.send(finished(at=4, task="y")).running == {}


def test_a_worker_has_its_highest_priority_and_the_work_of_all_its_tasks():
    ledger = LedgerHarness().send(submitted("x", priority=-1), started("w1", at=10, task="x"))
    ledger.send(started("w1", at=30, task="y"), submitted("y", priority=7))
    activity = ledger.reader.activity["a/w1"]
    assert (activity.priority, activity.work_at(100)) == (7, 90 + 70)


def test_work_that_was_lost_before_counts_once():
    eviction = evicted("w1", at=50)
    ledger = LedgerHarness().send(started("w1", at=10), eviction, eviction).remove_worker("w1")
    assert ledger.send(started("w2", at=80)).reader.activity["a/w2"].work_at(100) == 40 + 20


def test_the_tasks_of_a_worker_that_is_gone_wait_again():
    start = started("w1", at=10)
    ledger = LedgerHarness().send(submitted(), start).remove_worker("w1")
    assert (ledger.open, ledger.running) == ({"a": 1}, {})
    assert ledger.send(start).running == {}


def test_a_finish_that_comes_after_its_worker_is_gone_still_ends_the_task():
    ledger = LedgerHarness().send(started("w1", at=10, attempt=1)).wait(until=30).remove_worker("w1")
    assert ledger.send(finished("w1", at=20, attempt=1)).open == {}


def test_a_pool_is_blind_until_a_start_names_one_of_its_pods():
    ledger = LedgerHarness().send(submitted(), started("not-a-pod", at=1), finished("w1", at=2))
    assert ledger.reader.demand["a/a"].blind
    assert not ledger.send(started("w1", at=3, task="next")).reader.demand["a/a"].blind


def test_a_task_counts_in_the_pool_of_the_worker_that_took_it():
    ledger = LedgerHarness(tenant("a", pool("small"), pool("big", size=4))).add_worker("w", "big")
    assert ledger.send(submitted()).open == {"small": 1}
    assert ledger.send(started("w", at=1)).open == {"big": 1}


def test_a_start_may_come_before_its_pod_is_seen():
    ledger = LedgerHarness(tenant("a", pool("small"), pool("big", size=4))).send(
        submitted(), started("w", at=1)
    )
    assert ledger.add_worker("w", "big").open == {"big": 1}
    assert not ledger.reader.demand["a/big"].blind


def test_a_worker_from_before_sublet_is_known_to_be_idle_once_an_event_has_named_it():
    ledger = LedgerHarness().add_worker("old", seat=None)
    assert ledger.running == {}
    assert ledger.send(finished("old", at=1)).running == {"old": []}
    assert ledger.remove_worker("old").running == {}


def test_a_worker_from_before_sublet_may_be_named_before_it_is_seen():
    ledger = LedgerHarness().send(started("old", at=1)).add_worker("old", seat=None)
    assert ledger.send(finished(at=2)).running == {"old": []}
