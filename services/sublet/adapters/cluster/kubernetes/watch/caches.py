"""Caches of parsed objects, which also remember the changes that have not been reported in a delta."""

import asyncio
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.watch.reflector import Reflector
from sublet.controllers.framework.replication import ReplicatedTable

T = TypeVar("T")


class ObjectCache(ReplicatedTable[T]):
    def __init__(self, read: Callable[[Json], T | None]) -> None:
        super().__init__()
        self.read = read
        self.listed = asyncio.Event()
        self.relisted = False
        """Whether the next delta must be a full one."""

    def take(self, full: bool) -> dict[str, T | None]:
        self.relisted = False
        return self.take_delta(full=full)

    def relist(self, objects: dict[str, T]) -> None:
        self.rows = objects
        self.relisted = True
        self.listed.set()


class EventCache(ObjectCache[T]):
    """Reports a relist as single changes, so that it does not cause a full delta.

    The API server does not cache Events, so a quiet watch of them gets no bookmarks and expires in minutes.
    """

    def relist(self, objects: dict[str, T]) -> None:
        if self.listed.is_set():
            self.replace(objects)
        else:
            super().relist(objects)


async def fill_caches(
    connection: ApiConnection,
    path: str,
    caches: tuple[ObjectCache[Any], ...],
    notify: Callable[[], None],
    field_selector: str = "",
) -> NoReturn:
    """Feed several caches from one watch, so that they change together. Call `notify` after each change."""

    def read(item: Json) -> list[Any]:
        return [cache.read(item) for cache in caches]

    def listed(objects: dict[str, list[Any]]) -> None:
        for index, cache in enumerate(caches):
            cache.relist({key: kept[index] for key, kept in objects.items() if kept[index] is not None})
        notify()

    def changed(key: str, kept: list[Any] | None) -> None:
        for index, cache in enumerate(caches):
            if cache.put(key, kept[index] if kept else None):
                notify()

    await Reflector(connection, path, read, listed, changed, field_selector).run()
