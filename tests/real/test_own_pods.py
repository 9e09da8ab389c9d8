"""A tenant's Jobs and pods beside another's workers. The templates have the gate, so no webhook is needed."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.topics import seconds
from sublet.adapters.cluster.kubernetes.names import DEADLINE
from sublet.adapters.cluster.kubernetes.read.objects import condition, has_gate


@dataclass(frozen=True)
class WithOwnPods(Layout):
    """The tenant `batch` has every pod that is not a worker of `queue`."""

    @property
    def external_tenants(self):
        return ["queue"]

    def tenants_and_pools(self, namespace):
        for tenant, cores in self.reserved.items():
            yield document("Tenant", tenant, reserved={"cpu": cores})
        yield document("Pool", "queue", namespace, tenant="queue", targetRef={"name": "queue"}, idleAfter=1)
        yield document("Pool", "batch", namespace, tenant="batch", selector={})

    def workloads(self, namespace):
        yield manifests.deployment(namespace, "queue", gated=False)


class Stage:
    def __init__(self, rig, plane):
        self.rig, self.plane, self.namespace = rig, plane, rig.installation.name
        self.queue, self.recorder = rig.applications["queue"], rig.recorder

    def create(self, make, name, *spec, cores=1, **options):
        self.plane.create(
            make(self.namespace, name, *spec, gated=True, requests={"cpu": str(cores)}, **options)
        )

    def pods(self, app):
        path = f"/api/v1/namespaces/{self.namespace}/pods?labelSelector=app={app}"
        return self.plane.admin.request("GET", path)["items"]

    async def until_pods(self, app, *, running=0, gated=0):
        """Return the running pods."""

        def found():
            live = [pod for pod in self.pods(app) if "deletionTimestamp" not in pod["metadata"]]
            started = [pod for pod in live if pod["status"]["phase"] == "Running"]
            return (len(started), sum(has_gate(pod["spec"]) for pod in live)) == (running, gated) and [
                started
            ]

        return (await self.rig.until(f"{app} has {running} running and {gated} gated pods", found))[0]

    async def until_described(self, pod, reason):
        """Return the line of `kubectl describe` that has the Event with this reason."""
        selector = f"involvedObject.name={pod},reason={reason}"
        path = f"/api/v1/namespaces/{self.namespace}/events?fieldSelector={selector}"
        await self.rig.until(
            f"{pod} is told {reason}", lambda: self.plane.admin.request("GET", path)["items"]
        )
        text = await asyncio.to_thread(self.plane.kubectl, "describe", "pod", pod, "-n", self.namespace)
        return " ".join(next(line for line in text.splitlines() if reason in line).split())

    def finish(self, pod):
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod['metadata']['name']}/status"
        self.plane.admin.request("PATCH", path, {"status": {"phase": "Succeeded"}})

    async def result_of(self, job):
        def status():
            found = self.plane.admin.request("GET", f"/apis/batch/v1/namespaces/{self.namespace}/jobs/{job}")
            return any(condition(found["status"], end) for end in ("Complete", "Failed")) and found["status"]

        ended = await self.rig.until(f"Job {job} has ended", status)
        return ended.get("succeeded", 0), ended.get("failed", 0)


@asynccontextmanager
async def staged(rig_up, plane):
    layout = WithOwnPods({"batch": 2, "queue": 2}, grace_s=3, kill_after_s=2, processes=[SERVICES])
    async with rig_up(layout) as rig:
        yield Stage(rig, plane)


def stateful_set(namespace, name, replicas, **options):
    return manifests.deployment(namespace, name, replicas, **options) | {"kind": "StatefulSet"}


async def test_a_job_borrows_is_evicted_at_no_cost_and_then_takes_its_own_cores_back(rig_up, control_plane):
    async with staged(rig_up, control_plane) as stage:
        stage.create(manifests.job, "borrower", cores=3, ignores_sigterm=True)
        [first] = await stage.until_pods("borrower", running=1)

        stage.queue.submit(2)
        deadline = await stage.rig.until(
            "the pod has a deadline",
            lambda: stage.pods("borrower")[0]["metadata"]["annotations"].get(DEADLINE),
        )
        await stage.rig.until_busy({"queue": 2})
        await stage.until_pods("borrower", gated=1)
        [eviction] = await stage.rig.until(
            "the eviction is recorded", lambda: stage.recorder.events["eviction"]
        )
        assert eviction["data"]["uid"] == first["metadata"]["uid"]
        assert datetime.fromisoformat(deadline).timestamp() <= seconds(eviction["time"])

        stage.queue.submit(2)
        await stage.rig.until_busy({"queue": 4})
        stage.create(manifests.job, "owner", cores=2)
        [owner] = await stage.until_pods("owner", running=1)
        await stage.rig.until_busy({"queue": 2})
        assert {each["data"]["claimant"] for each in stage.recorder.events["eviction"][1:]} == {"batch"}
        stage.finish(owner)

        for _ in range(2):
            stage.queue.finish(stage.queue.running)
        [second] = await stage.until_pods("borrower", running=1)
        assert DEADLINE not in second["metadata"]["annotations"]
        stage.finish(second)
        assert [await stage.result_of(job) for job in ("borrower", "owner")] == [(1, 0), (1, 0)]


async def test_a_stateful_set_gives_way_a_bare_pod_does_not_and_each_is_told_why_it_waits(
    rig_up, control_plane
):
    async with staged(rig_up, control_plane) as stage:
        stage.create(manifests.pod, "notebook")
        [notebook] = await stage.until_pods("notebook", running=1)
        stage.create(stateful_set, "db", 3)
        await stage.until_pods("db", running=3)

        stage.queue.submit(1)
        await stage.rig.until_busy({"queue": 1})
        await stage.until_pods("db", running=2, gated=1)
        [waiting] = (pod["metadata"]["name"] for pod in stage.pods("db") if has_gate(pod["spec"]))
        stage.create(manifests.pod, "too-big", cores=3)

        assert (await stage.until_described(waiting, "AwaitingShare")).endswith(
            "with Tenants batch and queue."
        )
        line = await stage.until_described("too-big", "NotPreemptible")
        assert line.startswith("Warning NotPreemptible")
        assert "which the reservation of Tenant batch does not cover" in line

        stage.queue.finish(stage.queue.running)
        await stage.until_pods("db", running=3)
        assert [each["data"]["worker"] for each in stage.recorder.events["eviction"]][:1] == [waiting]
        assert notebook["metadata"]["uid"] not in stage.recorder.ended()
