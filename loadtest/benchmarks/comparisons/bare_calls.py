"""The lower bound: one API call for each change, with no decision and no check."""

import asyncio
from collections.abc import Callable, Iterable

from loadtest.benchmarks.comparisons.watch import Watch
from loadtest.stack import manifests
from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.http.paths import deployment_path, pod_path
from sublet.adapters.cluster.kubernetes.write.limiter import CONCURRENT_CALLS


class BareCalls:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._connection = watch.connection
        self._namespace = watch.namespace
        # Without a limit, the client would spend its time on TLS handshakes.
        self._slots = asyncio.Semaphore(CONCURRENT_CALLS)

    async def create(self, deployment: str) -> None:
        """Create a Deployment with a scheduling gate and no replicas."""
        path = f"/apis/apps/v1/namespaces/{self._namespace}/deployments"
        await self._connection.request("POST", path, manifests.deployment(self._namespace, deployment))

    async def scale(self, deployment: str, replicas: int) -> None:
        path = f"{deployment_path(self._namespace, deployment)}/scale"
        await self._connection.patch(path, {"spec": {"replicas": replicas}})

    async def lift_gates(self, deployment: str, count: int, allowed: Callable[[], int] | None = None) -> None:
        """Ungate `count` pods, each as soon as it is seen.

        `allowed` returns how many may be ungated so far.
        """
        gated, lifted = self._watch.pods[deployment].gated, set[str]()

        def due() -> list[str]:
            return [*(gated - lifted)][: min(count, allowed() if allowed else count) - len(lifted)]

        async with asyncio.TaskGroup() as tasks:
            while len(lifted) < count:
                await self._watch.until(f"another pod of {deployment} can be let in", due)
                for pod in due():
                    lifted.add(pod)
                    tasks.create_task(self._lift(pod))

    async def evict(self, pods: Iterable[str]) -> None:
        await asyncio.gather(*map(self._evict, pods))

    async def _lift(self, pod: str) -> None:
        async with self._slots:
            await self._connection.patch(pod_path(self._namespace, pod), {"spec": {"schedulingGates": None}})

    async def _evict(self, pod: str) -> None:
        eviction: Json = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        async with self._slots:
            await self._connection.request("POST", f"{pod_path(self._namespace, pod)}/eviction", eviction)
