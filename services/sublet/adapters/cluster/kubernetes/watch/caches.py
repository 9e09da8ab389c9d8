"""What is kept of the objects that a watch follows, and which changes the reader has yet to see."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.watch.reflector import Reflector

T = TypeVar("T")


class ObjectCache(Generic[T]):
    def __init__(self, read: Callable[[Json], T | None], name: Callable[[T], str] | None = None) -> None:
        """The reader knows an object by `name`, or else as Kubernetes does."""
        self.read = read
        self.objects: dict[str, T] | None = None
        self.relisted = False
        self._name = name
        self._unseen: dict[str, T | None] = {}

    def take(self, full: bool) -> dict[str, T | None]:
        unseen, self._unseen, self.relisted = self._unseen, {}, False
        return {self._known_as(*each): each[1] for each in (self.objects or {}).items()} if full else unseen

    def relist(self, objects: dict[str, T]) -> None:
        self.objects, self.relisted = objects, True

    def change(self, key: str, now: T | None) -> bool:
        """Return whether it is news."""
        assert self.objects is not None
        if self.objects.get(key) == now:
            return False
        if now is None:
            self._unseen[self._known_as(key, self.objects.pop(key))] = None
        else:
            self._unseen[self._known_as(key, now)] = self.objects[key] = now
        return True

    def _known_as(self, key: str, item: T) -> str:
        return self._name(item) if self._name else key


class EventCache(ObjectCache[T]):
    """Reports a new list as changes, so that it causes no full sight.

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
    mirrors: tuple[ObjectCache[Any], ...],
    tell: Callable[[], None],
    field_selector: str = "",
) -> NoReturn:
    """`tell` is called at any news. Mirrors that share a watch change in the same instant."""

    def read(item: Json) -> list[Any]:
        return [mirror.read(item) for mirror in mirrors]

    def listed(objects: dict[str, list[Any]]) -> None:
        for index, mirror in enumerate(mirrors):
            mirror.relist({key: kept[index] for key, kept in objects.items() if kept[index] is not None})
        tell()

    def changed(key: str, kept: list[Any] | None) -> None:
        for index, mirror in enumerate(mirrors):
            if mirror.change(key, kept[index] if kept else None):
                tell()

    await Reflector(connection, path, read, listed, changed, field_selector).run()
