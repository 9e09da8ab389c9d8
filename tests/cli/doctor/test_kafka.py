"""Mistakes in the topics, on a real broker."""

import asyncio
import secrets

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.adapters.bus.kafka.admin import config_of
from sublet.cli.doctor import read_kafka
from sublet.runtime.topics import Topics
from tests.cli.doctor.running import doctor, kinds_of, text_of


@pytest.fixture
def topics(monkeypatch):
    """No service runs here, so there is no need to wait long for one."""
    monkeypatch.setattr(read_kafka, "SILENT_AFTER_S", 0.1)
    return Topics(f"doctor-{secrets.token_hex(4)}", partitions=1)


def examine(kafka, topics):
    return doctor("--kafka-only", f"--kafka={kafka.bootstrap}", f"--topic-prefix={topics.prefix}")


async def create(kafka, topics, changes):
    """`changes` has other settings by the end of a topic's name, or `None` to leave that topic out."""
    settings = {
        topic: config_of(topic) | change
        for topic in (*topics.public(), *topics.internal())
        if (change := changes.get(topic.name.removeprefix(f"{topics.prefix}."), {})) is not None
    }
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.bootstrap)
    await admin.start()
    await admin.create_topics(
        [NewTopic(t.name, t.partitions, 1, topic_configs=each) for t, each in settings.items()]
    )
    await admin.close()
    async with KafkaBus(KafkaSettings(kafka.bootstrap)) as bus:
        # It leaves them as they are, and returns once they are ready.
        await bus.create(settings)


def test_with_no_topics_it_asks_about_the_prefix_and_creates_none(kafka, topics):
    for _ in range(2):
        found = examine(kafka, topics)
        assert kinds_of(found) == ["error TopicMissing"]
        assert f"None of Sublet's topics exists under the prefix {topics.prefix}." in text_of(found)


def test_each_wrong_setting_is_named_with_its_topic(kafka, topics):
    changes = {
        "notice": None,
        "task-submitted": {"cleanup.policy": "compact"},
        "task-started": {"retention.ms": "600000"},
        "journal.scaler": {"retention.ms": "604800000"},
        "journal.ledger": {"max.message.bytes": "100000"},
    }
    asyncio.run(create(kafka, topics, changes))
    found = examine(kafka, topics)
    assert kinds_of(found) == [
        *(
            "error MessageLimitLow",
            "error NoLeader",
            "error TopicMissing",
            "error TopicUnfit",
            "error TopicUnfit",
        ),
        *("warning NotReplicated", "warning RetentionShort"),
    ]
    for phrase in (
        f"missing: {topics.prefix}.notice.",
        "task-submitted: It is compacted",
        "task-started: It keeps records for 10m",
        "journal.scaler: It would lose stored state",
        f"refused. This holds for {topics.prefix}.journal.ledger.",
        "no leader: actuator, balancer, intake, ledger,",
    ):
        assert phrase in text_of(found)
