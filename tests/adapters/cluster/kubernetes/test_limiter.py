import asyncio

import pytest

from sublet.adapters.cluster.kubernetes.write.limiter import (
    CONCURRENT_CALLS,
    LONGEST_DELAY_S,
    LULL_S,
    CallLimiter,
)
from sublet.controllers.framework.cluster import Evict, PostEvent, WriteStatus
from tests.runtime.virtual_time import clock, in_virtual_time

EVICT = Evict("apps", "worker", "1", 30)
EVENT = PostEvent("Pod", "apps", "worker", "1", "Evicted", "It is evicted.")


async def wait_s(call, *, evictions):
    """Of a call that comes just after the first of some evictions, which are half a second apart."""
    limiter, began = CallLimiter(), clock()

    async def turn_at(each, delay_s):
        await asyncio.sleep(delay_s)
        async with limiter.slot_for(each):
            return clock() - began

    *_, at = await asyncio.gather(*(turn_at(EVICT, n / 2) for n in range(evictions)), turn_at(call, 0.01))
    return pytest.approx(at, abs=0.02)


@in_virtual_time
async def test_an_event_waits_for_a_lull_in_evictions_but_not_for_ever():
    assert await wait_s(EVENT, evictions=0) == 0
    assert await wait_s(EVENT, evictions=5) == 2 + LULL_S
    assert await wait_s(EVENT, evictions=100) == LONGEST_DELAY_S


@in_virtual_time
async def test_a_status_does_not():
    assert await wait_s(WriteStatus("Pool", "apps", "a", "{}"), evictions=5) == 0


@in_virtual_time
async def test_a_call_does_not_wait_for_all_of_a_burst_in_another_namespace():
    limiter, order = CallLimiter(), []

    async def make(call):
        async with limiter.slot_for(call):
            order.append(call)
            await asyncio.sleep(0.01)

    await asyncio.gather(*(make(Evict("large", f"w{n}", "1", 30)) for n in range(200)), make(EVICT))
    assert order.index(EVICT) == CONCURRENT_CALLS
