"""Takes a database's URL apart, and adds the login from the Secret.

The client libraries never see the URL, because they accept options in it that open files and Unix sockets.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from sublet.adapters.sources import SourceError
from sublet.adapters.sources.secret import SourceSecret


@dataclass(frozen=True)
class DatabaseUrl:
    scheme: str
    host: str
    port: int
    database: str
    username: str | None
    password: str | None = field(repr=False)
    options: Mapping[str, str] = field(repr=False)

    @property
    def server(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_database_url(
    url: str, secret: SourceSecret, schemes: Sequence[str], default_port: int, options: Sequence[str]
) -> DatabaseUrl:
    """The errors quote nothing of the URL, since a misplaced password could be any part of it."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or default_port
        host.encode("idna")
    except ValueError:
        raise unusable_url("needs one valid host and port, and a percent-encoded password") from None
    if parts.scheme not in schemes:
        raise unusable_url("must begin with " + " or ".join(f"{scheme}://" for scheme in schemes))
    if not host or "%" in host or "," in host:
        raise unusable_url("needs one host, and cannot name a Unix socket")
    if "@" in parts.path + parts.fragment:
        raise unusable_url("needs a percent-encoded password")
    given = dict(parse_qsl(parts.query))
    if not dict(parse_qsl(parts.query, keep_blank_values=True)).keys() <= set(options):
        raise unusable_url(f"may have only the options {', '.join(options)}. Certificates go in the Secret")
    return DatabaseUrl(
        parts.scheme,
        host,
        port,
        unquote(parts.path.strip("/")),
        secret.get("username") or unquote(parts.username or "") or given.get("user"),
        secret.get("password") or unquote(parts.password or "") or given.get("password"),
        given,
    )


def unusable_url(problem: str) -> SourceError:
    return SourceError("SecretUnusable", f"the url {problem}")
