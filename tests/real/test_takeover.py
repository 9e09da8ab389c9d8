"""Sublet takes over a Deployment and releases it again, while its workers are busy."""

import asyncio
import subprocess

import pytest

from loadtest.stack import manifests
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.servers.sublet import SUBLET
from sublet.adapters.cluster.kubernetes.names import GATE, RELEASED

BUSY = 40


class AlreadyRunning(Layout):
    def workloads(self, namespace):
        # The label keeps Sublet from taking over until the application, which follows its events, is busy.
        deployment = manifests.deployment(namespace, "app", BUSY, gated=False)
        deployment["metadata"]["labels"] = {RELEASED: "true"}
        yield deployment


@pytest.mark.parametrize("services", ["up", "down"])
async def test_forty_busy_workers_are_taken_over_and_released(rig_up, control_plane, services):
    async with rig_up(AlreadyRunning({"app": BUSY + 2}, grace_s=1, processes=[SERVICES])) as rig:
        application, namespace, request = (
            rig.applications["app"],
            rig.installation.name,
            control_plane.admin.request,
        )
        sublet, apps = rig.installation.processes["actuator"], f"/apis/apps/v1/namespaces/{namespace}"
        application.submit(BUSY)
        await rig.until_busy({"app": BUSY})
        originals = set(rig.recorder.lifetimes)

        request("PATCH", f"{apps}/deployments/app", {"metadata": {"labels": {RELEASED: None}}})
        application.submit(2)
        await rig.until_busy({"app": BUSY + 2})
        assert GATE in str(request("GET", f"{apps}/deployments/app")["spec"])

        if services == "down":
            sublet.kill()
            # Without the release, this pod would stay gated for ever.
            request("PATCH", f"{apps}/deployments/app", {"spec": {"replicas": BUSY + 3}})
        command = [
            *SUBLET,
            "release",
            f"--deployment={namespace}/app",
            f"--kubeconfig={control_plane.kubeconfig}",
        ]
        result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        if services == "down":
            sublet.start()

        # If Sublet still managed the Deployment, it would gate it again and scale it back.
        request("PATCH", f"{apps}/deployments/app", {"spec": {"replicas": BUSY + 5}})
        await rig.until("new pods run unasked", lambda: rig.recorder.bound()["app"] == BUSY + 5)
        await rig.until_all_is_read()
        await rig.until("Sublet says so", lambda: sublet.log.read_text().count("is left alone") >= 2)

        deployment = request("GET", f"{apps}/deployments/app")
        [replica_set] = request("GET", f"{apps}/replicasets")["items"]
        pods = request("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
        assert len(originals) == BUSY
        assert originals < {pod["metadata"]["uid"] for pod in pods}
        assert not rig.recorder.ended()
        assert not application.interrupted
        assert not deployment["spec"].get("paused")
        assert GATE not in str([deployment["spec"], replica_set["spec"], *(pod["spec"] for pod in pods)])
        assert not any(pod["metadata"].get("annotations") for pod in pods)
