"""Reads what the checks need from Kafka. It writes no record, creates no topic and joins no group."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from sublet.adapters.bus.kafka import KafkaBus
from sublet.api.policy import Policy
from sublet.cli.doctor.checks.topics import SILENT_AFTER_S, KafkaSnapshot
from sublet.controllers.framework.bus import ForbiddenError, Partition
from sublet.controllers.wiring import SERVICES
from sublet.history.reading.topics import PublicTopicReader
from sublet.runtime.topics import Topics

_POLL_S = 0.25


async def read_topics(bus: KafkaBus, topics: Topics, policy: Policy | None) -> KafkaSnapshot:
    """Without a policy, the `reservation` events say which tenants have their own topic."""
    tenants = policy.with_own_topics if policy else []
    if policy is None:
        with suppress(ForbiddenError):
            tenants = await PublicTopicReader(bus, topics).tenants_with_own_topics()
    found = await bus.describe([topic.name for topic in topics.needed(tenants)])
    if ledger := found.get(topics.journal("ledger")):
        topics = replace(topics, shards=ledger.partitions)
    return KafkaSnapshot(
        topics, found, await bus.durability(found) if found else {}, tenants, policy is not None
    )


async def silent_services(bus: KafkaBus, snapshot: KafkaSnapshot) -> list[str]:
    """Find the services whose journals do not grow. Comparing end offsets needs no synchronized clocks.

    It first asks the leader of every partition, so it fails if a broker's advertised address is unreachable.
    """
    partitions = [
        Partition(name, n) for name, topic in snapshot.found.items() for n in range(topic.partitions)
    ]
    before = await bus.bounds(partitions)
    service_of = {snapshot.topics.journal(service): service for service in SERVICES}
    silent = [partition for partition in partitions if partition.topic in service_of]
    clock = asyncio.get_running_loop().time
    deadline = clock() + SILENT_AFTER_S
    while silent and clock() < deadline:
        await asyncio.sleep(_POLL_S)
        silent = [each for each, now in (await bus.bounds(silent)).items() if now.stop == before[each].stop]
    return sorted({service_of[partition.topic] for partition in silent})
