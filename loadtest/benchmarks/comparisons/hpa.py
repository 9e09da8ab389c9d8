"""The real HPA on an external metric, which is the length of a queue.

It has a head start: its metric is right the moment that the queue changes, with no scrape in between.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from loadtest.benchmarks.comparisons.testbed import HPA_CONTROLLER, Testbed
from loadtest.benchmarks.comparisons.watch import Watch
from loadtest.stack import manifests
from loadtest.stack.kubernetes.aggregated_api import aggregated_api
from loadtest.stack.kubernetes.control_plane import ControlPlane, controller_manager
from loadtest.stack.process import Server
from loadtest.stack.rigs.installation import Layout
from loadtest.stack.rigs.topics import Json
from sublet.adapters.cluster.kubernetes.read.objects import condition

Result = TypeVar("Result")

_API = "external.metrics.k8s.io/v1beta1"
_RESOURCES = ({"name": "*", "kind": "ExternalMetricValueList", "namespaced": True, "verbs": ["get"]},)
_AT_ONCE = {
    "stabilizationWindowSeconds": 0,
    "policies": [{"type": "Pods", "value": 10_000, "periodSeconds": 1}],
}
_PATIENCE_S = 120


@dataclass(frozen=True)
class Tuning:
    title: str
    sync_s: float
    behavior: Json | None = None


DEFAULTS = Tuning("The HPA's defaults", 15)
TUNED = Tuning("The HPA with a 100 ms sync", 0.1, {"scaleUp": _AT_ONCE, "scaleDown": _AT_ONCE})


@dataclass
class Hpas:
    """A set of HPAs. Each has a Deployment and a queue of the same name, and wants one worker per task."""

    tuning: Tuning
    controller: Server
    watch: Watch
    queues: dict[str, int]

    async def try_each(self, trial: Callable[[str], Awaitable[Result]]) -> list[Result]:
        """Run a trial on every HPA at once, timed so that the next sync is half a period away on average."""
        await asyncio.sleep(self.tuning.sync_s / len(self.queues) / 2)
        return await asyncio.gather(*map(trial, self.queues))

    def answer(self, path: str) -> Json | None:
        if (name := path.rpartition("/")[2]) not in self.queues:
            return None
        value = {
            "metricName": name,
            "timestamp": datetime.now(UTC).isoformat(),
            "value": str(self.queues[name]),
        }
        return {"kind": "ExternalMetricValueList", "apiVersion": _API, "metadata": {}, "items": [value]}


@asynccontextmanager
async def hpas(
    testbed: Testbed, layout: Layout, tuning: Tuning, names: Sequence[str], kubeconfig: Path | None = None
) -> AsyncIterator[Hpas]:
    """Yield once each HPA has one task and one worker, and the last has just read its metric.

    An HPA syncs a whole number of periods after its creation, so they are created evenly over one period.
    """
    plane = testbed.plane
    command = controller_manager(
        kubeconfig or plane.kubeconfig,
        f"--controllers={HPA_CONTROLLER}",
        f"--horizontal-pod-autoscaler-sync-period={tuning.sync_s}s",
    )
    log = testbed.directory / f"hpa-{tuning.sync_s:g}.log"
    controller = Server(
        "The HPA controller", command, log=log, ready=lambda: "Caches are synced" in log.read_text()
    )
    async with testbed.without_sublet(layout) as watch:
        made = Hpas(tuning, controller, watch, dict.fromkeys(names, 1))
        for name in names:
            plane.create(manifests.deployment(watch.namespace, name, 1, gated=False))
            await watch.until_running(name, 1)
        path = f"/apis/autoscaling/v2/namespaces/{watch.namespace}/horizontalpodautoscalers"
        with aggregated_api(plane, f"/apis/{_API}", _RESOURCES, made.answer), controller:
            began = time.monotonic()
            for number, name in enumerate(names):
                await asyncio.sleep(began + tuning.sync_s * number / len(names) - time.monotonic())
                plane.create(_manifest(watch.namespace, name, layout.capacity, tuning))
            await asyncio.to_thread(controller.wait_until, lambda: _are_active(plane, path), _PATIENCE_S)
            yield made
        # Delete the HPAs now: the namespace goes slowly, and the next controller must not find them.
        plane.admin.request("DELETE", path)


def _manifest(namespace: str, name: str, most: int, tuning: Tuning) -> Json:
    metric = {"metric": {"name": name}, "target": {"type": "AverageValue", "averageValue": "1"}}
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "maxReplicas": most,
            "metrics": [{"type": "External", "external": metric}],
            "behavior": tuning.behavior,
        },
    }


def _are_active(plane: ControlPlane, path: str) -> bool:
    return all(
        condition(each["status"], "ScalingActive").get("status") == "True"
        for each in plane.admin.request("GET", path)["items"]
    )
