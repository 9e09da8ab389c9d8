"""Sets up a dry run, which reads the real applications' events and the real cluster, and changes neither."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from sublet.adapters.bus.dry_run import DryRunBus
from sublet.adapters.cluster.dry_run import DryRunCluster, log
from sublet.api.events import FROM_APPLICATIONS, NodeMetric
from sublet.controllers.framework.bus import Bus, BusError, Outgoing, Partition
from sublet.runtime.context import RuntimeContext

_POLL_S = 1


async def dry_run_context(real: RuntimeContext) -> RuntimeContext:
    """All writes stay in memory, or workers would obey the notices and a later run would use the journals."""
    assert real.cluster is not None
    log.info("This is a dry run: no decision below reaches Kubernetes or Kafka.")
    bus = DryRunBus(real.bus, real.topics.of_tenant(""))
    await bus.read_through(
        [real.topics.of_event(event) for event in FROM_APPLICATIONS if event is not NodeMetric]
    )
    return replace(real, bus=bus, cluster=DryRunCluster(real.cluster))


async def relay_node_metrics(real: Bus, dry_run: RuntimeContext) -> None:
    """Copy new `node-metric` events into memory, where they join those that the dry run itself writes."""
    topic = dry_run.topics.of_event(NodeMetric)
    while True:
        # The services that read the other topics already log an outage of Kafka.
        with suppress(BusError):
            if (found := (await real.describe([topic])).get(topic)) is None:
                return
            bounds = await real.bounds([Partition(topic, number) for number in range(found.partitions)])
            async with real.read({partition: each.stop for partition, each in bounds.items()}) as reader:
                while True:
                    records = await reader.poll(_POLL_S)
                    copies = [Outgoing(topic, r.value, headers=r.headers, partition=0) for r in records]
                    await dry_run.bus.send(copies)
        await asyncio.sleep(_POLL_S)
