"""A rig for tests of holds. Its only schedulable nodes are those that a test adds."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.admin import RefusalError
from loadtest.stack.process import LOOPBACK, free_port
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.own_queue import OwnQueueRig
from loadtest.stack.rigs.rig import running_rig
from loadtest.stack.servers.sublet import SUBLET, gateway
from sublet.client import AsyncClient

TOKEN, LOCK = "sublet.dev/token", "status-taint.cluster-autoscaler.kubernetes.io/sublet-hold"
"""Spelt out, since operators type them: a change to either must fail a test."""
ON_THE_HOST = {"requests": {"cpu": "1m"}, "tolerations": [{"key": TOKEN, "operator": "Exists"}]}


@dataclass(frozen=True, kw_only=True)
class HoldsLayout(Layout):
    """The tasks of `a` are shell scripts, and its pool `db` has a token. `b` has its own queue."""

    gateway: str
    external_tenants = ("b",)

    def tenants_and_pools(self, namespace):
        own_queue = {"queue": "sublet", "lease": 10, "submitters": [f"{namespace}/portal"]}
        yield document("Tenant", "a", reserved={"cpu": self.reserved["a"]}, **own_queue)
        yield document("Tenant", "b", reserved={"cpu": self.reserved["b"]})
        yield document("Pool", "db", namespace, tenant="a", targetRef={"name": "db"}, token="db", idleAfter=1)
        for name in "ab":
            yield document("Pool", name, namespace, tenant=name, targetRef={"name": name})

    def workloads(self, namespace):
        worker = {"command": [*SUBLET, "worker", "--", "sh"], "environment": {"SUBLET_GATEWAY": self.gateway}}
        yield manifests.core_object("ServiceAccount", namespace, "portal")
        yield manifests.deployment(namespace, "a", **worker)
        yield manifests.deployment(namespace, "db", **worker)
        yield manifests.deployment(namespace, "b")


class HoldsRig:
    def __init__(self, queue_rig, client):
        self.rig = queue_rig.rig
        self.plane = queue_rig.plane
        self.events_of = queue_rig.events_of
        self.client = client
        self.until = self.rig.until
        self.name = self.rig.installation.name
        roomy = self.plane.admin.request(
            "PATCH", f"/api/v1/nodes/{self.name}-0", {"spec": {"unschedulable": True}}
        )
        self._labels = roomy["metadata"]["labels"]

    @contextmanager
    def node(self, title, cpu, token=None):
        name = f"{self.name}-{title}"
        labels = self._labels | {"kubernetes.io/hostname": name} | ({TOKEN: token} if token else {})
        taints = [{"key": TOKEN, "value": token, "effect": "NoSchedule"}] if token else []
        self.plane.add_node(name, manifests.ALLOCATABLE | {"cpu": cpu}, labels, taints)
        try:
            yield name
        finally:
            with suppress(RefusalError):  # The test may have removed it.
                self.plane.remove_node(name)

    def is_locked(self, node):
        taints = self.plane.admin.request("GET", f"/api/v1/nodes/{node}")["spec"].get("taints", ())
        return LOCK in (taint["key"] for taint in taints)

    def pods_on(self, node):
        pods = self.plane.admin.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={node}")["items"]
        return {pod["metadata"]["name"] for pod in pods}

    def add_foreign_pod(self, name, node):
        selector = {"kubernetes.io/hostname": node}
        self.plane.create(manifests.pod(self.name, name, nodeSelector=selector, **ON_THE_HOST))

    def remove_pod(self, name):
        path = f"/api/v1/namespaces/{self.name}/pods/{name}"
        self.plane.admin.request("DELETE", path, {"gracePeriodSeconds": 0})

    def add_daemon(self, node):
        selector = {"kubernetes.io/hostname": node}
        daemon = manifests.deployment(self.name, "daemon", gated=False, nodeSelector=selector, **ON_THE_HOST)
        del daemon["spec"]["replicas"]
        self.plane.create(daemon | {"kind": "DaemonSet"})

    def states_of(self, task):
        """After a crash, an event may come twice."""
        return list(dict.fromkeys(each["state"] for each in self.events_of("hold", task)))

    async def until_free(self, node, task):
        await self.until(f"{task} is released", lambda: "released" in self.states_of(task))
        await self.until(f"{node} has no lock", lambda: not self.is_locked(node))


@asynccontextmanager
async def _installed(kafka, plane, directory):
    port = free_port()
    layout = HoldsLayout(
        reserved={"a": 4, "b": 4},
        grace_s=60,
        processes=[["reserver"], [service for service in SERVICES if service != "reserver"]],
        recorded=("hold", "notice", "task-placed", "task-started"),
        gateway=f"http://{LOOPBACK}:{port}",
    )
    async with running_rig(kafka, plane, layout, directory) as rig:
        with gateway(port, *rig.installation.flags, directory=directory) as server:
            queue_rig = OwnQueueRig(rig, plane, server, layout.gateway)
            async with AsyncClient(
                gateway=queue_rig.url, token_file=queue_rig.token_file("portal")
            ) as client:
                yield HoldsRig(queue_rig, client)


@asynccontextmanager
async def shared_holds_rig(kafka, plane, directory):
    """Run the rig in its own task, because a fixture's setup and teardown run in different tasks."""
    ready, done = asyncio.Future(), asyncio.Event()

    async def keep():
        async with _installed(kafka, plane, directory) as grid:
            ready.set_result(grid)
            await done.wait()

    keeping = asyncio.create_task(keep())
    await asyncio.wait([ready, keeping], return_when="FIRST_COMPLETED")
    try:
        yield (ready if ready.done() else keeping).result()
    finally:
        done.set()
        await keeping
