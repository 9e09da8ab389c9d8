"""Caches of parsed objects, which also remember the changes that have not been reported in a delta."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.watch.reflector import Reflector

T = TypeVar("T")


class ObjectCache(Generic[T]):
    def __init__(self, read: Callable[[Json], T | None], name: Callable[[T], str] | None = None) -> None:
        """Deltas key an object by the result of `name`, or by `namespace/name` if that is not given."""
        self.read = read
        self.objects: dict[str, T] | None = None
        self.relisted = False
        self._name = name
        self._unreported: dict[str, T | None] = {}

    def take(self, full: bool) -> dict[str, T | None]:
        changes, self._unreported = self._unreported, {}
        self.relisted = False
        return {self._known_as(*each): each[1] for each in (self.objects or {}).items()} if full else changes

    def relist(self, objects: dict[str, T]) -> None:
        self.objects = objects
        self.relisted = True

    def change(self, key: str, item: T | None) -> bool:
        """Store or delete an object, and return whether the cache has changed."""
        assert self.objects is not None
        if self.objects.get(key) == item:
            return False
        if item is None:
            self._unreported[self._known_as(key, self.objects.pop(key))] = None
        else:
            self._unreported[self._known_as(key, item)] = self.objects[key] = item
        return True

    def _known_as(self, key: str, item: T) -> str:
        return self._name(item) if self._name else key


class EventCache(ObjectCache[T]):
    """Reports a relist as single changes, so that it does not cause a full delta.

    The API server does not cache Events, so a quiet watch of them gets no bookmarks and expires in minutes.
    """

    def __init__(self, read: Callable[[Json], T | None]) -> None:
        super().__init__(read)
        self.listed = asyncio.Event()

    def relist(self, objects: dict[str, T]) -> None:
        if self.objects is None:
            super().relist(objects)
            self.listed.set()
        else:
            for key in self.objects | objects:
                self.change(key, objects.get(key))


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
            if cache.change(key, kept[index] if kept else None):
                notify()

    await Reflector(connection, path, read, listed, changed, field_selector).run()
