import asyncio

import pytest

from loadtest.stack.rigs.life_cycle import life_cycle
from sublet.adapters.sources import Consumer, Reading
from tests.runtime.poller.stand_in import source


@pytest.mark.slow
@pytest.mark.parametrize("knows_busy", [True, False])
async def test_a_pool_follows_its_queue_from_zero_to_zero(queues, knows_busy):
    waiting, busy = [], set()

    async def read():
        consumers = tuple(Consumer((f"celery@{name}",), None, True) for name in sorted(busy))
        return Reading(len(waiting), len(busy), consumers) if knows_busy else Reading(len(waiting))

    async def put(bodies):
        waiting.extend(bodies)

    async def consume(pod):
        while not pod.is_stopping:
            if waiting:
                busy.add(pod.name)
                await pod.work(waiting.pop())
                busy.remove(pod.name)
            await asyncio.sleep(0.02)

    queues.answers["q"], queues.password = read, "right"
    await life_cycle(source("q", interval="0.1s"), put, consume, {"password": "right"}, knows_busy=knows_busy)
    assert not waiting
