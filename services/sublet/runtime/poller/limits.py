"""What one tenant's sources may use of the process. Its servers are not trusted."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Coroutine, Generator, Hashable, Iterable
from contextlib import suppress
from types import coroutine
from typing import Any

from sublet.adapters.sources import SourceError, source_class
from sublet.runtime.poller.pools import PolledPool

READ_TIMEOUT_S = 10
MOST_SOURCES = 1000
MOST_CLIENTS = 100
"""A client is one server with one Secret. Each client bounds its own connections and answers."""
CORE_SHARE = 0.2
_BURST_S = 1


def over_limit(pools: Iterable[PolledPool]) -> dict[PolledPool, SourceError]:
    """Return the pools that do not fit into their tenants' limits. The earlier ones have priority."""
    sources, clients = Counter[str](), defaultdict[str, set[Hashable]](set)
    refused = {}
    for pool in pools:
        with_pool = clients[pool.tenant] | _clients_of(pool)
        if sources[pool.tenant] + len(pool.sources) > MOST_SOURCES:
            refused[pool] = SourceError("OverLimit", f"a tenant may have {MOST_SOURCES} sources")
        elif len(with_pool) > MOST_CLIENTS:
            message = f"a tenant's sources may name {MOST_CLIENTS} pairs of a server and a Secret"
            refused[pool] = SourceError("OverLimit", message)
        else:
            sources[pool.tenant] += len(pool.sources)
            clients[pool.tenant] = with_pool
    return refused


def _clients_of(pool: PolledPool) -> set[Hashable]:
    clients = set[Hashable]()
    for spec in pool.sources:
        # A source that fails here gets no client, and its own task reports why.
        with suppress(Exception):
            secret = spec.secret_ref and (pool.namespace, spec.secret_ref.name)
            clients.add((spec.kind, source_class(spec.kind).server_of(spec.queue), secret))
    return clients


class CpuBudget:
    """A token bucket of CPU time for one tenant. Its sources skip their ticks while the bucket is empty."""

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._full_at = 0.0

    @property
    def is_spent(self) -> bool:
        return (self._full_at - self._clock()) * CORE_SHARE > _BURST_S

    @coroutine
    def charge(self, work: Coroutine[Any, Any, None]) -> Generator[Any, None, None]:
        """Await the work, and count the time for which each of its steps holds the event loop."""
        error: BaseException | None = None
        while True:
            began = time.thread_time()
            try:
                awaited = work.send(None) if error is None else work.throw(error)
            except StopIteration:
                return
            self._full_at = max(self._full_at, self._clock()) + (time.thread_time() - began) / CORE_SHARE
            try:
                error = yield awaited
            except BaseException as thrown:
                error = thrown
