"""The same stage for both sides of the port: a namespace, nodes that only its pods use, and a watcher."""

import asyncio
import math
import secrets
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from loadtest.stack import manifests
from loadtest.stack.waiting import PATIENCE_S
from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.read.objects import read_deployment, read_pod, read_template
from sublet.adapters.cluster.kubernetes.read.requests import read_amounts
from sublet.controllers.framework.cluster import Admit, CreateJob, Evict, Identity, Node
from sublet.controllers.framework.constraints import HOSTNAME, Taint

KINDS = ("nodes", "pods", "deployments", "templates", "placeholders", "rejections", "warnings")


class World:
    """Each field of a delta has an attribute here, with what the watch has shown of this world, by name."""

    def __init__(self, cluster, namespace):
        self.cluster = cluster
        self.namespace = namespace
        self.selector = {"world": self.namespace}
        self.nodes, self.pods, self.deployments, self.templates = {}, {}, {}, {}
        self.placeholders, self.rejections, self.warnings = {}, {}, {}
        self.claims, self.budgets, self.outcomes = {}, {}, {}
        self.history = []
        """Every state that a pod was seen in."""
        self._seen = asyncio.Event()

    @asynccontextmanager
    async def watched(self):
        async with self.cluster.watch() as deltas:
            watcher = asyncio.create_task(self._follow(deltas))
            yield self
            watcher.cancel()
            with suppress(asyncio.CancelledError):
                await watcher

    async def _follow(self, deltas):
        async for delta in deltas:
            for kind in (*KINDS, "claims", "budgets"):
                known = {} if delta.full else getattr(self, kind)
                for key, item in getattr(delta, kind).items():
                    if key.startswith(self.namespace) or kind == "placeholders":
                        known[key.rpartition("/")[2]] = item
                setattr(self, kind, {name: item for name, item in known.items() if item})
            self.history += [pod for pod in delta.pods.values() if pod and pod.namespace == self.namespace]
            self.outcomes |= delta.outcomes
            self._seen.set()

    async def until(self, condition):
        try:
            async with asyncio.timeout(PATIENCE_S):
                while not (result := condition()):
                    self._seen.clear()
                    await self._seen.wait()
        except TimeoutError:
            raise AssertionError(f"It never came true of {self.deployments} and {self.pods}") from None
        return result

    def having(self, **fields):
        return [
            pod
            for _, pod in sorted(self.pods.items())
            if all(getattr(pod, name) == value for name, value in fields.items())
        ]

    async def exactly(self, count, **fields):
        await self.until(lambda: len(self.having(**fields)) == count)
        return self.having(**fields)

    async def node(self, cpu=8, labels=None, taints=(), **more):
        name = f"{self.namespace}-{secrets.token_hex(2)}"
        self._add_node(name, {"cpu": str(cpu), "pods": "110", **more}, self.selector | (labels or {}), taints)
        await self.until(lambda: name in self.nodes)
        return name

    async def deployment(self, replicas, name="worker", **options):
        options.setdefault("nodeSelector", self.selector)
        self._add_deployment(manifests.deployment(self.namespace, name, replicas, **options))
        await self.until(lambda: name in self.deployments)
        return await self.exactly(replicas, deployment=name)

    async def workers(self, count, **options):
        """Admitted and ready, on a node of their own."""
        node = await self.node()
        for pod in await self.deployment(count, **options):
            assert await self.admit(pod, node) == "done"
        return await self.exactly(count, ready=True)

    async def own_pod(self, name="own", **options):
        """A gated pod with no controller."""
        self._add_pod(manifests.pod(self.namespace, name, gated=True, nodeSelector=self.selector, **options))
        return await self.until(lambda: self.pods.get(name))

    async def template(self, **options):
        options.setdefault("nodeSelector", self.selector)
        self._add_template(manifests.pod_template(self.namespace, "big", **options))
        return await self.until(lambda: self.templates.get("big"))

    async def create_job(self, name="job", node=None, **fields):
        return await self.outcome(CreateJob(self.namespace, name, "big", "seat-1", node, **fields))

    async def running_job(self, **options):
        await self.template(**options)
        assert await self.create_job(node=await self.node(cpu=1)) == "done"
        [pod] = await self.exactly(1, ready=True)
        return pod

    async def outcome(self, call):
        return (await self.cluster.call(call)).outcome

    async def admit(self, pod, node, **fields):
        return await self.outcome(Admit(pod.namespace, pod.name, pod.uid, "seat-1", node, **fields))

    async def evict(self, pod, grace_s=30):
        return await self.outcome(Evict(pod.namespace, pod.name, pod.uid, grace_s))


class EmbeddedWorld(World):
    def __init__(self, cluster, namespace):
        super().__init__(cluster, namespace)
        self._simulated = cluster.simulated

    def _add_node(self, name, allocatable, labels, taints):
        labels = {HOSTNAME: name} | labels
        node = Node(name, read_amounts(allocatable), labels, tuple(Taint(**taint) for taint in taints))
        with self.cluster.changing() as now:
            self._simulated.put_node(node, now)

    def _add_deployment(self, manifest):
        if manifests.IGNORES_SIGTERM in manifest["spec"]["template"]["metadata"]["annotations"]:
            self._simulated.linger = lambda pod: math.inf
        with self.cluster.changing() as now:
            self._simulated.put_deployment(read_deployment(manifest), now)

    def _add_pod(self, manifest):
        manifest["metadata"]["uid"] = secrets.token_hex(4)
        with self.cluster.changing() as now:
            self._simulated.put_pod(read_pod(manifest), now)

    def _add_template(self, manifest):
        with self.cluster.changing() as now:
            self._simulated.put_template(read_template(manifest), now)

    def end(self, pod, outcome):
        with self.cluster.changing() as now:
            self._simulated.end(f"{pod.namespace}/{pod.name}", outcome, now)

    def kill_for_memory(self, pod):
        with self.cluster.changing() as now:
            self._simulated.kill_for_memory(f"{pod.namespace}/{pod.name}", now)

    def token(self, pod=None):
        bound = (pod.name, pod.uid) if pod else ()
        return self.cluster.issue_token(Identity(self.namespace, "default", *bound))

    def _change_node(self, name, **fields):
        with self.cluster.changing() as now:
            self._simulated.put_node(replace(self._simulated.nodes[name], **fields), now)

    def cordon(self, node, cordoned):
        self._change_node(node, cordoned=cordoned)

    def kill_node(self, node):
        self._change_node(node, down_since=time.time())

    def revive_node(self, node):
        self._change_node(node, down_since=None)

    def remove_node(self, node):
        with self.cluster.changing() as now:
            self._simulated.remove_node(node, now)

    def remove_deployment(self):
        with self.cluster.changing() as now:
            self._simulated.remove_deployment(f"{self.namespace}/worker", now)

    def crash(self, pod):
        with self.cluster.changing() as now:
            self._simulated.kill(f"{pod.namespace}/{pod.name}", now)

    def reject(self, pod):
        with self.cluster.changing() as now:
            self._simulated.reject(f"{pod.namespace}/{pod.name}", now)

    def protect_workers(self):
        for name in self.pods:
            self._simulated.protect(f"{self.namespace}/{name}", True)

    def start_endless_rollout(self):
        with self.cluster.changing() as now:
            self._simulated.put_deployment(replace(self.deployments["worker"], rolling=True), now)


class KubernetesWorld(World):
    def __init__(self, cluster, plane, namespace):
        super().__init__(cluster, namespace)
        self.plane = plane
        self.request = plane.admin.request
        self.apps = f"/apis/apps/v1/namespaces/{self.namespace}"
        self._own_nodes = set()
        plane.add_namespace(self.namespace)

    def clean_up(self):
        self.plane.remove_namespace(self.namespace)
        for node in self._own_nodes:
            self.plane.remove_node(node)

    def _add_node(self, name, allocatable, labels, taints):
        self.plane.add_node(name, allocatable, labels, taints)
        self._own_nodes.add(name)

    def _add_deployment(self, manifest):
        self.plane.create(manifest)

    _add_pod = _add_template = _add_deployment

    def end(self, pod, outcome):
        reason, code = {"succeeded": ("Completed", 0), "failed": ("Error", 1), "oom": ("OOMKilled", 137)}[
            outcome
        ]
        self._report_exit(pod, "Failed" if code else "Succeeded", "state", reason, code)

    def kill_for_memory(self, pod):
        self._report_exit(pod, "Running", "lastState", "OOMKilled", 137)

    def _report_exit(self, pod, phase, state, reason, code):
        end = {"reason": reason, "exitCode": code, "finishedAt": "2026-01-01T00:00:00Z"}
        status = {"phase": phase, "containerStatuses": [{"name": "worker", state: {"terminated": end}}]}
        self.request("PATCH", f"{self.path_of(pod)}/status", {"status": status})

    def token(self, pod=None, **spec):
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        return self.plane.token_for(self.namespace, "default", **spec)

    def cordon(self, node, cordoned):
        self.request("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": cordoned}})

    def kill_node(self, node):
        self.plane.kill_node(node)

    def revive_node(self, node):
        self.plane.revive_node(node)

    def remove_node(self, node):
        self._own_nodes.remove(node)
        self.plane.remove_node(node)

    def remove_deployment(self):
        self.request("DELETE", f"{self.apps}/deployments/worker")

    def crash(self, pod):
        self.request("PATCH", f"{self.path_of(pod)}/status", {"status": {"phase": "Failed"}})

    def reject(self, pod):
        status = {"phase": "Failed", "reason": "OutOfpods"}
        self.request("PATCH", f"{self.path_of(pod)}/status", {"status": status})

    def protect_workers(self, name="budget", max_unavailable=0):
        self.plane.create(manifests.disruption_budget(self.namespace, name, "worker", max_unavailable))
        # Until its controller has counted the pods, an eviction is told to come back later.
        path = f"/apis/policy/v1/namespaces/{self.namespace}/poddisruptionbudgets/{name}"
        self.poll(lambda: self.request("GET", path)["status"]["currentHealthy"] == len(self.pods))

    def start_endless_rollout(self):
        self.change_deployment({"template": {"spec": {"nodeSelector": {"no-such": "node"}}}})

    def change_deployment(self, spec):
        self.request("PATCH", f"{self.apps}/deployments/worker", {"spec": spec})

    def settled_deployment(self):
        def settled():
            found = self.request("GET", f"{self.apps}/deployments/worker")
            return found["status"].get("observedGeneration") == found["metadata"]["generation"]

        self.poll(settled)
        return self.request("GET", f"{self.apps}/deployments/worker")

    def replica_sets(self):
        """Replicas by name, once the Deployment's controller has had its say."""
        self.settled_deployment()
        items = self.request("GET", f"{self.apps}/replicasets")["items"]
        return {each["metadata"]["name"]: each["spec"]["replicas"] for each in items}

    def path_of(self, pod):
        return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"

    def poll(self, condition):
        self.plane.api_server.wait_until(condition, PATIENCE_S)


@asynccontextmanager
async def on_kubernetes(plane, kind=KubernetesWorld):
    namespace = f"test-{secrets.token_hex(4)}"
    async with KubernetesCluster(plane.kubeconfig, namespace=namespace) as cluster:
        world = kind(cluster, plane, namespace)
        try:
            async with world.watched():
                yield world
        finally:
            world.clean_up()
