"""Checks the addresses that sources name, as far as their text shows. No name is resolved here.

A message never repeats an address, since a wrong one may hold a password.
"""

import re
from ipaddress import ip_address
from typing import Annotated

from pydantic import AfterValidator, Field

_SERVER = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
PASSWORD_IN_URL = r"^[^/]*//[^/]*:[^/]*@|[?&](ssl)?password="
"""The CRD uses this pattern too, so it must also be valid in RE2."""
HAS_PASSWORD = "holds a password. Put it in a Secret, and name that in secretRef"
NOT_SERVERS = "must be HOST:PORT, or several with commas"
IS_LINK_LOCAL = "is a link-local address, which no source may reach"


def _check_server(server: str, *, needs_port: bool = False) -> None:
    if (match := _SERVER.fullmatch(server)) is None or (needs_port and not match["port"]):
        raise ValueError(NOT_SERVERS if needs_port else "has no valid host")
    if match["port"] and not 0 < int(match["port"]) < 2**16:
        raise ValueError("has a port that is not between 1 and 65535")
    try:
        address = ip_address(match["v6"] or match["name"])
    except ValueError:
        return
    if (getattr(address, "ipv4_mapped", None) or address).is_link_local:
        raise ValueError(IS_LINK_LOCAL)


def _valid_servers(servers: str) -> str:
    for server in servers.split(","):
        _check_server(server.strip(), needs_port=True)
    return servers


class UrlRule:
    """Validates a URL with one of these schemes. The CRD has the same rule, with the same message."""

    def __init__(self, *schemes: str, advice: str = "") -> None:
        self.prefixes = tuple(f"{scheme}://" for scheme in schemes)
        self.wrong_scheme = f"must begin with {' or '.join(self.prefixes)}{advice}"

    def __call__(self, url: str) -> str:
        if re.search(PASSWORD_IN_URL, url):
            raise ValueError(HAS_PASSWORD)
        if not url.startswith(self.prefixes):
            raise ValueError(self.wrong_scheme)
        authority = re.split("[/?#]", url.partition("://")[2])[0]
        for server in authority.rpartition("@")[2].split(","):
            _check_server(server)
        return url


HTTP_URL = UrlRule("http", "https")
REDIS_URL = UrlRule("redis", "rediss")
POSTGRES_URL = UrlRule("postgresql", "postgres")
MANAGEMENT_URL = UrlRule("http", "https", advice=": it is the management API, usually on port 15672")

Servers = Annotated[str, Field(min_length=1, max_length=2048), AfterValidator(_valid_servers)]
