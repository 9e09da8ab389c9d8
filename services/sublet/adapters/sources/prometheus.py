"""Asks Prometheus for one count."""

import math
from pathlib import Path
from typing import Any, Self

import aiohttp
import orjson

from sublet.adapters.credentials import CredentialError, Tls, read_secret

_TIMEOUT_S = 10
_LARGEST_COUNT = 2**53 - 1


class NoCountError(Exception):
    """A query gave no number that can be trusted. The text is one line, and stays the same while it lasts."""


class Prometheus:
    """Making one reads its files, and raises `CredentialError` if they are not fit."""

    def __init__(self, url: str, tls: Tls, token_file: Path | None = None) -> None:
        self._url, self._trust, self._token_file = url.rstrip("/"), tls.context(), token_file
        self._headers()

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def count(self, query: str) -> int:
        status, body = await self._ask(query)
        try:
            value = _value_in(orjson.loads(body))
        except (ValueError, LookupError, TypeError):
            raise NoCountError(f"{self._url} answered with status {status} and no result") from None
        except NoCountError as error:
            raise NoCountError(f"{query!r} {error}") from None
        # Up, because an average of 0.2 waiting tasks is not an empty queue.
        return math.ceil(value)

    async def _ask(self, query: str) -> tuple[int, bytes]:
        try:
            async with self._session.post(
                f"{self._url}/api/v1/query",
                data={"query": query},
                headers=self._headers(),
                ssl=self._trust,
                allow_redirects=False,
            ) as response:
                return response.status, await response.read()
        except CredentialError as error:
            raise NoCountError(error) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise NoCountError(f"{self._url} did not answer: {cause}") from None

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {read_secret(self._token_file)}"} if self._token_file else {}


def _value_in(answer: Any) -> float:
    match answer:
        case {"status": "error", "error": str(message)}:
            raise NoCountError(f"failed: {' '.join(message.split())}")
        case {"warnings": [str(message), *_]}:
            # It is how a federated store says that part of the data is missing.
            raise NoCountError(f"may be incomplete: {' '.join(message.split())}")
    match answer["data"]["resultType"], answer["data"]["result"]:
        case ("scalar", [_, text]) | ("vector", [{"value": [_, text]}]):
            value = float(text)
        case "vector", []:
            raise NoCountError("matches no series")
        case "vector", [_, _, *_]:
            raise NoCountError("gives several series: put sum() around it")
        case _:
            raise NoCountError("does not give a number")
    if math.isnan(value):
        raise NoCountError("gives NaN")
    if not 0 <= value <= _LARGEST_COUNT:
        raise NoCountError("is negative" if value < 0 else "is too large")
    return value
