"""A source that counts a queue's tasks with instant queries to Prometheus."""

import math
from pathlib import Path
from typing import Any, Self

import aiohttp
import orjson

from sublet.adapters.credentials import CredentialError, Tls, read_secret
from sublet.adapters.sources import Reading, SourceError

_TIMEOUT_S = 10
_LARGEST_COUNT = 2**53 - 1


class PrometheusSource:
    """The constructor reads the credential files, and raises `CredentialError` if they cannot be used."""

    def __init__(
        self,
        url: str,
        waiting_query: str,
        running_query: str | None,
        tls: Tls,
        token_file: Path | None = None,
    ) -> None:
        self._url = url.rstrip("/")
        self._waiting_query = waiting_query
        self._running_query = running_query
        self._ssl_context = tls.context()
        self._token_file = token_file
        self._headers()

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def read(self) -> Reading:
        # In this order, a task that starts between the two queries is counted twice and not missed.
        waiting = await self._count(self._waiting_query)
        return Reading(waiting, await self._count(self._running_query) if self._running_query else None)

    async def _count(self, query: str) -> int:
        status, body = await self._post(query)
        try:
            value = _value_in(orjson.loads(body))
        except (ValueError, LookupError, TypeError):
            raise SourceError(
                "InvalidAnswer", f"{self._url} answered with status {status} and no result"
            ) from None
        except SourceError as error:
            raise SourceError("InvalidAnswer", f"{query!r} {error}") from None
        # Round up, because an average of 0.2 waiting tasks is not an empty queue.
        return math.ceil(value)

    async def _post(self, query: str) -> tuple[int, bytes]:
        try:
            async with self._session.post(
                f"{self._url}/api/v1/query",
                data={"query": query},
                headers=self._headers(),
                ssl=self._ssl_context,
                allow_redirects=False,
            ) as response:
                return response.status, await response.read()
        except CredentialError as error:
            raise SourceError("InvalidAnswer", str(error)) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise SourceError("InvalidAnswer", f"{self._url} did not answer: {cause}") from None

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {read_secret(self._token_file)}"} if self._token_file else {}


def _value_in(answer: Any) -> float:
    match answer:
        case {"status": "error", "error": str(message)}:
            raise SourceError("InvalidAnswer", f"failed: {' '.join(message.split())}")
        case {"warnings": [str(message), *_]}:
            # A federated store uses a warning to say that part of the data is missing.
            raise SourceError("InvalidAnswer", f"may be incomplete: {' '.join(message.split())}")
    match answer["data"]["resultType"], answer["data"]["result"]:
        case ("scalar", [_, text]) | ("vector", [{"value": [_, text]}]):
            value = float(text)
        case "vector", []:
            raise SourceError("InvalidAnswer", "matches no series")
        case "vector", [_, _, *_]:
            raise SourceError("InvalidAnswer", "gives several series: put sum() around it")
        case _:
            raise SourceError("InvalidAnswer", "does not give a number")
    if math.isnan(value):
        raise SourceError("InvalidAnswer", "gives NaN")
    if not 0 <= value <= _LARGEST_COUNT:
        raise SourceError("InvalidAnswer", "is negative" if value < 0 else "is too large")
    return value
