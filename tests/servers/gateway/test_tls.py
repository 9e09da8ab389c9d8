"""A TLS connection holds large buffers, so it must be freed as it ends and not by the garbage collector."""

import asyncio
import gc
import socket
import ssl
import struct
from asyncio.sslproto import SSLProtocol
from contextlib import suppress

import pytest

from loadtest.stack.certificate import write_self_signed
from loadtest.stack.waiting import until
from sublet.cli.shared.tls import tls_context

TLS_HANDSHAKE = b"\x16"


def hangs_up(connection, trusting):
    connection.sendall(TLS_HANDSHAKE)


def resets(connection, trusting):
    connection.sendall(TLS_HANDSHAKE)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def speaks_no_tls_after_all(connection, trusting):
    connection.sendall(TLS_HANDSHAKE + b"GET /healthz HTTP/1.1\r\n\r\n")
    with suppress(ConnectionResetError):
        connection.recv(1)


def distrusts_the_certificate(connection, trusting):
    with pytest.raises(ssl.SSLCertVerificationError):
        ssl.create_default_context().wrap_socket(connection, server_hostname="127.0.0.1")


def only_shakes_hands(connection, trusting):
    trusting.wrap_socket(connection, server_hostname="127.0.0.1").close()


def asks(connection, trusting):
    with trusting.wrap_socket(connection, server_hostname="127.0.0.1") as secured:
        secured.sendall(b"GET /healthz HTTP/1.1\r\nHost: gateway\r\n\r\n")
        assert secured.recv(12) == b"HTTP/1.1 200"


def connections_in_memory():
    return sum(type(each) is SSLProtocol for each in gc.get_objects())


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    "caller", [hangs_up, resets, speaks_no_tls_after_all, distrusts_the_certificate, only_shakes_hands, asks]
)
async def test_a_connection_is_freed_however_it_ends(system, tmp_path, no_collector, caller, monkeypatch):
    write_self_signed(certificate := tmp_path / "cert.pem", key := tmp_path / "key.pem")
    await system.restart_gateway(tls=tls_context(certificate, key))
    trusting, before = ssl.create_default_context(cafile=certificate), connections_in_memory()

    made, begin = [], SSLProtocol.connection_made
    monkeypatch.setattr(SSLProtocol, "connection_made", lambda *args: made.append(begin(*args)))

    with socket.create_connection(("127.0.0.1", system.port)) as connection:
        await asyncio.to_thread(caller, connection, trusting)
        await until(lambda: made)

    await until(lambda: connections_in_memory() == before)
