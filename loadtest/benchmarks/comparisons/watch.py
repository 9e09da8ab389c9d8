"""Watches one namespace, and notes when a condition becomes true. Every comparison stops its clock by it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from loadtest.stack.kubelet.reconciler import keep_watching
from loadtest.stack.waiting import StalledError
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.names import ANCHORED
from sublet.adapters.cluster.kubernetes.read.objects import has_gate

_PATIENCE_S = 240


class Pods:
    """The names of one Deployment's pods, by state."""

    def __init__(self) -> None:
        self.all: set[str] = set()
        self.gated: set[str] = set()
        self.bound: set[str] = set()
        self.running: set[str] = set()
        self.protects_node: set[str] = set()

    def see(self, name: str, pod: Json | None) -> None:
        for names, belongs in (
            (self.all, pod),
            (self.gated, pod and has_gate(pod["spec"])),
            (self.bound, pod and pod["spec"].get("nodeName")),
            (self.running, pod and pod["status"]["phase"] == "Running"),
            (self.protects_node, pod and ANCHORED in pod["metadata"].get("annotations", {})),
        ):
            (names.add if belongs else names.discard)(name)


class Watch:
    def __init__(self, connection: ApiConnection, namespace: str) -> None:
        self.connection = connection
        self.namespace = namespace
        self.replicas: dict[str, int] = {}
        """Each Deployment's `spec.replicas`."""
        self.pods: defaultdict[str, Pods] = defaultdict(Pods)
        self._owners: dict[str, Pods] = {}
        self._awaited: dict[asyncio.Future[float], Callable[[], object]] = {}

    async def until(self, what: str, condition: Callable[[], object]) -> float:
        """Wait for the condition, and return the time of the change that made it true."""
        seen = asyncio.get_running_loop().create_future()
        self._awaited[seen] = condition
        self._check()
        try:
            return float(await asyncio.wait_for(seen, _PATIENCE_S))
        except TimeoutError:
            raise StalledError(f"Gave up waiting until {what}. The replicas are {self.replicas}.") from None
        finally:
            del self._awaited[seen]

    async def until_replicas(self, deployment: str, replicas: int) -> float:
        return await self.until(
            f"{deployment} has {replicas} replicas", lambda: self.replicas.get(deployment) == replicas
        )

    async def until_running(self, deployment: str, workers: int) -> float:
        """Wait until exactly this many pods run, and the Deployment has no other pod."""
        pods = self.pods[deployment]
        return await self.until(
            f"{workers} of {deployment} run", lambda: len(pods.running) == len(pods.all) == workers
        )

    async def run(self) -> None:
        await asyncio.gather(
            self._follow(f"/api/v1/namespaces/{self.namespace}/pods", self._see_pod),
            self._follow(f"/apis/apps/v1/namespaces/{self.namespace}/deployments", self._see_deployment),
        )

    async def _follow(self, path: str, see: Callable[[str, Json | None], None]) -> None:
        def changed(key: str, item: Json | None) -> None:
            see(key.partition("/")[2], item)
            self._check()

        await keep_watching(self.connection, path, changed)

    def _see_pod(self, name: str, pod: Json | None) -> None:
        if pod:
            self._owners[name] = self.pods[pod["metadata"]["labels"]["app"]]
        self._owners[name].see(name, pod)

    def _see_deployment(self, name: str, deployment: Json | None) -> None:
        self.replicas[name] = deployment["spec"]["replicas"] if deployment else 0

    def _check(self) -> None:
        for seen, condition in self._awaited.items():
            if not seen.done() and condition():
                seen.set_result(time.time())


@asynccontextmanager
async def watching(kubeconfig: Path, namespace: str) -> AsyncIterator[Watch]:
    watch = Watch(await ApiConnection.open(kubeconfig), namespace)
    try:
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(watch.run())
            yield watch
            following.cancel()
    finally:
        await watch.connection.close()
