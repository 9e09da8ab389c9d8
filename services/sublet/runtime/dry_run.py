"""The setting of a dry run: the real applications and the real cluster, and no way to change either."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from sublet.adapters.bus.dry_run import DryRunBus
from sublet.adapters.cluster.dry_run import DryRunCluster, log
from sublet.api.events import FROM_APPLICATIONS, NodeMetric
from sublet.controllers.framework.bus import Bus, BusError, Outgoing, Partition
from sublet.runtime.setting import Setting

_POLL_S = 1


async def rehearsal(real: Setting) -> Setting:
    """Its own topics stay in memory, or workers would obey its notices, and a later run its journals."""
    assert real.cluster is not None
    log.info("This is a dry run: no decision below reaches Kubernetes or Kafka.")
    bus = DryRunBus(real.bus)
    await bus.overhear(
        [real.topics.of_event(event) for event in FROM_APPLICATIONS if event is not NodeMetric]
    )
    return replace(real, bus=bus, cluster=DryRunCluster(real.cluster))


async def relay_readings(real: Bus, rehearsed: Setting) -> None:
    """Others' readings are copied into memory from now on, to join those of the dry run's own observer."""
    topic = rehearsed.topics.of_event(NodeMetric)
    while True:
        # The services that read the other topics say so when Kafka is away.
        with suppress(BusError):
            if (found := (await real.describe([topic])).get(topic)) is None:
                return
            bounds = await real.bounds([Partition(topic, number) for number in range(found.partitions)])
            async with real.read({partition: each.stop for partition, each in bounds.items()}) as reader:
                while True:
                    if records := await reader.poll(_POLL_S):
                        await rehearsed.bus.send(
                            [
                                Outgoing(topic, each.value, headers=each.headers, partition=0)
                                for each in records
                            ]
                        )
        await asyncio.sleep(_POLL_S)
