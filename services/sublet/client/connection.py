"""HTTP calls to the gateway. Every call is idempotent, and is retried while the gateway is unavailable."""

import asyncio
import os
import random
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel

from sublet.api import exact_json, utf8
from sublet.api.envelope import is_traceparent
from sublet.api.gateway import DEFAULT_ADDRESS, Refusal
from sublet.client.errors import RefusedError, SubletError, UnavailableError
from sublet.client.options import Access
from sublet.client.trust_store import POD_CREDENTIALS, TrustStore

if TYPE_CHECKING:
    import aiohttp

Answer = TypeVar("Answer", bound=BaseModel)

LONG_POLL_S = 25
"""This is below the idle timeout of most proxies."""
POD_TOKEN_FILE = POD_CREDENTIALS / "token"

_RESPONSE_TIMEOUT_S = 20
"""This is added to a long poll's wait. The gateway's own timeout for the ledger is shorter."""
_CONNECT_TIMEOUT_S = 5
_MAX_BACKOFF_S = 1
_TRANSIENT_STATUSES = (429, 502, 503, 504)


class _UntrustedError(Exception):
    """The gateway's certificate is not signed by a CA that this client trusts."""


class Connection:
    def __init__(self, access: Access) -> None:
        self.url = _url(access.get("gateway") or os.environ.get("SUBLET_GATEWAY") or DEFAULT_ADDRESS)
        self._token_file = _token_file(access)
        self._trust = TrustStore(self.url, access.get("ca_file") or os.environ.get("SUBLET_CA_FILE"))
        self._has_been_answered = False
        self._patience_s = access.get("patience", 30)
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        session = self._session
        self._session = None
        self._trust.forget_event_loop()
        if session:
            await session.close()

    async def call(self, method: str, path: str, fields: BaseModel, expected: type[Answer]) -> Answer:
        answer = await self.poll(method, path, fields, expected)
        if answer is None:
            raise SubletError(f"{self.url} gave an empty answer. Is it a Sublet gateway?")
        return answer

    async def poll(self, method: str, path: str, fields: BaseModel, expected: type[Answer]) -> Answer | None:
        """Like `call`, but return `None` if a long poll ends with no result."""
        backoff_s = 0.05
        give_up_at = None
        while True:
            try:
                return self._read(*await self._send_reloading_ca(method, path, fields), expected)
            except UnavailableError:
                give_up_at = give_up_at or time.monotonic() + self._patience_s
                if time.monotonic() >= give_up_at:
                    raise
            # Add jitter, or all workers would reconnect to a restarted gateway at once.
            await asyncio.sleep(random.uniform(backoff_s / 2, backoff_s))
            backoff_s = min(backoff_s * 2, _MAX_BACKOFF_S)

    async def _send_reloading_ca(self, method: str, path: str, fields: BaseModel) -> tuple[int, bytes]:
        """Reload the CA once if the certificate is untrusted. No token is sent to an unverified server."""
        try:
            return await self._send(method, path, fields)
        except _UntrustedError:
            await self._trust.reload()
        try:
            return await self._send(method, path, fields)
        except _UntrustedError as error:
            # While a CA is being replaced, the gateways and their clients do not all learn of it at once.
            is_transient = self._has_been_answered or self._trust.is_published
            raise (UnavailableError if is_transient else SubletError)(str(error)) from None

    async def _send(self, method: str, path: str, fields: BaseModel) -> tuple[int, bytes]:
        # Importing this at the top would double the time and memory that a task's process needs to start.
        import aiohttp

        # Long polls hold their connections, so any limit would let them starve the other calls.
        self._session = self._session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        timeout_s = getattr(fields, "wait", 0) + _RESPONSE_TIMEOUT_S
        try:
            async with self._session.request(
                method,
                self.url + path,
                params=fields.model_dump(exclude_defaults=True) if method == "GET" else None,
                data=exact_json.dump_model(fields, exclude_defaults=True) if method == "POST" else None,
                headers={"Content-Type": "application/json", **self._authorization(), **_trace_headers()},
                timeout=aiohttp.ClientTimeout(total=timeout_s, connect=_CONNECT_TIMEOUT_S),
                allow_redirects=False,
                ssl=self._trust.context,
            ) as response:
                self._has_been_answered = True
                return response.status, await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            raise _UntrustedError(f"TLS with {self.url} has failed: {error.certificate_error}") from None
        except aiohttp.ClientSSLError as error:
            raise SubletError(f"TLS with {self.url} has failed: {error.__cause__ or error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise UnavailableError(f"No gateway answers at {self.url}: {_cause_of(error)}.") from None

    def _read(self, status: int, body: bytes, expected: type[Answer]) -> Answer | None:
        failure = UnavailableError if status in _TRANSIENT_STATUSES else SubletError
        try:
            if status in (200, 204):
                return expected.model_validate(exact_json.loads(body)) if status == 200 else None
            refusal = Refusal.model_validate_json(body)
        except ValueError:
            raise failure(f"{self.url} answered with status {status}, and not as a Sublet gateway.") from None
        if failure is UnavailableError:
            raise failure(refusal.message)
        raise RefusedError(refusal.reason, refusal.message)

    def _authorization(self) -> dict[str, str]:
        """Read the token for every call, since the kubelet replaces the file before the token expires."""
        if self._token_file is None:
            return {}
        try:
            token = utf8.decode(self._token_file.read_bytes()).strip()
        except utf8.NotUtf8Error as error:
            raise SubletError(f"{self._token_file}: {error}.") from None
        except OSError as error:
            raise SubletError(f"{self._token_file}: {error.strerror}.") from None
        if not (token and token.isascii() and token.isprintable()):
            raise SubletError(f"{self._token_file}: This should hold a token and nothing else.")
        return {"Authorization": f"Bearer {token}"}


def _trace_headers() -> dict[str, str]:
    """Propagate the application's current span, or else the one in which its process was started."""
    found = {"traceparent": os.environ.get("TRACEPARENT", "")}
    # An application that has not loaded OpenTelemetry has no span, and should not pay for loading it.
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(found)
    return found if is_traceparent(found["traceparent"]) else {}


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or "Timed out"


def _url(gateway: str) -> str:
    url = (gateway if "://" in gateway else f"http://{gateway}").rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise SubletError(f"{gateway!r} is not a gateway's URL, such as http://{DEFAULT_ADDRESS}.")


def _token_file(access: Access) -> Path | None:
    if named := access.get("token_file") or os.environ.get("SUBLET_TOKEN_FILE"):
        return Path(named)
    return POD_TOKEN_FILE if "KUBERNETES_SERVICE_HOST" in os.environ and POD_TOKEN_FILE.exists() else None
