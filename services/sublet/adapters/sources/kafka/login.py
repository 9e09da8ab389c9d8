"""The TLS and SASL settings that a source's Secret holds. Sublet's own Kafka settings are never used."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from sublet.adapters.bus.kafka.oauth import ClientCredentials
from sublet.adapters.bus.kafka.settings import Account, PasswordLogin, TokenLogin, security_options
from sublet.adapters.sources import SourceError
from sublet.adapters.sources.http import SourceHttp
from sublet.adapters.sources.secret import SourceSecret

_TOKEN_SERVER = "oauthTokenEndpointUri"
_TLS = {"enable": True, "true": True, "disable": False, "false": False}
_PASSWORD_MECHANISMS = {
    "plain": "PLAIN",
    "plaintext": "PLAIN",
    "scramsha256": "SCRAM-SHA-256",
    "scramsha512": "SCRAM-SHA-512",
}
"""By their names without dashes and underscores, so that Kafka's spellings and KEDA's both work."""


class SecretLogin:
    def __init__(self, secret: SourceSecret) -> None:
        self.sasl = _sasl(secret)
        self.options: dict[str, Any] = security_options(
            secret.tls() if _uses_tls(secret) else None, self.sasl
        )


def _uses_tls(secret: SourceSecret) -> bool:
    if (setting := secret.get("tls")) is None:
        return secret.has_tls
    if setting.lower() not in _TLS:
        raise SourceError("SecretUnusable", "the Secret's tls is neither enable nor disable")
    return _TLS[setting.lower()]


def _sasl(secret: SourceSecret) -> PasswordLogin | TokenLogin | None:
    if named := secret.get("sasl"):
        mechanism = named.lower().replace("-", "").replace("_", "")
    elif secret.get("token") or secret.get(_TOKEN_SERVER):
        mechanism = "oauthbearer"
    else:
        mechanism = "plain" if secret.get("username") or secret.get("password") else "none"
    if mechanism == "none":
        return None
    if mechanism == "oauthbearer":
        return TokenLogin(_tokens(secret))
    if mechanism not in _PASSWORD_MECHANISMS:
        message = "the Secret's sasl is not plain, scram-sha-256, scram-sha-512, oauthbearer or none"
        raise SourceError("SecretUnusable", message)
    return PasswordLogin(_PASSWORD_MECHANISMS[mechanism], _account(secret))


def _account(secret: SourceSecret) -> Account:
    return Account(secret.require("username"), secret.require("password"))


def _tokens(secret: SourceSecret) -> Callable[[], Awaitable[str]]:
    if secret.get(_TOKEN_SERVER):
        return _SecretsGrant(secret).token
    token = secret.require("token")

    async def fixed() -> str:
        return token

    return fixed


class _SecretsGrant(ClientCredentials):
    """Asks for tokens with the sources' HTTP client, since a Pool's author chose the server."""

    def __init__(self, secret: SourceSecret) -> None:
        # `ca.crt` is for the brokers, whose authority is seldom the token server's.
        trust = SourceSecret({"ca.crt": secret.get("oauthCa.crt") or ""})
        self._http = SourceHttp(secret.require(_TOKEN_SERVER), trust, logs_in=False)
        scope = " ".join((secret.get("scopes") or "").replace(",", " ").split())
        super().__init__(self._http.server, _account(secret), scope)

    async def post(self) -> bytes:
        form, headers = self.request()
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        async with self._http as http:
            answer = await http.request("POST", http.url, headers=headers, body=urlencode(form).encode())
        if answer.status != HTTPStatus.OK:
            message = f"{self.url} gave no token: status {answer.status}"
            raise SourceError("AccessDenied" if answer.status < 500 else "Unreachable", message)
        return answer.body
