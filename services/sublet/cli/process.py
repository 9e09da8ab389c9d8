"""The components of one `sublet run` process, and the order in which they start and stop."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from socket import socket
from ssl import SSLContext
from typing import TYPE_CHECKING

from sublet.controllers.framework.bus import Bus, BusError
from sublet.controllers.ledger.service import Ledger
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.dry_run import dry_run_context, relay_node_metrics
from sublet.runtime.policy_file import PolicyFile
from sublet.runtime.process import run_nested
from sublet.runtime.telemetry.monitoring import monitored
from sublet.runtime.telemetry.registry import MetricRegistry
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.topics import Topics, ensure_topics
from sublet.servers.failsafe.actuator_link import ActuatorLink

if TYPE_CHECKING:
    # These are imported late, to save the memory of the Kubernetes client in services that do not use it.
    from sublet.adapters.cluster.kubernetes import KubernetesCluster
    from sublet.servers.failsafe.service import Failsafe

log = logging.getLogger("sublet.failsafe")

_RECONNECT_AFTER_S = 2


@dataclass(frozen=True)
class GatewaySettings:
    tls: SSLContext | None
    listener: socket
    allow_plain_http: bool
    ca_file: Path | None
    ca_config_maps: tuple[tuple[str, str], ...]


@dataclass
class ServiceProcess:
    names: set[str]
    topic_prefix: str
    dry_run: bool
    skip_lost_records: bool
    policy_is_file: bool
    memory_limit: float
    policy: PolicyFile | None = None
    cluster: "KubernetesCluster | None" = None
    new_bus: Callable[[], AbstractAsyncContextManager[Bus]] | None = None
    gateway: GatewaySettings | None = None
    webhook: tuple[socket, SSLContext] | None = None
    probes: socket | None = None

    async def run(self) -> None:
        """Run until cancelled. The failsafe starts before Kafka is reached, and stops after the actuator."""
        async with AsyncExitStack() as stack:
            registry, started = await stack.enter_async_context(monitored(self.probes))
            if self.cluster:
                await stack.enter_async_context(self.cluster)
                await (self.cluster.ping() if "observer" in self.names else self.cluster.reach())
            failsafe = self._failsafe() if "failsafe" in self.names else None
            if self.new_bus is None:
                started.set()
            await run_nested(
                *(self._cluster_servers(self.cluster) if self.cluster else []),
                *([failsafe.run()] if failsafe else []),
                *([self._run_on_bus(failsafe, registry, started)] if self.new_bus else []),
            )

    async def _run_on_bus(
        self, failsafe: "Failsafe | None", registry: MetricRegistry | None, started: asyncio.Event
    ) -> None:
        last_error = ""
        while True:
            try:
                await self._connect_and_run(failsafe.link if failsafe else None, registry, started)
            except BusError as error:
                # Exit if Kafka is unreachable at the start, unless workloads depend on this failsafe.
                if started.is_set() or failsafe is None or not await failsafe.is_needed():
                    raise
                if last_error != (last_error := str(error)):
                    log.warning("%s Trying again, and replacing lost workers meanwhile.", last_error)
            await asyncio.sleep(_RECONNECT_AFTER_S)

    async def _connect_and_run(
        self, link: ActuatorLink | None, registry: MetricRegistry | None, started: asyncio.Event
    ) -> None:
        assert self.new_bus is not None
        async with self.new_bus() as bus:
            topics = Topics(self.topic_prefix)
            hooks = {"actuator": link.leading} if link else {}
            context = RuntimeContext(
                bus,
                topics,
                self.cluster,
                self.policy,
                self.skip_lost_records,
                registry=registry,
                while_leading={"ledger": self._limit_memory, **hooks},
            )
            context = await dry_run_context(context) if self.dry_run else context
            context = replace(context, topics=await ensure_topics(context.bus, topics))
            started.set()
            # The gateway stops first, so that a ledger in this process still answers while it drains.
            await run_nested(
                leadership.run(context, [each for each in SERVICES.values() if each.name in self.names]),
                *([relay_node_metrics(bus, context)] if self.dry_run else []),
                *([_serve_gateway(context, self.gateway)] if self.gateway else []),
            )

    @contextmanager
    def _limit_memory(self, ledger: Ledger, inbox: Inbox) -> Iterator[None]:
        ledger.budget.fit_into(self.memory_limit)
        yield

    def _cluster_servers(self, cluster: "KubernetesCluster") -> Iterator[Coroutine[None, None, None]]:
        if self.webhook:
            from sublet.servers.webhook.server import Hooks, serve

            yield serve(Hooks(cluster.connection, cluster.namespace), *self.webhook)
        if self.gateway and self.gateway.ca_file:
            from sublet.adapters.cluster.kubernetes.published_ca import publish_ca

            yield publish_ca(cluster.connection, self.gateway.ca_file, self.gateway.ca_config_maps)

    def _failsafe(self) -> "Failsafe":
        from sublet.servers.failsafe.service import Failsafe, installation_named

        assert self.cluster is not None
        installation = installation_named(self.topic_prefix)
        return Failsafe(
            self.cluster.connection, self.cluster.namespace, installation, not self.policy_is_file
        )


async def _serve_gateway(context: RuntimeContext, gateway: GatewaySettings) -> None:
    from sublet.servers.gateway.authentication import TokenReviewer
    from sublet.servers.gateway.ledger_client import LedgerClient
    from sublet.servers.gateway.server import serve

    assert context.cluster is not None
    await serve(
        LedgerClient(context.bus, context.topics),
        TokenReviewer(context.cluster.identify).authenticate,
        gateway.listener,
        gateway.tls,
        allow_plain_http=gateway.allow_plain_http,
        registry=context.registry,
    )
