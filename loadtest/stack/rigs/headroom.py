"""A rig for Headroom: the chart with no Kafka and no tenant, and an autoscaled node pool for plain pods."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.autoscaler import Autoscaler, NodePool, autoscaled
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.process import Server
from loadtest.stack.rigs.chart import NAMESPACE, RELEASE, helm_release, process_of
from loadtest.stack.rigs.installation import SERVICES
from loadtest.stack.rigs.rig import all_lead
from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.http.paths import deployments_path, pod_path, pods_path, resource_path
from sublet.adapters.cluster.kubernetes.names import PLACEHOLDER

NODE = {"cpu": "4", "memory": "16Gi", "pods": "17"}


@dataclass(frozen=True)
class HeadroomRig:
    plane: ControlPlane
    sublet: Server
    autoscaler: Autoscaler
    pool: NodePool

    @property
    def name(self) -> str:
        """The name of the node pool, of its Headroom, and of its pods' namespace."""
        return self.pool.name

    def until(self, condition: Callable[[], object]) -> None:
        self.sublet.wait_until(condition)

    def keep_warm(self, **spec: object) -> None:
        self.plane.create(document("Headroom", self.name, None, nodeSelector=self.pool.labels, **spec))

    def headroom(self, **changes: object) -> Json:
        path, request = resource_path("Headroom", "", self.name), self.plane.admin.request
        return request("PATCH", path, {"spec": changes}) if changes else request("GET", path)

    def warm_nodes(self) -> list[str]:
        headroom_installation = (
            f"{pods_path(NAMESPACE)}?labelSelector={PLACEHOLDER}&fieldSelector=status.phase=Running"
        )
        nodes = (
            pod["spec"]["nodeName"] for pod in self.plane.admin.request("GET", headroom_installation)["items"]
        )
        return [node for node in nodes if node.startswith(self.name)]

    def start(self, name: str, cores: int) -> Json:
        """Create a pod that Sublet does not manage. Return it once it runs or has been rejected."""
        self.plane.create(
            manifests.pod(self.name, name, requests={"cpu": str(cores)}, nodeSelector=self.pool.labels)
        )

        def pod() -> Json:
            return self.plane.admin.request("GET", pod_path(self.name, name))

        self.until(lambda: pod()["status"]["phase"] != "Pending")
        return pod()


@contextmanager
def headroom_installation(plane: ControlPlane, directory: Path) -> Iterator[Server]:
    """Run Sublet as its service account, which may change no workload outside Sublet's namespace."""
    with ExitStack() as undo:
        undo.enter_context(helm_release(plane, {"bus": "memory", "rbac": {"workerNamespaces": [NAMESPACE]}}))
        deployment = plane.admin.request("GET", f"{deployments_path(NAMESPACE)}/{RELEASE}")
        placeholders = f"{deployments_path(NAMESPACE)}?labelSelector={PLACEHOLDER}"
        undo.callback(plane.admin.request, "DELETE", placeholders)
        sublet = process_of(plane, deployment["spec"]["template"]["spec"], directory)
        sublet.ready = lambda: all_lead(dict.fromkeys(SERVICES, sublet))
        yield undo.enter_context(sublet)


@contextmanager
def headroom_rig(
    plane: ControlPlane, sublet: Server, *, boot_s: float, empty_for_s: float
) -> Iterator[HeadroomRig]:
    pool = NodePool(f"headroom-{secrets.token_hex(4)}", NODE, boot_s, empty_for_s)
    with ExitStack() as undo:
        plane.add_namespace(pool.name)
        undo.callback(plane.remove_namespace, pool.name)
        yield HeadroomRig(plane, sublet, undo.enter_context(autoscaled(plane, pool)), pool)
