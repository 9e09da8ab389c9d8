"""Caches of parsed objects, which also remember the changes that have not been reported in a delta."""

import asyncio
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.read.failures import Outcome
from sublet.adapters.cluster.kubernetes.watch.reflector import Reflector
from sublet.controllers.framework.cluster import Pod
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


class PodCache(ObjectCache[Pod]):
    """Tells the first gated pod of a burst, which should not wait for the next delta, from the later ones."""

    def __init__(self, read: Callable[[Json], Pod | None]) -> None:
        super().__init__(read)
        self._has_gated = False
        self._had_gated = False
        """These two say whether the next delta has a gated pod, and whether the last had one."""

    @property
    def is_urgent(self) -> bool:
        return self._has_gated and not self._had_gated

    def put(self, key: str, row: Pod | None) -> bool:
        is_news = super().put(key, row)
        self._has_gated |= is_news and row is not None and row.gated
        return is_news

    def take(self, full: bool) -> dict[str, Pod | None]:
        self._had_gated, self._has_gated = self._has_gated, False
        return super().take(full)


class OutcomeCache(ObjectCache[tuple[str, Outcome]]):
    """Keeps an outcome until it is reported, because many controllers delete a pod as soon as it ends."""

    def __init__(self, read: Callable[[Json], tuple[str, Outcome] | None]) -> None:
        super().__init__(read)
        self._unreported: dict[str, Outcome] = {}

    def put(self, key: str, row: tuple[str, Outcome] | None) -> bool:
        is_news = super().put(key, row) and row is not None
        if is_news and row:
            self._unreported.update([row])
        return is_news

    def take_by_uid(self, full: bool) -> dict[str, Outcome]:
        unreported, self._unreported = self._unreported, {}
        return dict(filter(None, self.take(full).values())) | unreported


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
