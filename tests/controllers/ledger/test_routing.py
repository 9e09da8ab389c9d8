"""Which pool a task goes to, and why one is refused."""

import pytest

from sublet.api.events import TaskEnded
from sublet.controllers.ledger.early_events import WAIT_S
from tests.controllers.ledger.bench import Bench, evicted, started, submitted
from tests.scenario import pool, tenant

GPU = "nvidia.com/gpu"


@pytest.fixture
def bench():
    pools = (
        pool("gpu", size={"cpu": 1, "memory": "1Gi", GPU: 1}),
        pool("big", size={"cpu": 4, "memory": "16Gi"}),
        pool("small", size={"cpu": 4, "memory": "8Gi"}, concurrency=4),
    )
    return Bench(tenant("a", *pools), tenant("poolless")[:1])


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
def test_a_task_goes_to_the_smallest_slot_that_fits_among_the_pools_that_it_names(bench, fields, expected):
    [routed] = bench.hear(submitted(**fields)).said
    assert (routed.pool, routed.attempt) == (expected, 1)
    assert bench.open == {expected: 1}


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
def test_a_task_that_no_pool_can_take_is_refused_once_with_the_reason(bench, fields, reason, detail):
    [ended] = bench.hear(submitted(**fields), submitted(**fields)).wait(until=WAIT_S).said
    assert isinstance(ended, TaskEnded)
    assert (ended.outcome, ended.reason) == ("refused", reason)
    assert detail in ended.message
    assert bench.open == {}


def test_a_task_that_is_too_large_is_measured_against_the_pool_that_comes_closest(bench):
    [ended] = bench.hear(submitted(requests={"cpu": 5})).wait(until=WAIT_S).said
    assert ended.message == "The task requests 5 cpu, and a slot of Pool big has 4."


def test_a_refused_task_may_be_submitted_again_corrected(bench):
    assert bench.hear(submitted(pool="bgi"), submitted(pool="big")).open == {"big": 1}


def test_a_tenant_with_one_pool_is_told_no_routes():
    bench = Bench().hear(submitted(), started("w1", at=1), evicted("w1", at=2))
    assert (bench.open, bench.said) == ({"a": 1}, [])


@pytest.mark.parametrize("numbered", [True, False], ids=["attempts", "no attempts"])
def test_every_attempt_is_routed_once(bench, numbered):
    first, second = ({"attempt": n} if numbered else {} for n in (1, 2))
    bench.add_worker("w1", "big").add_worker("w2", "big").hear(submitted(pool="big"))
    bench.hear(started("w1", at=1, **first), evicted("w1", at=2, **first)).remove_worker("w1")
    bench.hear(started("w2", at=3, **second)).remove_worker("w2").hear(evicted("w2", at=4, **second))
    assert [(routed.pool, routed.attempt) for routed in bench.said] == [("big", 1), ("big", 2), ("big", 3)]
