import asyncio

import pytest

from sublet.adapters.bus.timing import until_tick_s
from tests.runtime.virtual_time import in_virtual_time


@in_virtual_time
async def test_timers_that_begin_apart_fire_together_and_keep_their_period():
    clock = asyncio.get_running_loop().time
    await asyncio.sleep(until_tick_s(2))
    began = clock()

    async def fired(after_s):
        await asyncio.sleep(after_s)
        await asyncio.sleep(until_tick_s(2))
        return clock() - began

    assert await asyncio.gather(*map(fired, (0, 0.3, 0.9, 1.1, 1.999))) == pytest.approx([2, 2, 2, 4, 4])
