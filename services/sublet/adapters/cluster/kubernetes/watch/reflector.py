"""Lists one resource and then watches it, like client-go's Reflector. It lists again after 410 Gone."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Generic, NoReturn, TypeVar

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError, ignoring

T = TypeVar("T")

PAGE_SIZE = 500
PAGE_TIMEOUT_S = 30
WATCH_S = 30
"""The server is asked to end each watch this soon, so that a silent connection is known to be dead."""
_WATCH_MARGIN_S = 10
RESUME_AFTER_S = 0.1


@dataclass(eq=False)
class Reflector(Generic[T]):
    connection: ApiConnection
    path: str
    read: Callable[[Json], T | None]
    """Parses an object into what is cached of it. An object for which it returns `None` counts as deleted."""
    listed: Callable[[dict[str, T]], None]
    changed: Callable[[str, T | None], None]
    field_selector: str = ""
    label_selector: str = ""
    _version: str = field(default="", init=False)

    async def run(self) -> NoReturn:
        """Run until the API server cannot be reached or refuses a request, which raises `ClusterError`."""
        try:
            while True:
                with ignoring(HTTPStatus.GONE):
                    await self._list()
                    await self._keep_watching()
                await asyncio.sleep(RESUME_AFTER_S)
        finally:
            self.connection.throttle.resumed(self)

    def _selectors(self) -> dict[str, str]:
        return {"fieldSelector": self.field_selector, "labelSelector": self.label_selector}

    async def _keep_watching(self) -> NoReturn:
        while True:
            try:
                await self._watch()
                await asyncio.sleep(RESUME_AFTER_S)
            except StatusError as error:
                if error.code != HTTPStatus.TOO_MANY_REQUESTS:
                    raise
                # Resume the watch: a new list would only add to the load of an overloaded server.
                await self.connection.throttle.wait(self, error.retry_after_s)

    async def _list(self) -> None:
        objects: dict[str, T] = {}
        get = self.connection.get_through_throttling
        async for page in pages(get, self.path, **self._selectors()):
            self._version = page["metadata"]["resourceVersion"]
            for item in page["items"] or ():
                if (kept := self.read(item)) is not None:
                    objects[key_of(item)] = kept
        self.listed(objects)

    async def _watch(self) -> None:
        async with self.connection.stream(
            self.path,
            WATCH_S + _WATCH_MARGIN_S,
            watch="true",
            resourceVersion=self._version,
            allowWatchBookmarks="true",
            timeoutSeconds=str(WATCH_S),
            **self._selectors(),
        ) as batches:
            self.connection.throttle.resumed(self)
            async for batch in batches:
                for event in batch:
                    kind, item = event["type"], event["object"]
                    if kind == "ERROR":
                        raise StatusError(item["code"], item)
                    self._version = item["metadata"]["resourceVersion"]
                    if kind != "BOOKMARK":
                        self.changed(key_of(item), None if kind == "DELETED" else self.read(item))


async def pages(get: Callable[..., Awaitable[Json]], path: str, **query: str) -> AsyncIterator[Json]:
    """Yield the pages of a list. `get` is one of the connection's methods for a GET request."""
    while True:
        yield (page := await get(path, PAGE_TIMEOUT_S, limit=str(PAGE_SIZE), **query))
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token


def key_of(item: Json) -> str:
    metadata: dict[str, str] = item["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if "namespace" in metadata else metadata["name"]
