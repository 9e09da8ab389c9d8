"""Runs one flood on a new installation, which has the chart's layout: the gateway, and all other services.

A borrower has the whole grid, and its owner takes it back. On Kafka the borrower itself floods, as a victim
that wanted to put off its evictions would. All the tenants are on the same shard of the ledger.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from loadtest.benchmarks.flood.floods import Counts, Flood, Send, Target, run
from loadtest.benchmarks.flood.reclaims import Owner, Reclaim
from loadtest.benchmarks.measuring import peak_mb_of
from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.process import LOOPBACK, free_port
from loadtest.stack.rigs.installation import HEALTH, SERVICES, Layout
from loadtest.stack.rigs.rig import Rig, running_rig
from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.kafka import Kafka
from loadtest.stack.servers.sublet import gateway
from loadtest.stack.waiting import StalledError
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings
from sublet.controllers.framework.bus import Partition

_OWNER, _BORROWER, _CALLER = "owner", "borrower", "noisy"
_GRACE_S = 2
_CALM_S = 5
_COUNT_EVERY_S = 0.5
_PATIENCE_S = 600


class Result(NamedTuple):
    calm: list[Reclaim]
    flooded: list[Reclaim]
    took_s: float
    """From the start of the flood until Sublet had accounted for all of it."""
    open_tasks: int
    ended: int
    dead_letters: int
    leaders_lost: int
    peak_mb: float
    gateway_peak_mb: float
    restart_s: float | None
    """From a SIGKILL after the flood to the owner's next notice."""


@dataclass(frozen=True, kw_only=True)
class FloodLayout(Layout):
    @property
    def external_tenants(self) -> Sequence[str]:
        return _OWNER, _BORROWER

    def workloads(self, namespace: str) -> Iterator[Json]:
        yield from super().workloads(namespace)
        yield manifests.core_object("ServiceAccount", namespace, _CALLER)

    def tenants_and_pools(self, namespace: str) -> Iterator[Json]:
        for each in super().tenants_and_pools(namespace):
            if each["kind"] == "Tenant" and each["metadata"]["name"] == _CALLER:
                each = document("Tenant", _CALLER, queue="sublet", submitters=[f"{namespace}/{_CALLER}"])
            yield each


class Accounts:
    """Reads what has become of a tenant's tasks, from Sublet's metrics and the sizes of its topics."""

    def __init__(self, rig: Rig, bus: KafkaBus, session: aiohttp.ClientSession, tenant: str) -> None:
        self._rig = rig
        self._bus = bus
        self._session = session
        self._tenant = tenant

    async def open_tasks(self) -> int:
        address = self._rig.installation.processes["scaler"].environment[HEALTH]
        async with self._session.get(f"http://{address}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return sum(
            int(sample.value)
            for family in families
            if family.name in ("sublet_tasks_waiting", "sublet_tasks_running")
            for sample in family.samples
            if sample.labels["tenant"] == self._tenant
        )

    async def events(self, name: str) -> int:
        (topic,) = (await self._bus.describe([self._rig.topics.topic(name)])).values()
        bounds = await self._bus.bounds([Partition(topic.name, number) for number in range(topic.partitions)])
        return sum(map(len, bounds.values()))

    async def counts(self) -> Counts:
        return Counts(
            await self.open_tasks() + await self.events("task-ended"), await self.events("dead-letter")
        )

    async def until_exactly(self, expected: Counts, *, none_open: bool = False) -> None:
        give_up_at = time.monotonic() + _PATIENCE_S
        while (seen := await self.counts()) != expected or (none_open and await self.open_tasks()):
            if time.monotonic() > give_up_at:
                raise StalledError(f"Sublet should account for {expected}, and accounts for {seen}.")
            await asyncio.sleep(_COUNT_EVERY_S)


async def run_trial(
    kafka: Kafka, plane: ControlPlane, directory: Path, flood: Flood, cores: int, sender: Executor
) -> Result:
    layout = FloodLayout(
        reserved={_OWNER: cores, _BORROWER: 0, _CALLER: 0},
        grace_s=_GRACE_S,
        pool_options={_CALLER: {"maxReplicas": 0}},
        own_topics=[_BORROWER] if flood.way == "own topic" else [],
        processes=[SERVICES],
        recorded=["notice"],
        monitored=True,
    )
    port, token_file = free_port(), directory / "token"
    tenant = _CALLER if flood.way == "gateway" else _BORROWER
    async with (
        running_rig(kafka, plane, layout, directory) as rig,
        KafkaBus(KafkaSettings(kafka.bootstrap)) as bus,
        aiohttp.ClientSession() as session,
        asyncio.TaskGroup() as tasks,
    ):
        token_file.write_text(plane.token_for(rig.installation.name, _CALLER))
        topic = rig.applications[_BORROWER].topic_of("task-submitted")
        target = Target(tenant, kafka.bootstrap, topic, f"http://{LOOPBACK}:{port}", token_file)
        owner, accounts = Owner(rig, _OWNER), Accounts(rig, bus, session, tenant)
        services, following = rig.installation.processes["ledger"], tasks.create_task(owner.follow())

        async def send(what: Send) -> Counts:
            """Return the counts that Sublet should reach."""
            before = await accounts.counts()
            sent = await asyncio.wrap_future(sender.submit(run, what, target))
            return Counts(*map(sum, zip(before, sent, strict=True)))

        async def send_once_deadlines_are_due() -> float:
            await asyncio.sleep(_GRACE_S)
            began = time.monotonic()
            expected = await send(flood.send)
            await accounts.until_exactly(expected, none_open=flood.ends_all_tasks)
            return time.monotonic() - began

        with gateway(port, *rig.installation.flags, directory=directory) as server:
            rig.applications[_BORROWER].submit(cores)
            await rig.until_busy({_BORROWER: cores})
            if flood.prepare:
                await accounts.until_exactly(await send(flood.prepare))
            calm = await owner.reclaim_until(tasks.create_task(asyncio.sleep(_CALM_S)), every_s=0.5)
            terms = _terms_in(services.log)
            flooding = tasks.create_task(send_once_deadlines_are_due())
            flooded = await owner.reclaim_until(flooding, flood.reclaim_every_s)
            result = Result(
                calm,
                flooded,
                flooding.result(),
                await accounts.open_tasks() - (cores if tenant == _BORROWER else 0),
                await accounts.events("task-ended"),
                await accounts.events("dead-letter"),
                _terms_in(services.log) - terms,
                peak_mb_of(services.pid),
                peak_mb_of(server.pid),
                None,
            )
            if flood.restart_after:
                before = await accounts.counts()
                restarting = tasks.create_task(asyncio.to_thread(services.restart))
                (first,) = await owner.reclaim_until(restarting, every_s=_PATIENCE_S)
                await accounts.until_exactly(before)
                peak_mb = max(result.peak_mb, peak_mb_of(services.pid))
                result = result._replace(restart_s=first.to_notice_s, peak_mb=peak_mb)
        following.cancel()
    return result


def _terms_in(log: Path) -> int:
    """Count the terms that have begun or ended."""
    text = log.read_text()
    return text.count(": Leading") + text.count(": Standing by")
