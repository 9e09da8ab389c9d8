"""What many pools on one Kafka or one Redis cost Sublet, with all its services in one process.

Each pool has a queue of its own, which is read at the default interval. An active pool gets three messages a
second, and a real consumer takes them. The baseline is the same pools with no source. The active tenth has
one worker each throughout, so that no figure includes the starting of pods.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import yaml
from aiokafka import AIOKafkaConsumer
from redis.asyncio import Redis

from loadtest.benchmarks.comparisons.testbed import Testbed
from loadtest.benchmarks.measuring import print_header, print_row
from loadtest.benchmarks.sources import queues
from loadtest.benchmarks.sources.counting import CountingProxy, kafka_request, redis_command
from loadtest.benchmarks.sources.queues import Put, SourceOf
from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.fresh import fresh_stack, log_directory
from loadtest.stack.process import LOOPBACK, free_port
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.rig import Rig, all_lead
from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.kafka import Kafka, kafka
from loadtest.stack.servers.redis import redis

TENANT = "team"
MESSAGES_A_SECOND = 3
_WARM_UP_S = 5

Consume = Callable[[str], Coroutine[None, None, None]]


@dataclass(frozen=True)
class ManyPools(Layout):
    pools: Sequence[str] = ()
    source: SourceOf | None = None

    @property
    def active(self) -> Sequence[str]:
        return self.pools[::10]

    @property
    def external_tenants(self) -> Sequence[str]:
        return ()

    def tenants_and_pools(self, namespace: str) -> Iterator[Json]:
        yield document("Tenant", TENANT, reserved={"cpu": self.capacity})
        for pool in self.pools:
            spec: Json = {"minReplicas": int(pool in self.active), "maxReplicas": 1}
            spec |= {"sources": [self.source.spec(pool)]} if self.source else {}
            yield document("Pool", pool, namespace, tenant=TENANT, targetRef={"name": pool}, **spec)

    def workloads(self, namespace: str) -> Iterator[Json]:
        return (manifests.deployment(namespace, pool) for pool in self.pools)


class ProxyPorts(NamedTuple):
    """Kafka has a listener for the sources alone, which advertises the proxy's port."""

    listener: int
    kafka: int
    redis: int


def start_kafka(ports: ProxyPorts, directory: Path) -> AbstractContextManager[Kafka]:
    own = {name: f"{LOOPBACK}:{free_port()}" for name in ("PLAINTEXT", "CONTROLLER")}
    advertised = own | {"SOURCES": f"{LOOPBACK}:{ports.kafka}"}
    settings = {
        "advertised.listeners": ",".join(f"{name}://{address}" for name, address in advertised.items()),
        "listener.security.protocol.map": ",".join(f"{name}:PLAINTEXT" for name in advertised),
    }
    return kafka(directory, own | {"SOURCES": f"{LOOPBACK}:{ports.listener}"}, settings)


async def consume_kafka(bootstrap: str, pool: str) -> None:
    options = {"group_id": pool, "auto_offset_reset": "earliest", "auto_commit_interval_ms": 1000}
    async with AIOKafkaConsumer(pool, bootstrap_servers=bootstrap, **options) as consumer:
        async for _ in consumer:
            pass


async def consume_redis(url: str, pool: str) -> None:
    """Messages wait for up to two seconds, so that the list's length keeps changing."""
    # With a timeout, this client can swallow its task's cancellation on Python 3.11.
    async with Redis.from_url(url, socket_timeout=None) as client:
        while True:
            await asyncio.sleep(random.uniform(0, 2))
            await client.lpop(pool, 100)


@asynccontextmanager
async def traffic(pools: Sequence[str], put: Put, consume: Consume) -> AsyncIterator[None]:
    async def produce(pool: str) -> None:
        while True:
            await asyncio.sleep(random.expovariate(MESSAGES_A_SECOND))
            await put(pool)

    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(each) for pool in pools for each in (produce(pool), consume(pool))]
        yield
        for task in running:
            task.cancel()


async def switch_to(rig: Rig, layout: ManyPools, policy: Path) -> None:
    """Restart Sublet with this layout's policy, and wait for a good reading of every pool."""
    name, process = rig.installation.name, rig.installation.processes["scaler"]
    await asyncio.to_thread(process.stop)
    documents = [*layout.grids(name), *layout.tenants_and_pools(name)]
    await asyncio.to_thread(policy.write_text, yaml.safe_dump_all(documents))
    (depths := rig.recorder.events["queue-depth"]).clear()
    await asyncio.to_thread(process.log.rename, policy.with_name(f"until-{time.time():.0f}.log"))
    await asyncio.to_thread(process.start)
    await rig.until("every service leads", lambda: all_lead(rig.installation.processes))

    def are_read() -> bool:
        return len({each["data"]["pool"] for each in depths if not each["data"].get("failure")}) == len(
            layout.pools
        )

    await rig.until("every pool is read", are_read)


async def report(rig: Rig, title: str, proxy: CountingProxy | None, window_s: float) -> None:
    await asyncio.sleep(_WARM_UP_S)
    process, depths = rig.installation.processes["scaler"], rig.recorder.events["queue-depth"]
    depths.clear()
    began, used_s, before = time.monotonic(), process.cpu_s, proxy.requests if proxy else 0
    await asyncio.sleep(window_s)
    took_s, used_s = time.monotonic() - began, process.cpu_s - used_s
    if failures := [each["data"]["failure"] for each in depths if each["data"].get("failure")]:
        raise click.ClickException(f"A source could not be read: {failures[0]}")
    connections, requests = (len(proxy.connections), proxy.requests - before) if proxy else (0, 0)
    rates = (f"{count / took_s:,.1f}" for count in (requests, len(depths)))
    print_row(title, f"{used_s / took_s:.1%}", connections, *rates)


async def compare(testbed: Testbed, ports: ProxyPorts, redis_url: str, count: int, window_s: float) -> None:
    pools, bootstrap = [f"pool-{number}" for number in range(count)], testbed.kafka.bootstrap
    layout = ManyPools(
        {TENANT: count // 5}, grace_s=1, processes=[SERVICES], recorded=["queue-depth"], pools=pools
    )
    before_kafka = CountingProxy(ports.listener, kafka_request)
    before_redis = CountingProxy(int(redis_url.rpartition(":")[2]), redis_command)
    async with (
        before_kafka.listening(ports.kafka),
        before_redis.listening(ports.redis),
        queues.kafka_topics(bootstrap, pools) as to_kafka,
        queues.redis_lists(redis_url) as to_redis,
        testbed.with_sublet(layout) as (rig, watch),
    ):
        for pool in layout.active:
            await watch.until_running(pool, 1)
        print_header(f"{count} pools", "Of a core", "Connections", "Requests a second", "Events a second")
        await report(rig, "No source", None, window_s)
        for title, address, proxy, put, consume in (
            ("Kafka", f"{LOOPBACK}:{ports.kafka}", before_kafka, to_kafka, partial(consume_kafka, bootstrap)),
            (
                "Redis",
                f"redis://{LOOPBACK}:{ports.redis}",
                before_redis,
                to_redis,
                partial(consume_redis, redis_url),
            ),
        ):
            with_source = replace(layout, source=SourceOf(title.lower(), address))
            await switch_to(rig, with_source, testbed.directory / "sublet" / "policy.yaml")
            await report(rig, f"{title}, idle", proxy, window_s)
            async with traffic(layout.active, put, consume):
                await report(rig, f"{title}, a tenth active", proxy, window_s)


@click.command(help=__doc__)
@click.option("--pools", type=click.IntRange(10), default=500, show_default=True)
@click.option(
    "--window", type=click.FloatRange(1), default=30, show_default=True, help="Seconds for each row."
)
def main(pools: int, window: float) -> None:
    directory, ports = log_directory("sources"), ProxyPorts(free_port(), free_port(), free_port())
    with fresh_stack(directory, partial(start_kafka, ports)) as (broker, plane), redis(directory) as url:
        asyncio.run(compare(Testbed(broker, plane, directory), ports, url, pools, window))


if __name__ == "__main__":
    main()
