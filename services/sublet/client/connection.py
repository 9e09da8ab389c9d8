"""HTTP calls to the gateway. Every call is idempotent, and is retried while the gateway is away or busy."""

import asyncio
import os
import random
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar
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
_TOO_MANY_REQUESTS = 429
_TRANSIENT_STATUSES = (_TOO_MANY_REQUESTS, 502, 503, 504)
_SERVER_ERRORS = range(500, 600)
_LONGEST_RETRY_AFTER_S = 60


class _HttpAnswer(NamedTuple):
    status: int
    body: bytes
    retry_after_s: float


class _UntrustedError(Exception):
    """The gateway's certificate is not signed by a CA that this client trusts."""


class Connection:
    def __init__(self, access: Access) -> None:
        self.url = _url(access.get("gateway") or os.environ.get("SUBLET_GATEWAY") or DEFAULT_ADDRESS)
        self._token_file = _token_file(access)
        self._trust = TrustStore(self.url, access.get("ca_file") or os.environ.get("SUBLET_CA_FILE"))
        self._has_been_answered = False
        self._patience_s = access.get("patience", 30)
        self._served_at: dict[str, float] = {}
        """By path, when a call last succeeded."""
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
        backoff_s, in_doubt = 0.05, False
        failing_since = None
        while True:
            try:
                answer = self._read(await self._send_reloading_ca(method, path, fields), expected)
            except SubletError as error:
                in_doubt = error.in_doubt = in_doubt or error.in_doubt
                failing_since = failing_since or time.monotonic()
                if error.retry_after:
                    # While this client's other calls get through, this one is only waiting for its turn.
                    failing_since = max(failing_since, self._served_at.get(path, 0))
                is_patient = time.monotonic() < failing_since + self._patience_s
                if not (isinstance(error, UnavailableError) and is_patient):
                    raise
                # Add jitter, or all workers would reconnect to a restarted gateway at once.
                pause_s = error.retry_after + random.uniform(backoff_s / 2, backoff_s)
            else:
                self._served_at[path] = time.monotonic()
                return answer
            await asyncio.sleep(pause_s)
            backoff_s = min(backoff_s * 2, _MAX_BACKOFF_S)

    async def _send_reloading_ca(self, method: str, path: str, fields: BaseModel) -> _HttpAnswer:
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

    async def _send(self, method: str, path: str, fields: BaseModel) -> _HttpAnswer:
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
                retry_after_s = _seconds_in(response.headers.get("Retry-After", ""))
                return _HttpAnswer(response.status, await response.read(), retry_after_s)
        except aiohttp.ClientConnectorCertificateError as error:
            raise _UntrustedError(f"TLS with {self.url} has failed: {error.certificate_error}") from None
        except aiohttp.ClientSSLError as error:
            raise SubletError(f"TLS with {self.url} has failed: {error.__cause__ or error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            failure = UnavailableError(f"No gateway answers at {self.url}: {_cause_of(error)}.")
            never_sent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            failure.in_doubt = not isinstance(error, never_sent)
            raise failure from None

    def _read(self, answer: _HttpAnswer, expected: type[Answer]) -> Answer | None:
        status, body, retry_after_s = answer
        is_transient = status in _TRANSIENT_STATUSES
        error: SubletError
        try:
            if status in (200, 204):
                return expected.model_validate(exact_json.loads(body)) if status == 200 else None
            refusal = Refusal.model_validate_json(body)
        except ValueError:
            message = f"{self.url} answered with status {status}, and not as a Sublet gateway."
            error = (UnavailableError if is_transient else SubletError)(message)
        else:
            error = RefusedError(refusal.reason, refusal.message)
            if is_transient:
                error = UnavailableError(str(error) if status == _TOO_MANY_REQUESTS else refusal.message)
        error.retry_after, error.in_doubt = retry_after_s, status in _SERVER_ERRORS
        raise error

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


def _seconds_in(retry_after: str) -> float:
    """The gateway always gives seconds. If a proxy gives a date, the usual back-off applies."""
    return min(float(retry_after), _LONGEST_RETRY_AFTER_S) if retry_after.isdecimal() else 0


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
