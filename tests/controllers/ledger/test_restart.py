"""A ledger that starts from its journal goes on as if it had never stopped."""

from random import Random

import pytest

from tests.controllers.ledger.harness import LedgerHarness, evicted, finished, started, submitted
from tests.scenario import pool, tenant


def random_event(random, at):
    task, worker = random.choice("vwxyz"), random.choice(["w1", "w2", "old"])
    fields = {"task": task, "at": at - random.choice([0, 0, 30]), "attempt": random.choice([None, 1, 2, 3])}
    return random.choice(
        [
            submitted(task, at=at, priority=random.randint(0, 2), pool=random.choice([None, "big", "none"])),
            started(worker, **fields),
            evicted(worker, **fields),
            finished(worker, **fields),
        ]
    )


def with_two_pools():
    ledger = LedgerHarness(tenant("a", pool("small"), pool("big", size=4), task_expiry=2000))
    return ledger.add_worker("w1", "small").add_worker("w2", "big").add_worker("old", "big", seat=None)


def view(ledger):
    workers = {
        key: (set(each.tasks), each.priority, each.began, each.unsure)
        for key, each in ledger.reader.activity.items()
    }
    return (
        ledger.open,
        {key: each.blind for key, each in ledger.reader.demand.items()},
        workers,
        ledger.emitted,
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_restart_after_every_event_changes_nothing(seed):
    random, steady, restarted = Random(seed), with_two_pools(), with_two_pools()
    for at in range(100, 15_000, 300):
        event = random_event(random, at)
        steady.wait(until=at).send(event)
        restarted.wait(until=at).send(event).restart()
        assert view(restarted) == view(steady)


def test_an_expiry_keeps_its_time_across_a_restart():
    ledger = LedgerHarness(tenant("a", task_expiry=100)).send(submitted()).wait(until=90).restart()
    assert ledger.controller.next_deadline() == 100


def test_a_worker_that_went_while_the_ledger_was_down_leaves_its_task_waiting():
    ledger = (
        LedgerHarness().send(started("w1", at=1), started("w2", at=1, task="other")).restart(without=["w1"])
    )
    assert (ledger.open, ledger.running) == ({"a": 2}, {"w2": ["other"]})
