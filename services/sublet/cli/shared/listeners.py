"""Listening sockets. A command binds its ports first, so that a clash fails at once."""

import os
from socket import AF_INET, AF_INET6, create_server, has_dualstack_ipv6, socket
from typing import NamedTuple

from sublet.cli.shared.errors import CommandError


class Address(NamedTuple):
    host: str
    """An empty host means every address, in both IPv4 and IPv6."""
    port: int


def address(text: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8470, or :8470 for every address")
    return Address(host.strip("[]"), int(port))


def bind(where: Address, flag: str = "--listen") -> socket:
    try:
        if not where.host and has_dualstack_ipv6():
            return create_server(where, family=AF_INET6, dualstack_ipv6=True)
        return create_server(where, family=AF_INET6 if ":" in where.host else AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "There is no such host"
        raise CommandError(f"Cannot listen on {where.host}:{where.port}: {cause}. See {flag}.") from None
