"""A tenant's own Jobs while Kafka or all of Sublet is away. The policy is a file."""

import asyncio

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.process import refusing_address
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.rig import running_rig
from loadtest.stack.rigs.webhook import running_webhook
from loadtest.stack.waiting import until
from sublet.adapters.cluster.kubernetes.read.objects import has_gate
from tests.command import sublet

RUNS_WITHIN_S = 120


class OneCoreForJobs(Layout):
    def tenants_and_pools(self, namespace):
        yield document("Tenant", "batch", reserved={"cpu": 1})
        yield document("Pool", "batch", namespace, tenant="batch", selector={})

    def workloads(self, namespace):
        return ()


class Jobs:
    def __init__(self, plane, namespace):
        self.plane, self.namespace = plane, namespace
        self.pods_path = f"/api/v1/namespaces/{namespace}/pods"

    async def until_new_pods_are(self, *, gated):
        def agrees():
            trial = manifests.pod(self.namespace, "trial")
            return (
                has_gate(self.plane.admin.request("POST", f"{self.pods_path}?dryRun=All", trial)["spec"])
                == gated
            )

        await until(agrees, every_s=0.2)

    async def create(self, name):
        """Return whether the Job's pod was created with the gate."""
        spec = {"template": manifests.template(name, restartPolicy="Never")}
        metadata = {"namespace": self.namespace, "name": name}
        self.plane.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
        [pod] = await until(lambda: self.pods(name))
        return has_gate(pod["spec"])

    def pods(self, name):
        return self.plane.admin.request("GET", f"{self.pods_path}?labelSelector=app={name}")["items"]

    async def until_running(self, *names):
        def all_run():
            return [pod["status"]["phase"] for name in names for pod in self.pods(name)] == ["Running"] * len(
                names
            )

        await until(all_run, RUNS_WITHIN_S, every_s=0.2)

    async def delete(self, name):
        """kubectl returns only when the Job and its pod are gone, which a finalizer would prevent."""
        arguments = "delete", f"--namespace={self.namespace}", f"job/{name}", "--cascade=foreground"
        await asyncio.to_thread(self.plane.kubectl, *arguments)
        assert self.pods(name) == []


async def test_a_new_job_runs_and_a_deleted_one_goes_without_sublet_and_without_kafka(
    kafka, control_plane, tmp_path
):
    layout = OneCoreForJobs({"batch": 1}, grace_s=1, processes=[SERVICES])
    with running_webhook(control_plane, tmp_path) as webhook:
        async with running_rig(kafka, control_plane, layout, tmp_path) as rig:
            jobs, services = (
                Jobs(control_plane, rig.installation.name),
                rig.installation.processes["actuator"],
            )
            await jobs.until_new_pods_are(gated=True)
            await jobs.create("first")
            await jobs.until_running("first")
            assert [await jobs.create(name) for name in ("deleted", "queued")] == [True, True]

            for process in (services, webhook.server):
                process.kill()
            assert not await jobs.create("without-sublet")
            await jobs.until_running("without-sublet")
            await jobs.delete("deleted")
            assert has_gate(jobs.pods("queued")[0]["spec"])

            # Sublet is back, but the port that it has for Kafka refuses every connection.
            with refusing_address() as address:
                command, services.command = services.command, [*services.command, f"--kafka={address}"]
                webhook.server.log.unlink()
                for process in (services, webhook.server):
                    process.start()
                await jobs.create("without-kafka")
                await jobs.delete("first")
                await jobs.until_running("queued", "without-kafka")
                await jobs.until_new_pods_are(gated=False)

            services.command = command
            services.restart()
            await jobs.until_new_pods_are(gated=True)
            assert await jobs.create("released")
            services.kill()
            flags = f"--kubeconfig={control_plane.kubeconfig}", f"--pods-in={jobs.namespace}"
            await asyncio.to_thread(sublet, "release", *flags)
            await jobs.until_running("released")
