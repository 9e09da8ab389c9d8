"""Sublet with the intake and the ledger in a process of their own, and the other services in this one."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from aiokafka import AIOKafkaProducer

from loadtest.stack.documents import document
from loadtest.stack.process import LOOPBACK, Server, free_port, listens
from loadtest.stack.rigs import topics
from loadtest.stack.rigs.bulk_events import bulk_producer, produce
from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.kafka import kafka
from loadtest.stack.servers.sublet import sublet_server
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.policy import Policy
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.process import collect_garbage_seldom
from sublet.runtime.topics import Topics, ensure_topics
from sublet.simulation.cluster_setup import populate_cluster


@dataclass(frozen=True)
class LedgerRig:
    cluster: EmbeddedCluster
    ledger: Server
    health_port: int
    """The port of the ledger's health endpoint."""
    topics: topics.Topics
    producer: AIOKafkaProducer

    async def submit(self, values: Iterator[bytes], records: int) -> None:
        await produce(self.producer, self.topics.topic("task-submitted"), values, records)


def policy_of(tenants: Mapping[str, Json], most_workers: Mapping[str, int], **grid: object) -> Policy:
    """Each tenant has a pool of one-core workers, of which it gets none unless `most_workers` names it."""

    def pool(name: str) -> Json:
        size = {"worker": {"requests": {"cpu": 1}}, "maxReplicas": most_workers.get(name, 0)}
        return document("Pool", name, "default", tenant=name, targetRef={"name": name}, **size)

    return Policy.model_validate(
        {
            "grids": [document("Grid", "grid", None, **grid)],
            "tenants": [document("Tenant", name, **spec) for name, spec in tenants.items()],
            "pools": [pool(name) for name in tenants],
        }
    )


@contextmanager
def broker() -> Iterator[tuple[str, Path]]:
    """Start a Kafka, and yield its address and a directory for logs."""
    collect_garbage_seldom()
    with TemporaryDirectory() as scratch, kafka(Path(scratch, "kafka")) as started:
        yield started.bootstrap, Path(scratch)


def ledger_process(servers: str, log: Path, health_port: int) -> Server:
    """`sublet run ledger`, which runs an intake too."""
    flags = f"--kafka={servers}", f"--health={LOOPBACK}:{health_port}"
    return sublet_server("run", "ledger", *flags, log=log, ready=lambda: listens(health_port))


@asynccontextmanager
async def other_services(
    servers: str, policy: Policy, shards: int
) -> AsyncIterator[tuple[RuntimeContext, EmbeddedCluster]]:
    """Run every service but the intake and the ledger, on a new embedded cluster."""
    cluster = EmbeddedCluster(SimulatedCluster(pod_start_s=0))
    with cluster.changing() as now:
        policy = populate_cluster(cluster.simulated, policy, now, node_per_grid=True)
    others = [service for service in SERVICES.values() if not service.sharded]
    async with KafkaBus(KafkaSettings(servers)) as bus, asyncio.TaskGroup() as tasks:
        context = RuntimeContext(bus, await ensure_topics(bus, Topics(shards=shards)), cluster, policy)
        services = tasks.create_task(leadership.run(context, others))
        yield context, cluster
        services.cancel()


@asynccontextmanager
async def ledger_rig(servers: str, directory: Path, policy: Policy) -> AsyncIterator[LedgerRig]:
    """Run the rig with a single shard, which all tenants therefore share."""
    port = free_port()
    async with (
        bulk_producer(servers) as producer,
        other_services(servers, policy, shards=1) as (context, cluster),
    ):
        with ledger_process(servers, directory / "ledger.log", port) as ledger:
            yield LedgerRig(cluster, ledger, port, topics.Topics(servers, context.topics.prefix), producer)
