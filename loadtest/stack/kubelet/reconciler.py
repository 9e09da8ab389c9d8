"""A watch and a work queue, as in a Kubernetes controller."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.watch.reflector import Reflector
from sublet.controllers.framework.cluster import ClusterError

RETRY_AFTER_S = 0.5
CONCURRENT_REQUESTS = 8


async def keep_watching(
    connection: ApiConnection,
    path: str,
    on_change: Callable[[str, Json | None], None],
    field_selector: str = "",
) -> NoReturn:
    """Pass each object to `on_change` by its key, or `None` once it is deleted.

    The watch starts again after any error, because fault runs stop and restart the API server.
    """
    known: dict[str, None] = {}

    def changed(key: str, item: Json | None) -> None:
        if item is None:
            known.pop(key, None)
        else:
            known[key] = None
        on_change(key, item)

    def listed(items: dict[str, Json]) -> None:
        for key, item in (known | items).items():
            changed(key, item)

    reflector = Reflector(connection, path, lambda item: item, listed, changed, field_selector)
    while True:
        with suppress(ClusterError):
            await reflector.run()
        await asyncio.sleep(RETRY_AFTER_S)


class Reconciler:
    """Caches the objects of one kind, and syncs each one that changes, with retries until that succeeds."""

    def __init__(
        self, sync: Callable[[str, Json], Awaitable[None]], forget: Callable[[Json], None] = lambda item: None
    ) -> None:
        self.objects: dict[str, Json] = {}
        self._sync = sync
        self._forget = forget
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self._queued: set[str] = set()

    async def run(self, connection: ApiConnection, path: str, field_selector: str = "") -> None:
        watching = keep_watching(connection, path, self._changed, field_selector)
        await asyncio.gather(watching, *(self._work() for _ in range(CONCURRENT_REQUESTS)))

    def requeue(self, key: str, after_s: float = 0) -> None:
        if after_s > 0:
            asyncio.get_running_loop().call_later(after_s, self.requeue, key)
        elif key not in self._queued:
            self._queued.add(key)
            self._queue.put_nowait(key)

    def _changed(self, key: str, item: Json | None) -> None:
        before = self.objects.get(key)
        if before and (item is None or item["metadata"]["uid"] != before["metadata"]["uid"]):
            self._forget(self.objects.pop(key))
        if item is not None:
            self.objects[key] = item
            self.requeue(key)

    async def _work(self) -> NoReturn:
        while True:
            key = await self._queue.get()
            self._queued.remove(key)
            try:
                if item := self.objects.get(key):
                    await self._sync(key, item)
            except ClusterError as error:
                print(f"{key}: {error}", file=sys.stderr)
                self.requeue(key, RETRY_AFTER_S)
