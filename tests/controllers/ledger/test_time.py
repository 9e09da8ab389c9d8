"""Open tasks expire, and ended ones are forgotten."""

import pytest

from tests.controllers.ledger.bench import Bench, finished, started, submitted
from tests.scenario import tenant

HOUR = 3600


@pytest.fixture
def bench():
    return Bench(tenant("a", task_expiry=100)).add_worker("w1")


def test_a_task_that_nothing_is_heard_of_expires_once(bench):
    assert bench.hear(submitted()).wait(until=99).open == {"a": 1}
    assert bench.wait(until=100).open == {}
    [ended] = bench.wait(until=1000).said
    assert (ended.task, ended.outcome) == ("t", "expired")


def test_each_tenant_has_its_own_expiry():
    bench = Bench(tenant("a", task_expiry=1000), tenant("b", task_expiry=100))
    assert bench.hear(submitted(), submitted(tenant="b", at=10)).wait(until=110).open == {"a": 1}


@pytest.mark.parametrize(
    "event", [submitted(), started("w1", at=0), started("w2", at=1)], ids=["submit", "start", "new start"]
)
def test_any_word_of_a_task_puts_off_its_expiry_even_a_repeat(bench, event):
    bench.hear(submitted(), started("w1", at=0), submitted("other", at=10)).wait(until=90).hear(event)
    assert [ended.task for ended in bench.wait(until=189).said] == ["other"]
    assert bench.wait(until=190).open == {}


def test_nothing_expires_while_input_is_stale(bench):
    bench.hear(submitted()).time = 1000
    assert bench.step(heard=50).open == {"a": 1}
    assert bench.step().open == {}


@pytest.mark.parametrize("event", [submitted(at=200), started("w1", at=200)], ids=["submit", "start"])
def test_the_applications_word_overrules_an_expiry(bench, event):
    assert bench.hear(submitted()).wait(until=200).hear(event).open == {"a": 1}


def test_an_ended_task_is_remembered_for_an_hour():
    bench = Bench().hear(submitted(), finished(at=10))
    assert bench.wait(until=10 + HOUR).hear(submitted()).open == {}
    assert bench.wait(until=11 + HOUR).hear(submitted()).open == {"a": 1}


def test_a_forgotten_task_leaves_the_store():
    bench = Bench().hear(finished(at=0), submitted("refused", pool="none"), submitted("open"))
    assert bench.wait(until=2 * HOUR).step().stored_tasks == {"a/open"}
