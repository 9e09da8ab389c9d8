"""Open tasks expire, and ended ones are forgotten."""

import pytest

from tests.controllers.ledger.harness import LedgerHarness, finished, started, submitted
from tests.scenario import tenant

HOUR = 3600


@pytest.fixture
def ledger():
    return LedgerHarness(tenant("a", task_expiry=100)).add_worker("w1")


def test_a_task_without_events_expires_once(ledger):
    assert ledger.send(submitted()).wait(until=99).open == {"a": 1}
    assert ledger.wait(until=100).open == {}
    [ended] = ledger.wait(until=1000).emitted
    assert (ended.task, ended.outcome) == ("t", "expired")


def test_each_tenant_has_its_own_expiry():
    ledger = LedgerHarness(tenant("a", task_expiry=1000), tenant("b", task_expiry=100))
    assert ledger.send(submitted(), submitted(tenant="b", at=10)).wait(until=110).open == {"a": 1}


@pytest.mark.parametrize(
    "event", [submitted(), started("w1", at=0), started("w2", at=1)], ids=["submit", "start", "new start"]
)
def test_any_event_of_a_task_puts_off_its_expiry_even_a_repeat(ledger, event):
    ledger.send(submitted(), started("w1", at=0), submitted("other", at=10)).wait(until=90).send(event)
    assert [ended.task for ended in ledger.wait(until=189).emitted] == ["other"]
    assert ledger.wait(until=190).open == {}


def test_nothing_expires_while_input_is_stale(ledger):
    ledger.send(submitted()).time = 1000
    assert ledger.step(watermark=50).open == {"a": 1}
    assert ledger.step().open == {}


@pytest.mark.parametrize("event", [submitted(at=200), started("w1", at=200)], ids=["submit", "start"])
def test_the_applications_event_overrules_an_expiry(ledger, event):
    assert ledger.send(submitted()).wait(until=200).send(event).open == {"a": 1}


def test_an_ended_task_is_remembered_for_an_hour():
    ledger = LedgerHarness().send(submitted(), finished(at=10))
    assert ledger.wait(until=10 + HOUR).send(submitted()).open == {}
    assert ledger.wait(until=11 + HOUR).send(submitted()).open == {"a": 1}


def test_a_forgotten_task_leaves_the_store():
    ledger = LedgerHarness().send(finished(at=0), submitted("refused", pool="none"), submitted("open"))
    assert ledger.wait(until=2 * HOUR).step().stored_tasks == {"a/open"}
