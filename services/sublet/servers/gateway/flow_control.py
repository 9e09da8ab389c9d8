"""Keeps one tenant's requests from using up the gateway's memory, its event loop or the ledger's time.

As in Kubernetes' API Priority and Fairness, requests are sorted into flows, here by tenant and by kind of
traffic. There is no fixed rate. A flow has a window of requests at the ledger, so it goes exactly as fast as
the ledger answers, and the rest of its requests wait here. A flow with too much waiting is refused.
"""

import asyncio
import time
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from weakref import WeakValueDictionary

from sublet.controllers.framework.cluster import Identity
from sublet.controllers.metrics.catalog import Metric, Sample
from sublet.servers.gateway.refusals import RETRY_AFTER_S, RefusalError
from sublet.servers.gateway.semaphore import WeightedSemaphore


class Traffic(StrEnum):
    SUBMISSIONS = "submissions"
    WORK = "work"
    """What keeps tasks running or ends them: leases, results, cancellations and the renewals of holds."""
    QUERIES = "queries"


# These are all the gateway's budgets. They add up to 704 MiB, which leaves 320 MiB of the chart's 1Gi for the
# process itself and its idle connections. One flow gets at most half of each.
MEMORY_BYTES = {Traffic.SUBMISSIONS: 96 * 2**20, Traffic.WORK: 64 * 2**20, Traffic.QUERIES: 128 * 2**20}
"""What the open requests of all tenants may hold."""
SMALL_WORK_BYTES = 256 * 2**20
"""Claims, renewals and small results have this to themselves, so that large results never crowd them out."""
RESULT_BYTES = 128 * 2**20
"""For the results with which repeated batches are answered. Half of it holds the most that one can have."""
ARRIVING_BYTES = 32 * 2**20
"""For the requests that have not yet sent enough of their body to tell their tenant."""
LEDGER_WINDOW = 128
"""The weight of a flow's unanswered requests, which the ledger gets through in some 25 ms."""
BATCH_WINDOW = 2000
"""The weight of a flow's batches that may be parsed and not yet answered."""

_BYTES_PER_WEIGHT = 4096
_TURN = 16
"""The weight of a flow's requests that may begin in one pass of the event loop."""
_LONG_TURN_S = 0.005
_REFUSE_EVERY_S = 0.005
_MOST_DELAYED_REFUSALS = 500
_UNCONFIRMED_FLOWS = 8
_MOST_CONFIRMED = 20_000


def weight_of(size_bytes: int) -> int:
    """The cost of a request of this size, where a small one costs 1."""
    return 1 + size_bytes // _BYTES_PER_WEIGHT


@dataclass(slots=True)
class SharedBytes:
    free_bytes: int


@dataclass(slots=True)
class MemoryShare:
    """One flow's part of the memory that all flows of its kind share."""

    _budget: SharedBytes
    _held_bytes: int = 0

    def reserve(self, size_bytes: int) -> bool:
        """A flow may hold no more than it leaves free, so there is always room for one that holds less."""
        if self._held_bytes + size_bytes > self._budget.free_bytes - size_bytes:
            return False
        self._held_bytes += size_bytes
        self._budget.free_bytes -= size_bytes
        return True

    def release(self, size_bytes: int) -> None:
        self._held_bytes -= size_bytes
        self._budget.free_bytes += size_bytes


@dataclass
class Flow:
    tenant: str
    """Empty until the ledger has confirmed that the caller acts for the tenant that it names."""
    traffic: Traffic
    memory: MemoryShare
    small_work_memory: MemoryShare
    result_memory: MemoryShare
    arriving_memory: MemoryShare
    _refusals: Counter[tuple[str, Traffic]]
    at_ledger: WeightedSemaphore = field(default_factory=lambda: WeightedSemaphore(LEDGER_WINDOW))
    batches: WeightedSemaphore = field(default_factory=lambda: WeightedSemaphore(BATCH_WINDOW))
    _turns: WeightedSemaphore = field(default_factory=lambda: WeightedSemaphore(_TURN))
    _delayed_refusals: int = 0

    @asynccontextmanager
    async def turn(self, weight: int) -> AsyncIterator[None]:
        """Run work that holds the event loop. After a long turn, the flow rests for as long as it took."""
        await self._turns.acquire(weight)
        began = time.thread_time()
        try:
            yield
        finally:
            loop = asyncio.get_running_loop()
            if (took_s := time.thread_time() - began) > _LONG_TURN_S:
                loop.call_later(took_s, self._turns.release, weight)
            else:
                loop.call_soon(self._turns.release, weight)

    def refusal(self) -> RefusalError:
        whose = f"Tenant {self.tenant}" if self.tenant else "This caller"
        message = f"{whose} has too many requests in flight ({self.traffic}). Send fewer at a time."
        return RefusalError("TooManyRequests", message)

    async def delay_refusal(self) -> bool:
        """Count a refusal, and space out those of a caller that ignores `Retry-After`, since each takes time.

        Returns false at once if too many are delayed already, since their connections hold memory.
        """
        self._refusals[self.tenant, self.traffic] += 1
        if self._delayed_refusals >= _MOST_DELAYED_REFUSALS:
            return False
        self._delayed_refusals += 1
        try:
            await asyncio.sleep(min(self._delayed_refusals * _REFUSE_EVERY_S, RETRY_AFTER_S))
        finally:
            self._delayed_refusals -= 1
        return True


class FlowControl:
    def __init__(self) -> None:
        self._budgets = {traffic: SharedBytes(size) for traffic, size in MEMORY_BYTES.items()}
        self._common = [SharedBytes(size) for size in (SMALL_WORK_BYTES, RESULT_BYTES, ARRIVING_BYTES)]
        self._flows: WeakValueDictionary[tuple[object, Traffic], Flow] = WeakValueDictionary()
        """A flow lasts as long as one of its requests refers to it."""
        self._confirmed: dict[tuple[Identity | None, str], None] = {}
        self._refusals: Counter[tuple[str, Traffic]] = Counter()

    def flow_of(self, caller: Identity | None, tenant: str, traffic: Traffic) -> Flow:
        """Only the ledger knows who may act for a tenant. Until it has, the caller's account has the flow.

        So nobody can fill another tenant's flow, or get more than a few flows by making up names.
        """
        owner: object = tenant
        if (caller, tenant) not in self._confirmed:
            account = caller and (caller.namespace, caller.service_account)
            owner, tenant = (account, zlib.crc32(tenant.encode()) % _UNCONFIRMED_FLOWS), ""
        if (flow := self._flows.get((owner, traffic))) is None:
            own, small_work, results, arriving = map(MemoryShare, (self._budgets[traffic], *self._common))
            flow = Flow(tenant, traffic, own, small_work, results, arriving, self._refusals)
            self._flows[owner, traffic] = flow
        return flow

    def confirm(self, caller: Identity | None, tenant: str) -> None:
        """Note that the ledger has served this caller for this tenant."""
        self._confirmed.pop((caller, tenant), None)
        self._confirmed[caller, tenant] = None
        if len(self._confirmed) > _MOST_CONFIRMED:
            del self._confirmed[next(iter(self._confirmed))]

    def samples(self) -> Iterator[Sample]:
        for (tenant, traffic), count in self._refusals.items():
            yield Sample(Metric.THROTTLED, count, {"tenant": tenant, "traffic": traffic.value})
