"""Runs one task for each source, so that a source that hangs or fails delays no other."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from sublet.adapters.sources import Reading, SourceError, source_class
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy import key_of
from sublet.api.policy.sources import SourceSpec
from sublet.controllers.framework.bus import Bus
from sublet.controllers.metrics.catalog import Metric, Sample
from sublet.runtime.poller.limits import CpuBudget, over_limit
from sublet.runtime.poller.outbox import DepthOutbox
from sublet.runtime.poller.pools import PolledPool
from sublet.runtime.poller.readings import REPEAT_S, PoolReadings
from sublet.runtime.poller.shared import (
    SECRET_EVERY_S,
    GuardedSource,
    SharedValue,
    SharedValues,
    Ticks,
    as_source_error,
    keep_client,
    keep_secret,
    read_once,
)
from sublet.runtime.topics import Topics

SecretReader = Callable[[str, str], Awaitable[Mapping[str, bytes]]]
"""Returns the data of the Secret with this namespace and name, or raises `SourceError`."""

_FIRST_TICK_S = 0.1
_LONGEST_BACKOFF_S = 8
_DENIED_BACKOFF_S = (5, 60)
"""The first and the longest pause after a refused password, since servers lock accounts that keep failing."""
_CLOSE_WITHIN_S = 0.5


@dataclass
class _RunningPool:
    readings: PoolReadings
    refusal: str | None
    tasks: list[asyncio.Task[None]]


class Poller:
    """Reads the sources of the pools that it is given, for as long as it is entered."""

    def __init__(
        self,
        bus: Bus,
        topics: Topics,
        read_secret: SecretReader,
        producer: str = "sublet/poller",
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._read_secret = read_secret
        self._producer = producer
        self._clock = clock
        self._tasks: set[asyncio.Task[None]] = set()
        self._pools: dict[str, _RunningPool] = {}
        self._budgets: dict[str, CpuBudget] = defaultdict(CpuBudget)
        self._ticks = Ticks()
        self._secrets = SharedValues[SourceSecret](self._spawn)
        self._clients = SharedValues[GuardedSource](self._spawn)
        self._opening = asyncio.Lock()
        self._outbox = DepthOutbox(bus, topics, self._spawn)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """A client that is slow to close goes on in the background, and holds up no successor."""
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSE_WITHIN_S)

    def set_pools(self, pools: Iterable[PolledPool]) -> None:
        """Pools that have not changed go on undisturbed, and keep their place within the limits."""
        wanted = {key_of(pool.tenant, pool.name): pool for pool in pools}
        admitted = {key for key, each in self._pools.items() if not each.refusal}
        refused = over_limit(wanted[key] for key in sorted(wanted, key=lambda key: key not in admitted))
        old, self._pools = self._pools, {}
        for key, pool in wanted.items():
            refusal = refused.get(pool) if refused else None
            if key in old and (old[key].readings.pool, old[key].refusal) == (
                pool,
                refusal and refusal.message,
            ):
                self._pools[key] = old.pop(key)
            else:
                self._pools[key] = self._start(pool, refusal)
        for each in old.values():
            self._outbox.forget(each.readings.pool)
            for task in each.tasks:
                task.cancel()

    def set_pods(self, pool_key: str, addresses: Mapping[str, str | None]) -> None:
        """Give the IP address of each of a pool's pods, by the pod's name."""
        self._pools[pool_key].readings.set_pods(addresses)

    async def raise_when_forbidden(self) -> None:
        """Wait until Kafka refuses a write for want of a permission. The poller itself keeps trying."""
        raise await self._outbox.forbidden.get()

    def samples(self) -> Iterator[Sample]:
        for each in self._pools.values():
            if failure := each.readings.failure:
                pool = each.readings.pool
                labels = {"tenant": pool.tenant, "pool": pool.name, "reason": failure.reason}
                yield Sample(Metric.SOURCE_FAILING, 1, labels)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _start(self, pool: PolledPool, refusal: SourceError | None) -> _RunningPool:
        readings = PoolReadings(pool, max(map(_interval_of, pool.sources)), self._producer)
        tasks = [
            self._spawn(self._run_source(readings, index, refusal)) for index in range(len(pool.sources))
        ]
        return _RunningPool(readings, refusal.message if refusal else None, tasks)

    async def _run_source(self, readings: PoolReadings, index: int, refusal: SourceError | None) -> None:
        pool, spec = readings.pool, readings.pool.sources[index]

        def report(outcome: Reading | SourceError, asked_at: float) -> None:
            if envelope := readings.put(index, outcome, asked_at):
                self._outbox.put(pool, envelope)

        if refusal is None:
            try:
                server = spec.kind, source_class(spec.kind).server_of(spec.queue)
            except Exception as error:
                refusal = as_source_error(error)
            else:
                budget = self._budgets[pool.tenant]
                await budget.charge(self._follow_secret(pool, spec, server, budget, report))
        while refusal:
            report(refusal, self._clock())
            await self._ticks.next(REPEAT_S)

    async def _follow_secret(
        self,
        pool: PolledPool,
        spec: SourceSpec,
        server: object,
        budget: CpuBudget,
        report: Callable[[Reading | SourceError, float], None],
    ) -> None:
        """Poll with one version of the Secret after another. Each version has its own client."""
        named = (pool.namespace, spec.secret_ref.name) if spec.secret_ref else None
        read = partial(self._secret, named, pool.may_use_own_identity)
        with self._secrets.use((named, pool.may_use_own_identity), partial(keep_secret, read)) as secrets:
            while True:
                if isinstance(secret := await secrets.get(), SourceError):
                    report(secret, self._clock())
                    await self._ticks.next(SECRET_EVERY_S)
                    continue
                with self._clients.use((server, secret), partial(self._keep_client, spec, secret)) as client:
                    await self._poll(spec, client, secrets, budget, report)

    async def _keep_client(
        self, spec: SourceSpec, secret: SourceSecret, shared: SharedValue[GuardedSource]
    ) -> None:
        """Open one client in each turn of the event loop, since loading the system's authorities is slow."""
        async with self._opening:
            await asyncio.sleep(0)
        await keep_client(spec, secret, shared)

    async def _secret(self, named: tuple[str, str] | None, may_use_own_identity: bool) -> SourceSecret:
        data = await self._read_secret(*named) if named else {}
        return SourceSecret(data, may_use_own_identity=may_use_own_identity)

    async def _poll(
        self,
        spec: SourceSpec,
        client: SharedValue[GuardedSource],
        secrets: SharedValue[SourceSecret],
        budget: CpuBudget,
        report: Callable[[Reading | SourceError, float], None],
    ) -> None:
        """Read on every tick until the Secret changes. After a failure, only repeat it for some ticks."""
        secret, queue, interval_s = secrets.value, spec.queue, _interval_of(spec)
        failure: SourceError | None = None
        backoff_s, skips = 0.0, 0
        await self._ticks.next(_FIRST_TICK_S)
        while secrets.value is secret:
            asked_at = self._clock()
            if failure and skips:
                skips -= 1
                report(failure, asked_at)
            elif not budget.is_spent:
                outcome = await read_once(client, queue)
                failure = outcome if isinstance(outcome, SourceError) else None
                backoff_s = _backoff_s(failure, backoff_s or interval_s / 2) if failure else 0
                skips = max(0, round(backoff_s / interval_s) - 1)
                report(outcome, asked_at)
            await self._ticks.next(interval_s)


def _backoff_s(failure: SourceError, last_s: float) -> float:
    least_s, most_s = _DENIED_BACKOFF_S if failure.reason == "AccessDenied" else (0, _LONGEST_BACKOFF_S)
    return min(max(2 * last_s, least_s), most_s)


def _interval_of(spec: SourceSpec) -> float:
    try:
        return spec.interval or source_class(spec.kind).default_interval_s
    except Exception:
        # The client cannot be imported, which the source's own task reports.
        return REPEAT_S
