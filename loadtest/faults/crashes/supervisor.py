"""Runs two replicas of each of Sublet's processes, and restarts any that exits, as Kubernetes would."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from loadtest.stack.process import Server
from loadtest.stack.rigs.installation import HEALTH, Installation, new_health_address
from sublet.controllers.framework.controller import STALE_AFTER_S

ServiceShard = tuple[str, str]
"""A service, and one of its shards."""

_SCRAPE_EVERY_S = 0.25
_SCRAPE_TIMEOUT_S = 2


class Supervisor:
    def __init__(self, installation: Installation, session: aiohttp.ClientSession) -> None:
        originals = {process.name: process for process in installation.processes.values()}.values()
        self.processes = [*originals, *map(_standby, originals)]
        self.away: set[str] = set()
        """The names of the processes that a fault is keeping killed or frozen."""
        self.exits: list[str] = []
        """The last log line of each process that exited by itself."""
        self._session = session
        self._shards: set[ServiceShard] = set()
        self._leading: dict[str, set[ServiceShard]] = {}
        """For each process that answered the last scrape, the shards that it leads with current input."""
        self._scraping = asyncio.Lock()
        self._scraped_at = 0.0

    def leaders_of(self, service: str) -> list[Server]:
        return [
            it for it in self.processes if any(led == service for led, _ in self._leading.get(it.name, ()))
        ]

    def leads_all(self) -> bool:
        led = {shard for name, shards in self._leading.items() if name not in self.away for shard in shards}
        return led >= self._shards

    def is_healthy(self) -> bool:
        return len(self._leading) == len(self.processes) and self.leads_all()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition on metrics that are scraped after this call. All waiters share the scrapes."""
        since = time.monotonic()
        while True:
            async with self._scraping:
                if self._scraped_at < since:
                    await asyncio.sleep(self._scraped_at + _SCRAPE_EVERY_S - time.monotonic())
                    self._scraped_at = time.monotonic()
                    await self._scrape_all()
                if condition():
                    return
                since = time.monotonic()

    async def supervise(self) -> None:
        while True:
            for process in self.processes:
                if not (process.running or process.name in self.away):
                    if process.exit_status is not None:
                        self.exits.append(f"{process.name}: {process.log.read_text().splitlines()[-1]}")
                    process.start()
            await asyncio.sleep(1)

    async def _scrape_all(self) -> None:
        present = [process for process in self.processes if process.name not in self.away]
        answers = zip(present, await asyncio.gather(*map(self._scrape, present)), strict=True)
        self._leading = {process.name: shards for process, shards in answers if shards is not None}

    async def _scrape(self, process: Server) -> set[ServiceShard] | None:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.get(f"http://{process.environment[HEALTH]}/metrics") as response:
                families = {
                    it.name: it.samples for it in text_string_to_metric_families(await response.text())
                }
            if "sublet_leader" in families:
                self._shards |= {
                    (it.labels["service"], it.labels["shard"]) for it in families["sublet_leader"]
                }
                ages = families.get("sublet_staleness_seconds", ())
                return {(it.labels["service"], it.labels["shard"]) for it in ages if it.value < STALE_AFTER_S}
        return None


@asynccontextmanager
async def with_standbys(installation: Installation) -> AsyncIterator[Supervisor]:
    """The layout must be `monitored`."""
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_SCRAPE_TIMEOUT_S)) as session:
        supervisor = Supervisor(installation, session)
        try:
            async with asyncio.TaskGroup() as tasks:
                supervising = tasks.create_task(supervisor.supervise())
                yield supervisor
                supervising.cancel()
        finally:
            for process in supervisor.processes:
                process.kill()


def _standby(first: Server) -> Server:
    log = first.log.with_suffix(".second.log")
    return replace(first, name=f"{first.name} (second)", log=log, environment=new_health_address())
