"""Fetches tokens from an OAuth 2 server, with the client credentials grant."""

import asyncio
import base64
import math
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import aiohttp
import orjson

from sublet.adapters.bus.kafka.settings import Account
from sublet.adapters.credentials import CredentialError, Tls

_TIMEOUT_S = 4
_RENEW_AT_SHARE = 0.75
_ASSUMED_LIFETIME_S = 60
"""A server need not say how long its tokens last."""


@dataclass
class ClientCredentials:
    url: str
    account: Account
    scope: str | None = None
    ca_file: Path | None = None
    """This is trusted in addition to the system's CAs, since the server may be private or public."""
    _token: str = field(default="", init=False, repr=False)
    _renew_at: float = field(default=-math.inf, init=False)
    _expires_at: float = field(default=-math.inf, init=False)
    _renewing: asyncio.Lock = field(default_factory=asyncio.Lock, init=False, repr=False)

    async def token(self) -> str:
        clock = asyncio.get_running_loop().time
        async with self._renewing:
            if (began := clock()) >= self._renew_at:
                try:
                    self._token, lifetime_s = await self._fetch()
                except CredentialError:
                    # While the server is unreachable, the old token is used until it expires.
                    if clock() >= self._expires_at:
                        raise
                else:
                    self._renew_at = began + lifetime_s * _RENEW_AT_SHARE
                    self._expires_at = began + lifetime_s
            return self._token

    async def _fetch(self) -> tuple[str, float]:
        # The answer's body is never quoted: it may hold a token, or echo the secret.
        try:
            answer = orjson.loads(await self.post())
            token, lifetime_s = answer["access_token"], float(answer.get("expires_in", _ASSUMED_LIFETIME_S))
        except (ValueError, KeyError, TypeError):
            token = None
        if not (token and isinstance(token, str)):
            raise CredentialError(f"{self.url} did not answer with a token")
        return token, lifetime_s

    def request(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the form and the headers that ask for a token."""
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        pair = f"{quote(self.account.username, safe='')}:{quote(self.account.secret(), safe='')}"
        return form, {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}

    async def post(self) -> bytes:
        form, headers = self.request()
        trust = Tls(self.ca_file).context()
        trust.load_default_certs()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S), headers=headers) as session,
                session.post(self.url, data=form, ssl=trust, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise CredentialError(
                        f"{self.url} gave {self.account.username} no token: status {response.status}"
                    )
                return await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            raise CredentialError(f"{self.url} did not answer: {cause}") from None
