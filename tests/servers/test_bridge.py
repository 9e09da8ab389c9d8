import asyncio
import secrets
from contextlib import aclosing
from types import SimpleNamespace

import pytest

from loadtest.stack.rigs.topics import Topics as PublicTopics
from loadtest.stack.servers import prometheus as stack
from loadtest.stack.servers.sublet import sublet_server
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.adapters.bus.memory import MemoryBus
from sublet.adapters.sources import Reading, SourceError
from sublet.api.envelope import decode
from sublet.controllers.framework.bus import BusError, Partition, Topic
from sublet.runtime.topics import Topics, ensure_topics
from sublet.servers.bridge import Bridge
from tests.adapters.bus.steps import stored
from tests.runtime.virtual_time import clock, in_virtual_time


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with stack.prometheus(tmp_path_factory.mktemp("prometheus")) as url:
        yield url


@pytest.mark.parametrize(("own_topic", "topic"), [(False, "sublet.queue-depth"), (True, "sublet.tenant.a")])
@in_virtual_time
async def test_while_the_source_fails_nothing_is_published_and_the_log_says_why_once(
    caplog, own_topic, topic
):
    bus, running, done = MemoryBus(clock), [1, None, None, None, 2], asyncio.Event()
    topics = await ensure_topics(bus, Topics(partitions=1))
    await bus.create([topics.own("a")])

    async def read():
        if not running:
            done.set()
            await asyncio.Future()
        if (value := running.pop(0)) is None:
            raise SourceError("InvalidAnswer", "it is away")
        return Reading(9, value)

    bridge = asyncio.create_task(Bridge(SimpleNamespace(read=read), "a", "p", own_topic).run(bus, topics, 15))
    await done.wait()
    bridge.cancel()

    first, second = await stored(bus, Partition(topic, 0))
    assert [decode(record.value).event.running for record in (first, second)] == [1, 2]
    assert second.time - first.time == pytest.approx(4 * 15, abs=0.1)
    assert caplog.text.count("Publishing nothing: it is away") == 1


async def test_a_missing_topic_fails_at_once():
    with pytest.raises(BusError, match=r"typo\.queue-depth does not exist"):
        await Bridge(None, "a", "p").run(MemoryBus(), Topics("typo"), 15)


async def test_the_command_carries_counts_from_prometheus_to_the_topic(kafka, prometheus, tmp_path):
    topics = PublicTopics(kafka.bootstrap, f"test-{secrets.token_hex(4)}")
    async with KafkaBus(KafkaSettings(kafka.bootstrap)) as bus:
        await bus.create([Topic(topics.topic("queue-depth"), 1, 3600)])
    flags = (*kafka.admit(topics.prefix), f"--topic-prefix={topics.prefix}", f"--prometheus={prometheus}")
    counts = (
        "--tenant=app-a",
        "--pool=workers",
        "--waiting=vector(7)",
        "--running=vector(0)",
        "--interval=0.1s",
    )

    with sublet_server("bridge", *flags, *counts, log=tmp_path / "bridge.log") as bridge:
        async with asyncio.timeout(60), aclosing(topics.read(["queue-depth"])) as events:
            first, second = await anext(events), await anext(events)
        bridge.stop()

    assert (
        first["data"] == second["data"] == {"tenant": "app-a", "pool": "workers", "waiting": 7, "running": 0}
    )
    assert first["time"] < second["time"]
    assert bridge.exit_status == 0
