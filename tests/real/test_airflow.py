"""Unmodified Airflow runs its pods through a Pool with a selector, beside another tenant's Job."""

import asyncio
from pathlib import Path

import pytest

from loadtest.stack import manifests
from loadtest.stack.rigs.selector_pools import SelectorLayout
from loadtest.stack.rigs.webhook import running_webhook
from loadtest.stack.servers.airflow import airflow_run
from sublet.adapters.cluster.kubernetes.read.objects import has_gate

DAG = Path(__file__).with_name("dags") / "two_steps.py"
PATIENCE_S = 300

pytestmark = pytest.mark.interop


async def test_one_task_takes_its_reserved_core_back_and_the_next_waits_to_borrow(
    rig_up, control_plane, tmp_path
):
    layout = SelectorLayout({"airflow": 1, "batch": 1}, grace_s=2)
    async with rig_up(layout) as rig:
        namespace, request = rig.installation.name, control_plane.admin.request
        core, jobs = f"/api/v1/namespaces/{namespace}", f"/apis/batch/v1/namespaces/{namespace}/jobs"
        settings = {"NAMESPACE": namespace, "RESULTS": str(tmp_path)}
        airflow = await asyncio.to_thread(airflow_run, DAG, control_plane.kubeconfig, tmp_path, settings)

        def webhook_gates():
            return has_gate(
                request("POST", f"{core}/pods?dryRun=All", manifests.pod(namespace, "batch"))["spec"]
            )

        def second_waits():
            events = request("GET", f"{core}/events?fieldSelector=reason=AwaitingShare")["items"]
            return any(each["involvedObject"]["name"].startswith("borrowed") for each in events)

        with running_webhook(control_plane, tmp_path):
            await rig.until("the webhook gates", webhook_gates)
            control_plane.create(manifests.job(namespace, "batch", {"parallelism": 2}))
            await rig.until("the Job has both cores", lambda: rig.recorder.bound()["batch"] == 2)
            with airflow:
                await rig.until(
                    "the second task waits", lambda: second_waits() or not airflow.running, PATIENCE_S
                )
                assert airflow.running, airflow.log.read_text()
                assert ((tmp_path / "reserved").exists(), (tmp_path / "borrowed").exists()) == (True, False)

                request("DELETE", f"{jobs}/batch", {"propagationPolicy": "Background"})
                await rig.until("Airflow is done", lambda: not airflow.running, PATIENCE_S)

    assert airflow.exit_status == 0, airflow.log.read_text()
    assert (tmp_path / "borrowed").exists()
    [eviction] = (each["data"] for each in rig.recorder.events["eviction"])
    assert (eviction["tenant"], eviction["claimant"]) == ("batch", "airflow")
