"""From the first message in an empty queue until a watch sees its Deployment's replicas rise.

Every setting is the default, and all services run in one process. Each sample has a pool of its own, and
comes at a random phase of the source's interval. The baseline is a `task-submitted` event, in turn with the
sources.
"""

import asyncio
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from loadtest.benchmarks.comparisons.testbed import Table, Testbed, run
from loadtest.benchmarks.comparisons.watch import Watch
from loadtest.benchmarks.measuring import spread
from loadtest.benchmarks.sources import queues
from loadtest.benchmarks.sources.queues import Put, SourceOf
from loadtest.stack import manifests
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.rigs.installation import SERVICES, Installation, Layout, installed
from loadtest.stack.servers.kafka import Kafka
from loadtest.stack.servers.postgres import postgres
from loadtest.stack.servers.redis import redis
from sublet.adapters.sources import source_class

EVENT = "event"
TITLES = {EVENT: "A `task-submitted` event", "kafka": "Kafka", "redis": "Redis", "postgres": "PostgreSQL"}


@dataclass(frozen=True)
class MixedLayout(Layout):
    @property
    def external_tenants(self) -> Sequence[str]:
        return [name for name in self.reserved if name not in self.pool_options]


@contextmanager
def with_secret(kafka: Kafka, plane: ControlPlane, layout: Layout, directory: Path) -> Iterator[Installation]:
    with installed(kafka, plane, layout, directory) as made:
        secret = manifests.core_object(
            "Secret", made.name, queues.POSTGRES_SECRET, stringData=queues.POSTGRES_LOGIN
        )
        secret["metadata"]["labels"] = {"sublet.dev/source": "true"}
        plane.create(secret)
        yield made


async def sample(watch: Watch, put: Put, pool: str, pause_s: float) -> float:
    await asyncio.sleep(pause_s)
    if watch.replicas[pool]:
        raise click.ClickException(f"{pool} had a replica before its first message.")
    began = time.time()
    await put(pool)
    return await watch.until_replicas(pool, 1) - began


async def measure(
    watch: Watch, puts: Mapping[str, Put], pools: Mapping[str, Sequence[str]]
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {kind: [] for kind in pools}
    for turn in zip(*pools.values(), strict=True):
        for kind, pool in zip(pools, turn, strict=True):
            interval_s = 1 if kind == EVENT else source_class(kind).default_interval_s
            times[kind].append(await sample(watch, puts[kind], pool, random.uniform(0, interval_s)))
    # The first turn includes the time that Sublet takes to start.
    return {kind: each[1:] for kind, each in times.items()}


async def compare(testbed: Testbed, samples: int) -> list[Table]:
    pools = {kind: [f"{kind}-{number}" for number in range(samples + 1)] for kind in TITLES}
    with redis(testbed.directory) as redis_url, postgres(testbed.directory) as database:
        addresses = {"kafka": testbed.kafka.bootstrap, "redis": redis_url, "postgres": database.url}
        layout = MixedLayout(
            {pool: 1 for names in pools.values() for pool in names},
            grace_s=1,
            processes=[SERVICES],
            recorded=["dead-letter"],
            pool_options={
                pool: {"sources": [SourceOf(kind, address).spec(pool)]}
                for kind, address in addresses.items()
                for pool in pools[kind]
            },
        )
        async with (
            queues.kafka_topics(testbed.kafka.bootstrap, pools["kafka"]) as to_kafka,
            queues.redis_lists(redis_url) as to_redis,
            queues.postgres_table(database.url) as to_postgres,
            testbed.with_sublet(layout, with_secret) as (rig, watch),
        ):

            async def submit(pool: str) -> None:
                rig.applications[pool].submit(1)

            await watch.until("every Deployment is seen", lambda: watch.replicas.keys() >= {*layout.reserved})
            puts = {EVENT: submit, "kafka": to_kafka, "redis": to_redis, "postgres": to_postgres}
            times = await measure(watch, puts, pools)
    rows = [
        (TITLES[kind], str(len(each)), spread((1000 * s for s in each), "{:,.0f} ms"))
        for kind, each in times.items()
    ]
    return [[("From a first message to `/scale`", "Samples", "Median (least to most)"), *rows]]


@click.command(help=__doc__)
@click.option("--samples", type=click.IntRange(1), default=20, show_default=True, help="Of each kind.")
def main(samples: int) -> None:
    run(partial(compare, samples=samples))


if __name__ == "__main__":
    main()
