import asyncio
import secrets
from contextlib import aclosing

import pytest

from loadtest.stack.rigs.topics import Topics as PublicTopics
from loadtest.stack.servers import prometheus as stack
from loadtest.stack.servers.sublet import sublet_server
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.controllers.framework.bus import Topic


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with stack.prometheus(tmp_path_factory.mktemp("prometheus")) as url:
        yield url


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

    assert first["data"] == second["data"]
    assert first["data"].items() >= {"tenant": "app-a", "pool": "workers", "waiting": 7, "running": 0}.items()
    assert "busy" not in first["data"]
    assert first["time"] < second["time"]
    assert bridge.exit_status == 0
