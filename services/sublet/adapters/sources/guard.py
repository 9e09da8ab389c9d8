"""Keeps sources from connecting to link-local addresses, where clouds serve the node's own credentials.

Every asyncio client connects through its event loop's `sock_connect`, so the check is made there, on the
address that the socket gets. It therefore holds however the address was spelled, whatever DNS answered
earlier, and also for an address that a server advertised. A context variable limits the check to sources and
the tasks that they start, because Sublet's own login may need such an address.

Resolving a name and hashing a password block a thread, for as long as the server's owner likes. So the guard
also moves such calls off the loop's default executor, which has few threads and which all of Sublet needs.
"""

import asyncio
import errno
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Any
from weakref import WeakSet

from sublet.adapters.sources import SourceError

REMEMBERED_S = 30
"""How long a refusal explains failed readings. A client that backs off does not connect for each reading."""
MOST_THREADS = 4
"""How many blocking calls one client may have at once."""

_threads = ThreadPoolExecutor(1024, thread_name_prefix="source")
"""A thread is started only when none is idle."""

_CARRY_IPV4 = tuple(map(IPv6Network, ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96")))
"""The last 32 bits of these are an IPv4 address: mapped, compatible, translated, or behind NAT64."""

_current: ContextVar["AddressGuard | None"] = ContextVar("address_guard", default=None)
_guarded_loops: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


class AddressGuard:
    """The guard of one source's client."""

    def __init__(self) -> None:
        self.refused_at: float | None = None
        self.thread_turns = asyncio.Semaphore(MOST_THREADS)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Guard the block and every task that it starts. Enter it to open the client, and for each reading.

        A client takes a refusal for a failed connection, and may try the name's next address. If the block
        then fails for want of a connection, its error becomes `AddressForbidden`.
        """
        loop = asyncio.get_running_loop()
        if loop not in _guarded_loops:
            _check_connections(loop)
            _separate_threads(loop)
            _guarded_loops.add(loop)
        token = _current.set(self)
        try:
            yield
        except SourceError as error:
            is_recent = self.refused_at is not None and loop.time() - self.refused_at < REMEMBERED_S
            if is_recent and error.reason in ("Unreachable", "TimedOut", "Incomplete"):
                message = "the server has or advertises a link-local address, to which no source may connect"
                raise SourceError("AddressForbidden", message) from None
            raise
        finally:
            _current.reset(token)


def _check_connections(loop: asyncio.AbstractEventLoop) -> None:
    connect = loop.sock_connect

    async def checked(sock: socket.socket, address: Any) -> None:
        guard = _current.get()
        if guard is not None and sock.family in (socket.AF_INET, socket.AF_INET6):
            try:
                host = ip_address(address[0])
            except ValueError:
                # The loop would resolve this itself, after the check.
                address = (await loop.getaddrinfo(*address[:2], family=sock.family, type=sock.type))[0][4]
                host = ip_address(address[0])
            if _is_link_local(host):
                guard.refused_at = loop.time()
                raise OSError(errno.ENETUNREACH, "A source may not connect to a link-local address")
        await connect(sock, address)

    loop.sock_connect = checked  # type: ignore[method-assign]


def _separate_threads(loop: asyncio.AbstractEventLoop) -> None:
    run = loop.run_in_executor

    async def in_turn(turns: asyncio.Semaphore, call: Callable[..., Any], *arguments: Any) -> Any:
        await turns.acquire()
        running = run(_threads, call, *arguments)
        # A thread cannot be cancelled, so the turn lasts until the call ends.
        running.add_done_callback(lambda _: turns.release())
        running.add_done_callback(asyncio.Future.exception)
        return await asyncio.shield(running)

    def separated(executor: Executor | None, call: Callable[..., Any], *arguments: Any) -> Any:
        if executor is None and (guard := _current.get()):
            return loop.create_task(in_turn(guard.thread_turns, call, *arguments))
        return run(executor, call, *arguments)

    loop.run_in_executor = separated  # type: ignore[method-assign, assignment]


def _is_link_local(host: IPv4Address | IPv6Address) -> bool:
    if any(host in network for network in _CARRY_IPV4):
        host = IPv4Address(host.packed[-4:])
    return host.is_link_local
