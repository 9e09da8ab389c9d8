"""Stands in for metrics-server. A node's usage is the sum over the pods that are running on it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import partial

from loadtest.stack.kubernetes.aggregated_api import aggregated_api
from loadtest.stack.kubernetes.control_plane import ControlPlane
from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.http.paths import METRICS_PATH, NODES_PATH

Meter = Callable[[Json], float]
"""Returns the cores that a running pod uses."""

_RESOURCES = (
    {"name": "nodes", "kind": "NodeMetrics", "namespaced": False, "verbs": ["list"]},
    {"name": "pods", "kind": "PodMetrics", "namespaced": True, "verbs": ["list"]},
)
_POD_BYTES = 2**20


def metrics_api(plane: ControlPlane, meter: Meter) -> AbstractContextManager[None]:
    return aggregated_api(plane, METRICS_PATH, _RESOURCES, partial(_answer, plane, meter))


def _answer(plane: ControlPlane, meter: Meter, path: str) -> Json | None:
    if path not in (f"{METRICS_PATH}/nodes", f"{METRICS_PATH}/pods"):
        return None
    when = {"timestamp": datetime.now(UTC).isoformat(), "window": "1s"}
    pods = plane.admin.request("GET", "/api/v1/pods?fieldSelector=status.phase=Running")["items"]

    def usage(users: list[Json]) -> Json:
        return {"cpu": f"{sum(map(meter, users)) * 1e9:.0f}n", "memory": str(len(users) * _POD_BYTES)}

    if path.endswith("/pods"):
        items = [{"metadata": pod["metadata"], "containers": [{"usage": usage([pod])}]} for pod in pods]
    else:
        items = [
            {
                "metadata": node["metadata"],
                "usage": usage([pod for pod in pods if pod["spec"]["nodeName"] == node["metadata"]["name"]]),
            }
            for node in plane.admin.request("GET", NODES_PATH)["items"]
        ]
    return {"apiVersion": METRICS_PATH.removeprefix("/apis/"), "items": [item | when for item in items]}
