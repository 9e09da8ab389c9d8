"""The memory bus stays bounded."""

from types import SimpleNamespace

import pytest

from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.bus import Outgoing, Partition, Topic
from tests.adapters.bus.steps import stored, values


async def kept_after_a_record_a_minute(topic, keys):
    clock = SimpleNamespace(now=0)
    async with MemoryBus(lambda: clock.now) as bus:
        await bus.create([topic])
        for minute, key in enumerate(keys):
            clock.now = minute * 60
            await bus.send([Outgoing(topic.name, b"%d" % minute, key.encode())])
        return [int(value) for value in values(await stored(bus, Partition(topic.name, 0)))]


@pytest.mark.parametrize(("retention_s", "kept"), [(150, [3, 4, 5]), (None, [0, 1, 2, 3, 4, 5])])
async def test_records_go_when_their_retention_is_over(retention_s, kept):
    assert await kept_after_a_record_a_minute(Topic("t", 1, retention_s), "aaaaaa") == kept
