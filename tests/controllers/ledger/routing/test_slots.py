"""Which pool a task goes to, and why one is refused."""

import pytest

from sublet.api.events import TaskEnded
from sublet.controllers.ledger.early_events import WAIT_S
from tests.controllers.ledger.harness import LedgerHarness, evicted, started, submitted
from tests.scenario import pool, tenant

GPU = "nvidia.com/gpu"


@pytest.fixture
def ledger():
    pools = (
        pool("gpu", size={"cpu": 1, "memory": "1Gi", GPU: 1}),
        pool("big", size={"cpu": 4, "memory": "16Gi"}),
        pool("small", size={"cpu": 4, "memory": "8Gi"}, concurrency=4),
    )
    return LedgerHarness(tenant("a", *pools), tenant("poolless")[:1])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "small"),
        ({"pool": "big"}, "big"),
        ({"pool": ["gpu", "big"]}, "big"),
        ({"requests": {"cpu": 1, "memory": "2Gi"}}, "small"),
        ({"requests": {"cpu": "1001m"}}, "big"),
        ({"requests": {"memory": "3Gi"}}, "big"),
        ({"requests": {GPU: 1}}, "gpu"),
    ],
)
def test_a_task_goes_to_the_smallest_slot_that_fits_among_the_pools_that_it_names(ledger, fields, expected):
    [routed] = ledger.send(submitted(**fields)).emitted
    assert (routed.pool, routed.attempt) == (expected, 1)
    assert ledger.open == {expected: 1}


@pytest.mark.parametrize(
    ("fields", "reason", "detail"),
    [
        ({"tenant": "nobody"}, "UnknownTenant", "nobody"),
        ({"tenant": "poolless"}, "NoPool", "poolless"),
        ({"pool": ["small", "huge"]}, "UnknownPool", "huge"),
        ({"token": "secret"}, "NoPoolWithToken", "secret"),
        ({"requests": {"cpu": 5}}, "TooLarge", "5 cpu"),
        ({"pool": "small", "requests": {GPU: 1}}, "TooLarge", GPU),
    ],
)
def test_a_task_that_no_pool_can_take_is_refused_once_with_the_reason(ledger, fields, reason, detail):
    [ended] = ledger.send(submitted(**fields), submitted(**fields)).wait(until=WAIT_S).emitted
    assert isinstance(ended, TaskEnded)
    assert (ended.outcome, ended.reason) == ("refused", reason)
    assert detail in ended.message
    assert ledger.open == {}


def test_a_task_that_is_too_large_is_measured_against_the_pool_that_comes_closest(ledger):
    [ended] = ledger.send(submitted(requests={"cpu": 5})).wait(until=WAIT_S).emitted
    assert ended.message == "The task requests 5 cpu, and a slot of Pool big has 4."


def test_a_refused_task_may_be_submitted_again_corrected(ledger):
    assert ledger.send(submitted(pool="bgi"), submitted(pool="big")).open == {"big": 1}


def test_a_tenant_with_one_pool_is_told_no_routes():
    ledger = LedgerHarness().send(submitted(), started("w1", at=1), evicted("w1", at=2))
    assert (ledger.open, ledger.emitted) == ({"a": 1}, [])


@pytest.mark.parametrize("numbered", [True, False], ids=["attempts", "no attempts"])
def test_every_attempt_is_routed_once(ledger, numbered):
    first, second = ({"attempt": n} if numbered else {} for n in (1, 2))
    ledger.add_worker("w1", "big").add_worker("w2", "big").send(submitted(pool="big"))
    ledger.send(started("w1", at=1, **first), evicted("w1", at=2, **first)).remove_worker("w1")
    ledger.send(started("w2", at=3, **second)).remove_worker("w2").send(evicted("w2", at=4, **second))
    assert [(routed.pool, routed.attempt) for routed in ledger.emitted] == [
        ("big", 1),
        ("big", 2),
        ("big", 3),
    ]
