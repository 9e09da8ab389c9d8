"""How many empty tasks one gateway hands out in a second, and at what cost.

The gateway and the ledger each have a process, on a real Kafka. The cluster is the embedded one, so a token
is just a pod's name, but it passes through the gateway's cache and the ledger's checks like any other.
"""

import asyncio
import os
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import aiohttp
import click
import orjson
from aiohttp import web

from loadtest.benchmarks.ledger_rig import ledger_process, other_services
from loadtest.stack.documents import document
from loadtest.stack.process import LOOPBACK, Server, cpu_s_of, free_port, listens
from loadtest.stack.servers.kafka import kafka
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.api.gateway import LARGEST_BATCH
from sublet.api.policy import Policy
from sublet.controllers.framework.cluster import Identity
from sublet.runtime.process import collect_garbage_seldom
from sublet.runtime.topics import Topics, ensure_topics
from sublet.servers.gateway.authentication import TokenReviewer
from sublet.servers.gateway.ledger_client import LedgerClient
from sublet.servers.gateway.server import serve

TENANT = "bench"


class Figure(NamedTuple):
    name: str
    tasks_per_s: float
    cpu_us_per_task: Mapping[str, float]


class Load:
    """Workers that finish each task at once, and claim the next in the same request."""

    def __init__(self, session: aiohttp.ClientSession, port: int, workers: list[str]) -> None:
        self._session = session
        self._url = f"http://{LOOPBACK}:{port}/v1"
        self._workers = workers
        self._serial = map(str, count())

    async def submit(self, tasks: int) -> None:
        for done in range(0, tasks, LARGEST_BATCH):
            size = min(LARGEST_BATCH, tasks - done)
            batch = [{"tenant": TENANT, "task": next(self._serial)} for _ in range(size)]
            answer = await self._post(self._workers[0], "tasks/batch", {"tasks": batch})
            assert all(status["state"] == "waiting" for status in answer["tasks"]), answer["tasks"][0]

    async def work_off(self, tasks: int) -> None:
        turns = iter(range(tasks))
        await asyncio.gather(*(self._work(worker, turns) for worker in self._workers))

    async def _work(self, worker: str, turns: Iterator[int]) -> None:
        """Take a turn before each claim, so that no worker waits for a task that will never come."""
        me = {"tenant": TENANT, "worker": worker}

        def next_claim() -> dict[str, object] | None:
            return None if next(turns, None) is None else {"claim": next(self._serial), "wait": 30}

        claim = next_claim()
        lease = claim and await self._post(worker, "leases/claim", me | claim)
        while lease:
            report = {
                **me,
                "task": lease["task"],
                "attempt": lease["attempt"],
                "next": (claim := next_claim()),
            }
            receipt = await self._post(worker, "leases/finish", report)
            lease = claim and receipt["next"]

    async def _post(self, token: str, path: str, body: object) -> Any:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        async with self._session.post(
            f"{self._url}/{path}", data=orjson.dumps(body), headers=headers
        ) as response:
            assert response.status == 200, (response.status, await response.text())
            return orjson.loads(await response.read())


def serve_gateway(port: int, bootstrap: str) -> None:
    async def identify(token: str) -> Identity:
        return Identity("default", "default", token)

    async def run() -> None:
        async with KafkaBus(KafkaSettings(bootstrap)) as bus:
            ledger = LedgerClient(bus, await ensure_topics(bus, Topics()))
            await serve(ledger, TokenReviewer(identify).authenticate, socket.create_server((LOOPBACK, port)))

    collect_garbage_seldom()
    asyncio.run(run())


def serve_baseline(port: int) -> None:
    """Serve the baseline: aiohttp alone, which parses the request and answers with a constant."""
    lease = {"task": "0", "tenant": TENANT, "pool": TENANT, "attempt": 1, "lease": 30}

    async def handle(request: web.Request) -> web.Response:
        orjson.loads(await request.read())
        return web.Response(body=orjson.dumps({**lease, "next": lease}), content_type="application/json")

    application = web.Application()
    application.router.add_post("/v1/leases/{verb}", handle)
    collect_garbage_seldom()
    web.run_app(application, host=LOOPBACK, port=port, access_log=None, backlog=4096)


def _server(name: str, port: int, directory: Path, *arguments: str) -> Server:
    script = f"from loadtest.benchmarks.gateway import serve_{name}; serve_{name}(*{(port, *arguments)!r})"
    return Server(
        name,
        [sys.executable, "-c", script],
        log=directory / f"{name}.log",
        ready=lambda: listens(port),
    )


def _policy(workers: int) -> Policy:
    pool = {"tenant": TENANT, "targetRef": {"name": TENANT}, "worker": {"requests": {"cpu": 1}}}
    return Policy.model_validate(
        {
            "grids": [document("Grid", TENANT)],
            "tenants": [document("Tenant", TENANT, reserved={"cpu": workers}, queue="sublet")],
            "pools": [document("Pool", TENANT, None, **pool, minReplicas=workers)],
        }
    )


async def _measure(
    name: str, work: Callable[[int], Awaitable[None]], tasks: int, pids: Mapping[str, int]
) -> Figure:
    before, began = {who: cpu_s_of(pid) for who, pid in pids.items()}, time.monotonic()
    await work(tasks)
    rate = tasks / (time.monotonic() - began)
    return Figure(name, rate, {who: (cpu_s_of(pid) - before[who]) / tasks * 1e6 for who, pid in pids.items()})


async def _trial(bootstrap: str, broker_pid: int, directory: Path, tasks: int, workers: int) -> list[Figure]:
    port, bare_port = free_port(), free_port()
    async with (
        other_services(bootstrap, _policy(workers), Topics().shards) as (_, cluster),
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
    ):
        with (
            ledger_process(bootstrap, directory / "ledger.log", free_port()) as ledger,
            _server("gateway", port, directory, bootstrap) as gateway,
            _server("baseline", bare_port, directory) as baseline,
        ):
            load = Load(session, port, names := await _ready_workers(cluster, workers))
            # Warm up, because the broker's JVM compiles its hot paths only after a while.
            await load.submit(tasks // 4)
            await load.work_off(tasks // 4)
            pids = {"gateway": gateway.pid, "ledger": ledger.pid, "Kafka": broker_pid, "load": os.getpid()}
            figures = [
                await _measure("Submitting, in batches", load.submit, tasks, pids),
                await _measure("Handing out and finishing", load.work_off, tasks, pids),
            ]
            bare, pids = Load(session, bare_port, names), {"server": baseline.pid, "load": os.getpid()}
            return [*figures, await _measure("A bare aiohttp handler", bare.work_off, tasks, pids)]


async def _ready_workers(cluster: EmbeddedCluster, workers: int) -> list[str]:
    async with asyncio.timeout(120), cluster.watch() as deltas:
        while len(names := [pod.name for pod in cluster.simulated.pods.values() if pod.ready]) < workers:
            await anext(deltas)
    return names


@click.command()
@click.option("--tasks", type=click.IntRange(100), default=20_000, show_default=True)
@click.option("--workers", type=click.IntRange(1), default=200, show_default=True)
def main(tasks: int, workers: int) -> None:
    """Measure one gateway, on a Kafka that this starts and stops."""
    with TemporaryDirectory() as scratch, kafka(Path(scratch, "kafka")) as broker:
        figures = asyncio.run(_trial(broker.bootstrap, broker.server.pid, Path(scratch), tasks, workers))
    click.echo(f"{tasks:,} empty tasks, {workers:,} workers, {os.cpu_count()} cores. CPU is in µs per task.")
    for name, rate, costs in figures:
        click.echo(f"{name:26} {rate:7,.0f}/s   " + ", ".join(f"{who} {us:.0f}" for who, us in costs.items()))


if __name__ == "__main__":
    main()
