"""An installation with Sublet's own queue: a gateway, and real processes behind the pods."""

import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.process import LOOPBACK, Server, free_port
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.rig import Rig, running_rig
from loadtest.stack.rigs.topics import Json
from loadtest.stack.servers.kafka import Kafka
from loadtest.stack.servers.sublet import SUBLET, gateway

SMALL_MEGABYTES, BIG_MEGABYTES = 200, 1000
LEASE_S = 5

_SAMPLE_TASK = (sys.executable, "-I", "-S", str(Path(__file__).with_name("sample_task.py")))


@dataclass(frozen=True, kw_only=True)
class OwnQueueLayout(Layout):
    """Each tenant has a pool `<tenant>-small` of one worker, and a pool `<tenant>-big` of Jobs.

    Both run as the service account `<tenant>`.
    """

    gateway: str

    @property
    def external_tenants(self) -> Sequence[str]:
        return ()

    def tenants_and_pools(self, namespace: str) -> Iterator[Json]:
        for tenant, cores in self.reserved.items():
            small, big = f"{tenant}-small", f"{tenant}-big"
            yield document("Tenant", tenant, reserved={"cpu": cores}, queue="sublet", lease=LEASE_S)
            yield document("Pool", small, namespace, tenant=tenant, targetRef={"name": small}, maxReplicas=1)
            yield document("Pool", big, namespace, tenant=tenant, templateRef={"name": big})

    def workloads(self, namespace: str) -> Iterator[Json]:
        for tenant in self.reserved:
            yield manifests.core_object("ServiceAccount", namespace, tenant)
            yield manifests.deployment(
                namespace,
                f"{tenant}-small",
                requests={"cpu": "1", "memory": f"{SMALL_MEGABYTES}Mi"},
                command=[*SUBLET, "worker", "--", *_SAMPLE_TASK],
                environment={"SUBLET_GATEWAY": self.gateway},
                serviceAccountName=tenant,
            )
            yield manifests.pod_template(
                namespace,
                f"{tenant}-big",
                requests={"cpu": "1", "memory": f"{BIG_MEGABYTES}Mi"},
                command=_SAMPLE_TASK,
                serviceAccountName=tenant,
            )


@dataclass(frozen=True)
class OwnQueueRig:
    rig: Rig
    plane: ControlPlane
    gateway: Server
    url: str

    def token_file(self, service_account: str) -> Path:
        file = self.gateway.log.with_name(f"{service_account}.token")
        file.touch(0o600)
        file.write_text(self.plane.token_for(self.rig.installation.name, service_account))
        return file

    def token_file_of(self, pod: str) -> Path:
        """Return the token file that the stand-in kubelet wrote for this pod."""
        return self.plane.kubeconfig.with_name("pods") / self.rig.installation.name / pod / "token"

    def jobs(self) -> list[Json]:
        path = f"/apis/batch/v1/namespaces/{self.rig.installation.name}/jobs"
        return list(self.plane.admin.request("GET", path)["items"])

    def events_of(self, event: str, task: str) -> list[Json]:
        return [each["data"] for each in self.rig.recorder.events[event] if each["data"]["task"] == task]


@asynccontextmanager
async def own_queue_rig(
    kafka: Kafka, plane: ControlPlane, tenants: Sequence[str], directory: Path
) -> AsyncIterator[OwnQueueRig]:
    port = free_port()
    layout = OwnQueueLayout(
        reserved=dict.fromkeys(tenants, 2),
        grace_s=10,
        processes=[SERVICES],
        recorded=("task-routed", "task-started", "task-finished", "task-ended"),
        gateway=f"http://{LOOPBACK}:{port}",
    )
    async with running_rig(kafka, plane, layout, directory) as rig:
        with gateway(port, *rig.installation.flags, directory=directory) as server:
            yield OwnQueueRig(rig, plane, server, layout.gateway)
