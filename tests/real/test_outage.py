"""With only the CRDs installed: an outage of Kafka, the return from it, and leaving."""

from contextlib import contextmanager

from loadtest.stack.kubernetes.helm import CHART
from loadtest.stack.process import refusing_address
from loadtest.stack.rigs.installation import SERVICES, Layout, installed
from loadtest.stack.rigs.rig import running_rig
from tests.real.operator import Operator


@contextmanager
def with_only_the_crds(kafka, plane, layout, directory):
    crds = f"--filename={CHART / 'crds'}"
    with installed(kafka, plane, layout, directory) as installation:
        plane.kubectl("apply", crds)
        try:
            plane.kubectl("wait", "--for=condition=Established", crds)
            plane.kubectl("apply", f"--filename={directory / 'policy.yaml'}")
            sublet = installation.processes["actuator"]
            sublet.command = [word for word in sublet.command if not word.startswith("--policy")]
            yield installation
        finally:
            plane.kubectl("delete", crds)


async def test_a_lost_worker_is_replaced_without_kafka_and_a_deleted_tenant_gets_its_deployment_back(
    kafka, control_plane, tmp_path
):
    layout = Layout({"app": 4}, grace_s=1, processes=[SERVICES])
    async with running_rig(kafka, control_plane, layout, tmp_path, with_only_the_crds) as rig:
        operator, application = Operator(control_plane, rig), rig.applications["app"]
        sublet = rig.installation.processes["actuator"]
        application.submit(2)
        await rig.until_busy({"app": 2})
        count = r"--for=jsonpath={.metadata.labels.sublet\.dev/workers}=2"
        await operator.kubectl("wait", "deployment/app", count, "--timeout=55s")

        # Sublet starts again, and the port that it has for Kafka refuses every connection.
        with refusing_address() as address:
            command = sublet.command
            sublet.command = [*command, f"--kafka={address}"]
            sublet.restart()
            application.submit(2)
            await operator.kubectl("delete", "pod", min(application.running))
            await rig.until("a third pod has run", lambda: len(rig.recorder.lifetimes) == 3)
            await operator.until_bound({"app": 2})
            assert "Lost workers are replaced" in await operator.until_condition(
                "pool", "app", "Available", "Outage"
            )
            await operator.until_condition("tenant", "app", "PromiseKept", "Outage")
            assert rig.recorder.bound() == {"app": 2}

        sublet.command = command
        sublet.restart()
        await rig.until_busy({"app": 4})
        await operator.until_condition("pool", "app", "Available", "Deciding")
        assert len(rig.recorder.ended()) == 1

        await operator.kubectl("delete", "tenant", "app")
        handed_back = "--for=jsonpath={.spec.strategy.rollingUpdate.maxUnavailable}=25%"
        await operator.kubectl("wait", "deployment/app", handed_back, "--timeout=58s")
        await operator.kubectl("scale", "deployment/app", "--replicas=5")
        await operator.until_bound({"app": 5})
        assert len(rig.recorder.ended()) == 1
