"""Sublet on the local stack, with topics, a namespace and nodes that no other installation shares."""

import math
import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.process import LOOPBACK, Server, ServerError, free_port
from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.kafka import Kafka
from loadtest.stack.servers.sublet import SUBLET, sublet_server
from sublet.controllers import wiring

SERVICES = tuple(wiring.SERVICES)

LABEL = "stack.sublet.dev/installation"
HEALTH = "SUBLET_HEALTH"
_PARTITIONS = 3
_NODE_CORES_PER_GRID_CORE = 1.5
"""The nodes have more cores than the grid's capacity, so that only Sublet enforces the capacity."""


@dataclass(frozen=True)
class Layout:
    reserved: Mapping[str, int]
    """Reserved cores by tenant, which add up to the capacity.

    Each has a same-named pool of 1-core workers.
    """
    grace_s: float
    kill_after_s: float = 30
    pod_options: Mapping[str, Any] = field(default_factory=dict)
    """Keywords for `manifests.template`."""
    pool_options: Mapping[str, Json] = field(default_factory=dict)
    """By tenant, more fields of its pool's spec."""
    own_topics: Sequence[str] = ()
    """The tenants that have a topic of their own."""
    processes: Sequence[Sequence[str]] = tuple((service,) for service in SERVICES)
    """The services that each process runs."""
    recorded: Sequence[str] = ("replica-change", "notice", "eviction", "task-ended", "dead-letter")
    balance: Json | None = None
    """The Grid's `spec.balance`."""
    monitored: bool = False
    """Whether each process serves its metrics, at the address that `HEALTH` has in its environment."""

    @property
    def capacity(self) -> int:
        return sum(self.reserved.values())

    @property
    def external_tenants(self) -> Sequence[str]:
        """The tenants that need a stand-in application with its own queue."""
        return list(self.reserved)

    def nodes(self, installation: str) -> Iterator[Mapping[str, str]]:
        """Yield the labels of each node."""
        for _ in range(
            math.ceil(self.capacity * _NODE_CORES_PER_GRID_CORE / int(manifests.ALLOCATABLE["cpu"]))
        ):
            yield {LABEL: installation}

    def allocatable(self) -> Mapping[str, str]:
        """What each node has."""
        return manifests.ALLOCATABLE

    def grids(self, installation: str) -> Iterator[Json]:
        yield document(
            "Grid",
            "main",
            capacity={"cpu": self.capacity},
            grace=self.grace_s,
            killAfter=self.kill_after_s,
            nodeSelector={LABEL: installation},
            balance=self.balance,
        )

    def tenants_and_pools(self, namespace: str) -> Iterator[Json]:
        for tenant, cores in self.reserved.items():
            yield document("Tenant", tenant, reserved={"cpu": cores}, ownTopic=tenant in self.own_topics)
            options = self.pool_options.get(tenant, {})
            yield document("Pool", tenant, namespace, tenant=tenant, targetRef={"name": tenant}, **options)

    def workloads(self, namespace: str) -> Iterator[Json]:
        for tenant in self.reserved:
            # The Deployment has no scheduling gate, as a team would write it. Sublet must add the gate.
            yield manifests.deployment(namespace, tenant, gated=False, **self.pod_options)


@dataclass(frozen=True)
class Installation:
    name: str
    """The installation's topic prefix, and also its namespace."""
    processes: Mapping[str, Server]
    """The process that runs each service. None is started yet."""
    flags: Sequence[str]
    """The flags with which another `sublet run` joins this installation."""


@contextmanager
def installed(kafka: Kafka, plane: ControlPlane, layout: Layout, directory: Path) -> Iterator[Installation]:
    """Create the topics, nodes and workloads. The policy file and the logs go in the directory."""
    name = f"sublet-{secrets.token_hex(4)}"
    directory.mkdir(parents=True, exist_ok=True)
    policy = directory / "policy.yaml"
    policy.write_text(yaml.safe_dump_all([*layout.grids(name), *layout.tenants_and_pools(name)]))
    bus = (f"--kafka={kafka.bootstrap}", f"--topic-prefix={name}")
    flags = (
        *kafka.admit(name),
        f"--topic-prefix={name}",
        f"--kubeconfig={plane.kubeconfig}",
        f"--policy={policy}",
    )
    _create_topics(bus)

    with ExitStack() as undo:
        undo.enter_context(nodes_and_namespace(plane, layout, name))
        for manifest in layout.workloads(name):
            plane.create(manifest)

        processes: dict[str, Server] = {}
        for services in layout.processes:
            process = sublet_server("run", *services, *flags, log=directory / f"{'+'.join(services)}.log")
            if layout.monitored:
                process.environment = new_health_address()
            undo.callback(process.kill)
            processes |= dict.fromkeys(services, process)
        yield Installation(name, processes, flags)


@contextmanager
def nodes_and_namespace(plane: ControlPlane, layout: Layout, name: str) -> Iterator[None]:
    with ExitStack() as undo:
        for number, labels in enumerate(layout.nodes(name)):
            plane.add_node(f"{name}-{number}", layout.allocatable(), labels)
            undo.callback(plane.remove_node, f"{name}-{number}")
        plane.add_namespace(name)
        undo.callback(plane.remove_namespace, name)
        yield


def new_health_address() -> dict[str, str]:
    return {HEALTH: f"{LOOPBACK}:{free_port()}"}


def _create_topics(bus: Sequence[str]) -> None:
    command = [*SUBLET, "topics", *bus, f"--partitions={_PARTITIONS}"]
    # Retry, because three brokers that have just started on a busy machine can miss the command's deadline.
    for _ in range(3):
        if not (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            return
    raise ServerError(f"Sublet could not create its topics:\n{result.stderr}")
