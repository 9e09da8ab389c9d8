"""All services and a gateway in the test's own loop. Pods exist, but nothing runs in them."""

import asyncio
import socket
from contextlib import asynccontextmanager

import aiohttp

from loadtest.stack.documents import document
from loadtest.stack.waiting import until
from sublet.adapters.bus.memory import MemoryBus
from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.policy import Policy
from sublet.client import AsyncClient
from sublet.controllers.framework.bus import BusError, Partition, Record
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.wiring import SERVICES
from sublet.runtime import leadership
from sublet.runtime.context import RuntimeContext
from sublet.runtime.framing import Unpacker
from sublet.runtime.telemetry.registry import MetricRegistry
from sublet.runtime.topics import Topics, ensure_topics
from sublet.runtime.wire import unwrap
from sublet.servers.gateway.authentication import TokenReviewer
from sublet.servers.gateway.ledger_client import LedgerClient
from sublet.servers.gateway.server import serve, url_of
from sublet.simulation.cluster_setup import populate_cluster


def pool(name, concurrency=1, minimum=1):
    worker = {"requests": {"cpu": 1}, "concurrency": concurrency}
    return document(
        "Pool",
        name,
        name,
        tenant=name,
        targetRef={"name": name},
        worker=worker,
        minReplicas=minimum,
        maxReplicas=1,
    )


def policy():
    """`a` and `duo` always have a worker. `guest` borrows the cores of `host`. `own` has its own queue."""
    terms = {"reserved": {"cpu": 1}, "submitters": ["office/portal"]}
    return Policy.model_validate(
        {
            "grids": [document("Grid", "main", grace="10m")],
            "tenants": [
                *(document("Tenant", name, queue="sublet", **terms) for name in ("a", "duo", "host")),
                document("Tenant", "guest", queue="sublet", submitters=terms["submitters"]),
                document("Tenant", "own", **terms),
            ],
            "pools": [
                pool("a"),
                pool("duo", 2),
                pool("own"),
                pool("host", minimum=0),
                pool("guest", minimum=0),
            ],
        }
    )


class TappedBus:
    """The gateway's side of the bus, which can fail or lose what is sent."""

    def __init__(self, bus):
        self._bus, self.requests, self.is_away, self.to_lose = bus, [], False, 0
        self.read, self.bounds, self.frames = bus.read, bus.bounds, []

    async def send(self, records):
        if self.is_away:
            raise BusError("The broker is away.")
        if self.to_lose:
            self.to_lose -= 1
            return []
        offsets = await self._bus.send(records)
        unpacker = Unpacker()
        for each, offset in zip(records, offsets, strict=True):
            record = Record(Partition(each.topic, each.partition), offset, 0, each.value, each.headers)
            if frame := unpacker.add(record):
                self.frames.append(unwrap(frame).items)
                self.requests += self.frames[-1]
        return offsets


class InProcessSystem:
    def __init__(self, context, session, folder):
        self.context, self.cluster, self.session, self.folder = context, context.cluster, session, folder
        self.bus, self.parts, self.port = TappedBus(context.bus), {}, 0
        self.client, self.registry = None, MetricRegistry(context.clock)
        self.identities = {name: Identity("office", name) for name in ("portal", "stranger")}

    async def identify(self, token):
        if pod := self.cluster.simulated.pods.get(token):
            return Identity(pod.namespace, pod.service_account, pod.name, pod.uid)
        return self.identities.get(token)

    def start(self, name):
        self.parts[name] = asyncio.create_task(leadership.run(self.context, [SERVICES[name]]))

    def start_gateway(self, tls=None, idle_s=0, allow_plain_http=False, **timing):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port, self.url = listener.getsockname()[1], url_of(listener, tls)
        ledger = LedgerClient(self.bus, self.context.topics, **timing)
        authenticate = TokenReviewer(self.identify).authenticate
        options = {"allow_plain_http": allow_plain_http, "idle_s": idle_s, "registry": self.registry}
        serving = serve(ledger, authenticate, listener, tls, **options)
        self.parts["gateway"] = asyncio.create_task(serving)

    async def stop(self, name):
        (part := self.parts.pop(name)).cancel()
        await asyncio.wait([part])
        if not part.cancelled():
            part.result()

    async def restart_gateway(self, **options):
        await self.stop("gateway")
        self.start_gateway(**options)

    async def call(self, route, token="portal", headers=(), **fields):
        method, path = route.split()
        async with self.session.request(
            method,
            self.url + path,
            headers={**({"Authorization": f"Bearer {token}"} if token else {}), **dict(headers)},
            **{"params" if method == "GET" else "json": fields},
        ) as response:
            return response.status, await response.json(content_type=None)

    async def as_worker(self, verb, **fields):
        return await self.call(
            f"POST /v1/leases/{verb}", "a/a-1", **{"tenant": "a", "worker": "a-1"} | fields
        )

    def asked(self, kind):
        return [request for request in self.bus.requests if isinstance(request.question, kind)]

    def access(self, token="portal"):
        file = self.folder / token.replace("/", "-")
        file.write_text(f"{token}\n")
        return {"gateway": self.url, "token_file": file}

    async def until_known(self, tenant, namespace=None):
        token = f"{namespace or tenant}/{tenant}-1"

        async def is_known():
            return (await self.call("GET /v1/worker", token))[0] == 200

        await until(is_known)


@asynccontextmanager
async def running_system(folder, rules=None):
    bus, cluster = MemoryBus(), EmbeddedCluster(SimulatedCluster(pod_start_s=0))
    with cluster.changing() as now:
        rules = populate_cluster(cluster.simulated, rules or policy(), now, node_per_grid=True)
    async with aiohttp.ClientSession() as session:
        system = InProcessSystem(
            RuntimeContext(bus, await ensure_topics(bus, Topics()), cluster, rules, heartbeat_s=0.2),
            session,
            folder,
        )
        try:
            for name in SERVICES:
                system.start(name)
            system.start_gateway()
            for each in rules.pools:
                if each.spec.min_replicas:
                    await system.until_known(each.spec.tenant, each.metadata.namespace)
            async with AsyncClient(**system.access()) as system.client:
                yield system
        finally:
            for name in reversed(list(system.parts)):
                await system.stop(name)
