"""Reads what the checks need from Kafka. It writes no record, creates no topic and joins no group."""

import asyncio
from dataclasses import replace

from sublet.adapters.bus.kafka import KafkaBus
from sublet.cli.doctor.checks.topics import SILENT_AFTER_S, KafkaSnapshot
from sublet.controllers.framework.bus import Partition
from sublet.controllers.wiring import SERVICES
from sublet.runtime.topics import Topics

_POLL_S = 0.25


async def read_topics(bus: KafkaBus, topics: Topics) -> KafkaSnapshot:
    found = await bus.describe([topic.name for topic in (*topics.public(), *topics.internal())])
    if ledger := found.get(topics.journal("ledger")):
        topics = replace(topics, shards=ledger.partitions)
    return KafkaSnapshot(topics, found, await bus.durability(found) if found else {})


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
