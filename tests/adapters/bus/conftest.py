import asyncio
import uuid

import pytest

from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.bus import Partition, Topic


@pytest.fixture(params=["memory", "kafka"])
def unopened_bus(request):
    if request.param == "memory":
        return MemoryBus()
    return KafkaBus(KafkaSettings(request.getfixturevalue("kafka").bootstrap), session_s=2)


@pytest.fixture
async def bus(unopened_bus):
    """Each test also proves that a closed bus leaves nothing running."""
    before = asyncio.all_tasks()
    async with unopened_bus as bus:
        yield bus
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()


@pytest.fixture
def name():
    """For a topic or a group that no other test uses."""
    return f"test.{uuid.uuid4().hex}"


@pytest.fixture
async def partitions(bus, name):
    await bus.create([Topic(name, partitions=4, retention_s=None)])
    return [Partition(name, number) for number in range(4)]


@pytest.fixture
def partition(partitions):
    return partitions[0]
