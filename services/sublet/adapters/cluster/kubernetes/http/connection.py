"""Sends JSON requests to the API server, each with a timeout, and reports failures as one-line errors."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import aiohttp
import orjson

from sublet.adapters.cluster.kubernetes.http.credentials import Credentials, Login, Session, load_credentials
from sublet.adapters.cluster.kubernetes.http.throttling import Throttle
from sublet.controllers.framework.cluster import ClusterError

Json = dict[str, Any]

REQUEST_TIMEOUT_S = 10
SHORTEST_RETRY_S = 1
LONGEST_RETRY_S = 60


class StatusError(ClusterError):
    """An error status from the API server. For a 403, the message names the verb and the resource."""

    def __init__(self, code: int, status: Json, retry_after: str | None = None) -> None:
        self.code = code
        self.reason: str | None = status.get("reason")
        details = status.get("details") or {}
        # An error inside a watch has no Retry-After header, and gives the delay in its details.
        asked = retry_after or str(details.get("retryAfterSeconds"))
        asked_s = float(asked) if asked.isdecimal() else 0
        self.retry_after_s = min(max(asked_s, SHORTEST_RETRY_S), LONGEST_RETRY_S)
        self.budget_causes = [c for c in details.get("causes") or () if c.get("reason") == "DisruptionBudget"]
        sentences = [status.get("message"), *(cause.get("message") for cause in self.budget_causes)]
        message = " ".join(" ".join(filter(None, sentences)).split())
        super().__init__(f"Kubernetes answered {code}: {message}")


@contextmanager
def ignoring(*codes: HTTPStatus) -> Iterator[None]:
    """Like `contextlib.suppress`, for these status codes of the API server."""
    try:
        yield
    except StatusError as error:
        if error.code not in codes:
            raise


class ApiConnection:
    """Parses raw responses with orjson, because the client library's models cost five times as much."""

    def __init__(self, kubeconfig: Path | None, credentials: Credentials) -> None:
        self._host = str(credentials.configuration.host)
        self._login = Login(kubeconfig, credentials)
        self.throttle = Throttle()

    @classmethod
    async def open(cls, kubeconfig: Path | None) -> Self:
        return cls(kubeconfig, await load_credentials(kubeconfig))

    async def close(self) -> None:
        await self._login.close()

    async def get_through_throttling(self, path: str, timeout_s: float, **query: str) -> Json:
        """Like `get`, but waits and retries after every 429."""
        reader = object()
        try:
            while True:
                try:
                    return await self.get(path, timeout_s, **query)
                except StatusError as error:
                    if error.code != HTTPStatus.TOO_MANY_REQUESTS:
                        raise
                    await self.throttle.wait(reader, error.retry_after_s)
        finally:
            self.throttle.resumed(reader)

    async def get(self, path: str, timeout_s: float = REQUEST_TIMEOUT_S, **query: str) -> Json:
        return await self.request("GET", path, query=query, timeout_s=timeout_s)

    async def if_found(self, method: str, path: str, body: object = None) -> Json | None:
        """Like `request`, but returns `None` after a 404."""
        with ignoring(HTTPStatus.NOT_FOUND):
            return await self.request(method, path, body)
        return None

    async def patch(self, path: str, patch: Json | list[Json], **query: str) -> Json:
        """A list is sent as a JSON patch, and a mapping as a merge patch."""
        kind = "json-patch" if isinstance(patch, list) else "merge-patch"
        return await self.request("PATCH", path, patch, query=query, content_type=f"application/{kind}+json")

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
        timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> Json:
        with self._as_cluster_error(timeout_s):
            async with await self._send(method, path, query, body, content_type, timeout_s) as response:
                answer: Json = orjson.loads(await response.read())
                return answer

    @asynccontextmanager
    async def stream(
        self, path: str, timeout_s: float, **query: str
    ) -> AsyncIterator[AsyncIterator[list[Json]]]:
        """Yield the lines of a streamed response in batches. A broken connection ends the stream quietly."""
        with self._as_cluster_error(timeout_s):
            async with await self._send("GET", path, query, None, "application/json", timeout_s) as response:
                yield _batches(response)

    async def _send(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None,
        body: object,
        content_type: str,
        timeout_s: float,
    ) -> aiohttp.ClientResponse:
        async def send(session: Session) -> aiohttp.ClientResponse:
            headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "sublet"}
            if token := session.credentials.token:
                headers["Authorization"] = token.strip()
            response: aiohttp.ClientResponse = await session.client.request(
                method,
                self._host + path,
                query,
                headers,
                body,
                _preload_content=False,
                _request_timeout=timeout_s,
            )
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                async with response:
                    status = _status(await response.read())
                raise StatusError(response.status, status, response.headers.get("Retry-After"))
            return response

        session = await self._login.session()
        try:
            return await send(session)
        except StatusError as error:
            # A request that was not authenticated has changed nothing, so it is safe to repeat.
            if error.code == HTTPStatus.UNAUTHORIZED and (renewed := await self._login.renewed(session)):
                return await send(renewed)
            raise

    @contextmanager
    def _as_cluster_error(self, timeout_s: float) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise ClusterError(f"Kubernetes at {self._host} gave no answer in {timeout_s:g} s.") from error
        except (aiohttp.ClientError, OSError) as error:
            cause = " ".join(str(getattr(error, "os_error", error)).split())
            raise ClusterError(f"Cannot reach Kubernetes at {self._host}: {cause}") from error
        except orjson.JSONDecodeError as error:
            raise ClusterError(f"What answers at {self._host} is not a Kubernetes API server.") from error


async def _batches(response: aiohttp.ClientResponse) -> AsyncIterator[list[Json]]:
    rest = b""
    with suppress(aiohttp.ClientPayloadError, aiohttp.ClientOSError):
        async for chunk in response.content.iter_any():
            *lines, rest = (rest + chunk).split(b"\n")
            yield [orjson.loads(line) for line in lines if line]
            # Buffered chunks come without a wait, and a long backlog would starve every other task.
            await asyncio.sleep(0)


def _status(body: bytes) -> Json:
    """Throttling and proxies answer in plain text."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(status := orjson.loads(body), dict):
            return status
    try:
        return {"message": body.decode()[:200]}
    except UnicodeDecodeError:
        return {"message": "The answer is not UTF-8."}
