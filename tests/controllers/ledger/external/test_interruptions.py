"""What the ledger remembers of tasks that were cut short is small, and about real workers."""

from sublet.controllers.framework.messages.ledger import INTERRUPTIONS_KEPT_S
from sublet.controllers.ledger.external import interruptions
from tests.controllers.ledger.harness import LedgerHarness, evicted, started


def noted(ledger):
    return {worker: list(tasks) for worker, tasks in ledger._saved.tables["interruptions"].items()}


def test_a_worker_that_was_never_a_member_is_not_noted():
    assert (
        "interruptions"
        not in LedgerHarness().send(started("celery@host", at=1), evicted("celery@host", at=2)).tables
    )


def test_a_worker_that_has_just_gone_is_noted_for_a_while_and_over_a_restart():
    ledger = LedgerHarness().remove_worker("w1").restart().send(started("w1", at=1))
    assert noted(ledger) == {"a/w1": ["t"]}
    ledger.send(started("w1", task="u", at=INTERRUPTIONS_KEPT_S + 2))
    assert not ledger.tables & {"interruptions", "leavers"}


def test_a_busy_row_loses_its_old_tasks():
    ledger = LedgerHarness().send(
        *(evicted("w1", task=f"t{n}", at=n * 0.6 * INTERRUPTIONS_KEPT_S) for n in range(4))
    )
    assert noted(ledger) == {"a/w1": ["t2", "t3"]}


def test_retries_on_a_worker_that_stays_keep_its_row_short():
    ledger = LedgerHarness().send(*(evicted("w1", task=f"t{n}", at=1) for n in range(50)))
    assert len(noted(ledger)["a/w1"]) == interruptions.MOST_WHILE_STAYING + 1


def test_the_total_is_bounded(monkeypatch):
    monkeypatch.setattr(interruptions, "MOST_IN_ALL", 4)
    ledger = LedgerHarness().send(*(evicted(f"w{n}", task=f"{t}{n}", at=n) for n in (1, 2, 3) for t in "tu"))
    assert list(noted(ledger)) == ["a/w2", "a/w3"]
