"""Apache Kafka on loopback in KRaft mode: one node or three, each both a broker and a controller."""

import base64
import socket
import struct
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from loadtest.stack.process import LOOPBACK, Server, ServerError, free_port
from loadtest.stack.servers.java import java

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
    # A topic that Sublet forgot to create should fail a test.
    "auto.create.topics.enable": "false",
    # One broker can hold only one replica.
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    # Let consumer groups form at once, and let members choose short session timeouts.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 100,
    # These are short because a restarted broker must wait until its old session has expired.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 3000,
    # The default buffer would take a quarter of the heap.
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,
}
REPLICATED = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    # Three partitions spread the group coordinators over the brokers.
    "offsets.topic.num.partitions": 3,
    # A restarted broker regains its partitions soon, so that the next fault hits a leader again.
    "leader.imbalance.check.interval.seconds": 10,
}


@dataclass(frozen=True)
class Kafka:
    bootstrap: str
    server: Server
    peers: Sequence[Server] = field(default=(), kw_only=True)
    """The other brokers."""

    def admit(self, prefix: str) -> list[str]:
        """Grant access to the installation with this topic prefix, and return the flags that it needs."""
        return [f"--kafka={self.bootstrap}"]


@contextmanager
def kafka(
    directory: Path,
    more_listeners: Mapping[str, str] = {},
    more_settings: Mapping[str, object] = {},
    formatting: Sequence[str] = (),
) -> Iterator[Kafka]:
    """A new, empty Kafka that keeps its data and its log in this directory."""
    listeners = {**_new_listeners(), **more_listeners}
    settings = {**more_settings, "controller.quorum.bootstrap.servers": listeners["CONTROLLER"]}
    with _node(
        "Kafka", directory, listeners, settings, [_new_cluster(), "--standalone", *formatting]
    ) as server:
        yield Kafka(listeners["PLAINTEXT"], server)


@contextmanager
def replicated_kafka(directory: Path) -> Iterator[Kafka]:
    """Start three nodes, of which any one may fail. Each gets a subdirectory."""
    nodes, cluster = {number: _new_listeners() for number in (1, 2, 3)}, _new_cluster()
    voters = ",".join(f"{number}@{listeners['CONTROLLER']}" for number, listeners in nodes.items())

    with ExitStack() as running:

        def start(number: int) -> Server:
            settings = {**REPLICATED, "node.id": number, "controller.quorum.voters": voters}
            node = _node(f"Kafka {number}", directory / str(number), nodes[number], settings, [cluster])
            return running.enter_context(node)

        # Start the nodes in parallel, because none is ready until a quorum is up.
        with ThreadPoolExecutor(len(nodes)) as threads:
            first, *peers = threads.map(start, nodes)
        yield Kafka(",".join(listeners["PLAINTEXT"] for listeners in nodes.values()), first, peers=peers)


def _new_listeners() -> dict[str, str]:
    return {name: f"{LOOPBACK}:{free_port()}" for name in ("PLAINTEXT", "CONTROLLER")}


def _new_cluster() -> str:
    return f"--cluster-id={base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip('=')}"


def _node(
    name: str,
    directory: Path,
    addresses: Mapping[str, str],
    more_settings: Mapping[str, object],
    formatting: Sequence[str],
) -> Server:
    """Format a node's storage, and return its server, which is not started yet."""
    listeners = ",".join(f"{listener}://{address}" for listener, address in addresses.items())
    settings = {
        **SETTINGS,
        "advertised.listeners": listeners,
        **more_settings,
        "listeners": listeners,
        "log.dirs": directory / "data",
    }
    directory.mkdir(parents=True, exist_ok=True)
    properties = directory / "server.properties"
    properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    _format_storage(properties, formatting)

    command, port = [*java("kafka.Kafka"), str(properties)], int(addresses["PLAINTEXT"].rpartition(":")[2])
    return Server(name, command, log=directory / "kafka.log", ready=lambda: _answers(port))


def _format_storage(properties: Path, options: Sequence[str]) -> None:
    arguments = ["format", f"--config={properties}", *options]
    result = subprocess.run([*java("kafka.tools.StorageTool"), *arguments], capture_output=True, text=True)
    if result.returncode:
        raise ServerError(f"Kafka could not format its storage:\n{result.stdout}{result.stderr}")


def _answers(port: int) -> bool:
    """Send an ApiVersions request, because the port opens well before the broker serves."""
    size, api_key, version, correlation_id, no_client_id = 10, 18, 0, 0, -1
    with socket.create_connection((LOOPBACK, port), timeout=1) as connection:
        connection.sendall(struct.pack(">ihhih", size, api_key, version, correlation_id, no_client_id))
        return bool(connection.recv(4096))
