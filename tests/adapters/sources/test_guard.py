"""The address guard. The resolver and `connect` are fakes, so not even a broken guard can send a packet."""

import asyncio
import errno
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from ipaddress import ip_address

import pytest
from aiokafka.protocol.admin import ApiVersionResponse_v0
from aiokafka.protocol.coordination import FindCoordinatorResponse_v1
from aiokafka.protocol.metadata import MetadataResponse_v4

from sublet.adapters.sources import SourceError, guard, source_class
from sublet.adapters.sources.guard import AddressGuard
from sublet.adapters.sources.secret import SourceSecret
from sublet.api.policy.sources import SourceSpec

LINK_LOCAL = "169.254.0.7"


class FakeNetwork:
    def __init__(self):
        self.names, self.dialled = {}, []
        self.own_server = None
        """The one address, on loopback, that is really connected to."""
        self._parse = socket.getaddrinfo

    def resolve(self, host, port, family=0, type=0, proto=0, flags=0):  # noqa: A002
        addresses = self.names.get(host, [host])
        return [
            found
            for each in addresses
            for found in self._parse(each, port, 0, type, 0, socket.AI_NUMERICHOST)
        ]

    def connect(self, sock, address):
        if address == self.own_server:
            return socket.SocketType.connect(sock, address)
        self.dialled.append(address[0])
        raise OSError(errno.ECONNREFUSED, "Connection refused")


@pytest.fixture(autouse=True)
def network(monkeypatch):
    network = FakeNetwork()

    class FakeSocket(socket.socket):
        def connect(self, address):
            network.connect(self, address)

        connect_ex = connect

        def __init__(self, family=socket.AF_INET, *arguments, **options):
            # The machine may have no IPv6.
            super().__init__(socket.AF_INET if family == socket.AF_INET6 else family, *arguments, **options)
            self._family = family

        family = property(lambda self: self._family)

    monkeypatch.setattr(socket, "getaddrinfo", network.resolve)
    monkeypatch.setattr(socket, "socket", FakeSocket)
    return network


async def dial(host):
    try:
        await asyncio.open_connection(host, 9)
    except OSError:
        raise SourceError("Unreachable", "no connection") from None


async def reason_of(work, own=None):
    with pytest.raises(SourceError) as raised, (own or AddressGuard()).active():
        await work
    return raised.value.reason


@pytest.mark.parametrize(
    "host",
    [
        *(
            LINK_LOCAL,
            "2851995655",
            "0xa9fe0007",
            "0251.0376.0.7",
            "169.254.7",
            "fe80::7",
            "FEBF::7",
            "fe80::7%1",
        ),
        *("::ffff:169.254.0.7", "::ffff:a9fe:7", "::169.254.0.7", "::ffff:0:a9fe:7", "64:ff9b::a9fe:7"),
    ],
)
async def test_a_link_local_address_is_refused_however_it_is_spelled(network, host):
    assert await reason_of(dial(host)) == "AddressForbidden"
    assert network.dialled == []


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "::1", "10.0.0.7", "169.255.0.7", "fd00::a9fe:7", "::ffff:a00:7"]
)
async def test_any_other_address_is_allowed(network, host):
    assert await reason_of(dial(host)) == "Unreachable"
    assert list(map(ip_address, network.dialled)) == [ip_address(host)]


async def test_a_name_is_checked_at_each_connection_and_its_other_addresses_are_tried(network):
    own = AddressGuard()
    network.names["queue.test"] = ["10.0.0.7"]
    assert await reason_of(dial("queue.test"), own) == "Unreachable"
    network.names["queue.test"] = [LINK_LOCAL, "10.0.0.8"]
    assert await reason_of(dial("queue.test"), own) == "AddressForbidden"
    assert network.dialled == ["10.0.0.7", "10.0.0.8"]


async def test_a_name_that_reaches_the_socket_unresolved_is_checked_too(network):
    network.names["queue.test"] = [LINK_LOCAL]
    with AddressGuard().active(), socket.socket() as sock, pytest.raises(OSError, match="link-local"):
        await asyncio.get_running_loop().sock_connect(sock, ("queue.test", 9))
    assert network.dialled == []


async def test_a_clients_background_task_stays_guarded_and_explains_failures_for_a_while(
    network, monkeypatch
):
    own = AddressGuard()
    with own.active():
        background = asyncio.create_task(dial(LINK_LOCAL))
    with suppress(SourceError):
        await background
    assert network.dialled == []

    assert await reason_of(dial("10.0.0.7"), own) == "AddressForbidden"
    assert await reason_of(dial("10.0.0.7")) == "Unreachable"
    monkeypatch.setattr(guard, "REMEMBERED_S", 0)
    assert await reason_of(dial("10.0.0.7"), own) == "Unreachable"


async def test_sublets_own_connections_are_left_alone(network):
    await reason_of(dial(LINK_LOCAL))
    with suppress(SourceError):
        await dial(LINK_LOCAL)
    assert network.dialled == [LINK_LOCAL]


QUEUES = {
    "kafka": {"servers": "queue.test:9", "group": "g", "topics": ["t"]},
    "redis": {"url": "redis://queue.test", "list": "q"},
    "rabbitmq": {"url": "http://queue.test", "queue": "q"},
    "sqs": {"queueUrl": "http://queue.test/123456789012/q", "region": "eu-west-1"},
    "postgres": {"url": "postgresql://app@queue.test/app", "query": "select 1"},
    "prometheus": {"url": "http://queue.test", "waiting": "q"},
}


async def read(kind, fields):
    queue = SourceSpec.model_validate({kind: fields}).queue
    secret = SourceSecret({"accessKeyId": "a", "secretAccessKey": "b"})
    async with source_class(kind)(queue, secret) as source:
        await source.read(queue)


@pytest.mark.parametrize("kind", QUEUES)
async def test_every_source_connects_through_the_guard(network, kind):
    network.names["queue.test"] = [LINK_LOCAL]
    assert await reason_of(read(kind, QUEUES[kind])) == "AddressForbidden"
    assert network.dialled == []


async def test_an_address_that_a_kafka_broker_advertises_is_refused(network):
    topics = [(0, "t", False, [(0, 0, 1, [1], [1])])]
    responses = (
        ApiVersionResponse_v0(0, [(3, 4, 4), (10, 1, 1)]),
        MetadataResponse_v4(0, [(1, LINK_LOCAL, 9, None)], "cluster", 1, topics),
        FindCoordinatorResponse_v1(0, 0, None, 1, LINK_LOCAL, 9),
    )
    by_key = {each.API_KEY: each.encode() for each in responses}

    async def broker(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError):
            while request := await reader.readexactly(int.from_bytes(await reader.readexactly(4))):
                frame = request[4:8] + by_key[int.from_bytes(request[:2])]
                writer.write(len(frame).to_bytes(4) + frame)

    async with await asyncio.start_server(broker, "127.0.0.1", 0) as server:
        network.own_server = server.sockets[0].getsockname()
        fields = QUEUES["kafka"] | {"servers": f"127.0.0.1:{network.own_server[1]}"}
        assert await reason_of(read("kafka", fields)) == "AddressForbidden"
    assert network.dialled == []


async def test_look_ups_that_hang_hold_few_threads_and_none_that_others_need(network, monkeypatch):
    loop, over, hanging = asyncio.get_running_loop(), threading.Event(), []
    loop.set_default_executor(ThreadPoolExecutor(1))
    network.names["quick.invalid"] = ["127.0.0.1"]

    def resolve(host, *arguments):
        if host == "slow.invalid":
            hanging.append(host)
            over.wait()
        return network.resolve(host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    try:
        with AddressGuard().active():
            for _ in range(3 * guard.MOST_THREADS):
                with suppress(TimeoutError):
                    await asyncio.wait_for(loop.getaddrinfo("slow.invalid", 9), 0.005)
        assert await asyncio.wait_for(loop.getaddrinfo("quick.invalid", 9), 5)
        with AddressGuard().active():
            assert await asyncio.wait_for(loop.getaddrinfo("quick.invalid", 9), 5)
        assert len(hanging) <= guard.MOST_THREADS
    finally:
        over.set()
