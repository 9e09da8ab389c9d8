"""The sources' HTTP client. It trusts neither the address, which a Pool's author chose, nor the answer."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, Self

import aiohttp
import orjson
from yarl import URL

from sublet.adapters.sources import SourceError, SourceReason
from sublet.adapters.sources.secret import SourceSecret

MOST_ANSWER_BYTES = 4 * 2**20
"""The limit applies after decompression."""
MOST_UNFINISHED_BYTES = 8 * 2**20
"""The limit for all the answers that one client is still receiving. It does not apply to small ones."""
_SMALL_BYTES = 2**14

_REASONS: dict[int, SourceReason] = {401: "AccessDenied", 403: "AccessDenied", 404: "NotFound"}


class HttpAnswer(NamedTuple):
    server: str
    status: int
    body: bytes

    def __repr__(self) -> str:
        return f"HttpAnswer({self.server}, {self.status})"

    def json(self) -> Any:
        """Return the body of a successful answer, or raise the `SourceError` that the status means."""
        if self.status != HTTPStatus.OK:
            is_passing = self.status >= 500 or self.status == HTTPStatus.TOO_MANY_REQUESTS
            reason = _REASONS.get(self.status, "Unreachable" if is_passing else "InvalidAnswer")
            raise SourceError(reason, f"{self.server} answered with status {self.status}")
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError:
            raise SourceError("InvalidAnswer", f"the answer of {self.server} is not JSON") from None


class SourceHttp:
    """A client of one server. Use it in `async with`. The caller sets the time limit, by cancelling."""

    def __init__(self, url: str, secret: SourceSecret, *, logs_in: bool = True) -> None:
        """Pass `logs_in=False` to sign requests in another way than with a password or a token."""
        try:
            parsed = URL(url)
            self.server = str(parsed.origin())
        except ValueError:
            parsed = URL()
        if parsed.scheme not in ("http", "https"):
            raise SourceError("SecretUnusable", "the url is not like http://HOST:PORT or https://HOST:PORT")
        if re.search(r"//[^/?#]*[/?#].*@", url):
            # The part of the password before the slash would be taken for the host, and shown in messages.
            raise SourceError("SecretUnusable", "the url needs a percent-encoded password, and %40 for @")
        self.url = parsed.with_user(None)
        """The URL without its login."""
        self._unfinished_bytes = 0
        self._tls = secret.tls() if parsed.scheme == "https" else None
        self._headers = {"User-Agent": "sublet", **(_authorization(parsed, secret) if logs_in else {})}

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            # With a limit on connections, the requests that hang would hold up the others.
            connector=aiohttp.TCPConnector(ssl=self._tls or True, limit=0),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            trust_env=False,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self, method: str, url: URL, *, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> HttpAnswer:
        """Return the answer whatever its status, unless it is a redirect. Build `url` from `self.url`."""
        # The library's own messages can quote the answer, so none of them is passed on.
        try:
            async with self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False
            ) as response:
                return HttpAnswer(self.server, response.status, await self._body(response))
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it is not valid")
            message = f"the certificate of {self.server} is not trusted: {cause}"
            raise SourceError("Unreachable", message) from None
        except aiohttp.ClientPayloadError:
            raise SourceError("Incomplete", f"the answer of {self.server} is cut short or damaged") from None
        except aiohttp.ClientResponseError:
            raise SourceError("InvalidAnswer", f"the answer of {self.server} is not HTTP") from None
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise SourceError("Unreachable", f"cannot reach {self.server}: {_cause(error)}") from None

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
            raise SourceError(
                "InvalidAnswer", f"{self.server} answered with a redirect, which no source follows"
            )
        body = bytearray()
        try:
            async for chunk in response.content.iter_chunked(2**16):
                body += chunk
                self._unfinished_bytes += len(chunk)
                if len(body) > MOST_ANSWER_BYTES:
                    message = f"the answer of {self.server} is larger than {MOST_ANSWER_BYTES / 2**20:g} MiB"
                    raise SourceError("InvalidAnswer", message)
                if len(body) > _SMALL_BYTES and self._unfinished_bytes > MOST_UNFINISHED_BYTES:
                    raise SourceError("InvalidAnswer", f"{self.server} sends too many large answers at once")
        finally:
            self._unfinished_bytes -= len(body)
        return bytes(body)


def _authorization(url: URL, secret: SourceSecret) -> dict[str, str]:
    if (token := secret.get("token")) is not None:
        if not (token.isascii() and token.isprintable()):
            raise SourceError("SecretUnusable", "the Secret's token is not one line of ASCII")
        return {"Authorization": f"Bearer {token.removeprefix('Bearer ')}"}
    username, password = secret.get("username") or url.user, secret.get("password") or url.password
    if not username and not password:
        return {}
    login = f"{username or secret.require('username')}:{password or ''}"
    return {"Authorization": f"Basic {b64encode(login.encode()).decode()}"}


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError | aiohttp.InvalidURL | UnicodeError):
        return "its name does not resolve"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorError):
        return os.strerror(error.errno).lower() if error.errno else "no connection could be made"
    return "it closed the connection"
