"""Keeps the machine's other users out of an embedded run, whose tasks run as the user who started it."""

import os
import sys
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from weakref import WeakSet

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from sublet.servers.gateway.handler import refuse
from sublet.servers.gateway.refusals import RefusalError

KNOWS_CALLERS = sys.platform == "linux"
"""Only Linux shows which user owns each TCP socket, in /proc/net."""

_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_READINGS = 3
"""How often the tables are searched, since the kernel can skip a row while other sockets open and close."""
_ROOT = 0

Endpoint = tuple[IPv4Address | IPv6Address, int]


def only_for_owner() -> Middleware:
    """Middleware that admits only this process's user and root. Each connection is looked up once."""
    admitted: WeakSet[object] = WeakSet()

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        if (transport := request.transport) not in admitted:
            if transport is None or _caller_of(request) not in (os.geteuid(), _ROOT):
                message = "Tasks here run as the user who started this Sublet, so it serves no other user."
                return refuse(RefusalError("Forbidden", message))
            admitted.add(transport)
        return await handler(request)

    return middleware


def _caller_of(request: web.Request) -> int | None:
    ends = (request.get_extra_info(name) for name in ("peername", "sockname"))
    theirs, ours = (_endpoint(ip_address(host), port) for host, port, *_ in ends)
    return next((user for _ in range(_READINGS) for user in _users_of(theirs, ours)), None)


def _users_of(local: Endpoint, remote: Endpoint) -> Iterator[int]:
    port = f":{local[1]:04X} "
    for table in filter(Path.exists, _TABLES):
        for row in (line.split() for line in table.read_text(encoding="utf-8").splitlines() if port in line):
            # A socket that its process has closed has no inode, and may be listed as root's.
            if (_parsed(row[1]), _parsed(row[2])) == (local, remote) and row[9] != "0":
                yield int(row[7])


def _parsed(text: str) -> Endpoint:
    """The address is in hexadecimal, as 32-bit words of the machine's byte order."""
    host, port = text.split(":")
    words = (int(host[start : start + 8], 16) for start in range(0, len(host), 8))
    return _endpoint(ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words)), int(port, 16))


def _endpoint(host: IPv4Address | IPv6Address, port: int) -> Endpoint:
    """Unwraps an IPv4-mapped address, since Java reaches IPv4 addresses from an IPv6 socket."""
    return (isinstance(host, IPv6Address) and host.ipv4_mapped) or host, port
