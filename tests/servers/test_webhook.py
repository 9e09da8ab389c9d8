"""`sublet run webhook`, called by a real API server."""

import ssl
import time

import aiohttp
import pytest

from loadtest.stack import manifests
from loadtest.stack.rigs.webhook import running_webhook
from loadtest.stack.waiting import until
from sublet.adapters.cluster.kubernetes.deployments.release import release
from sublet.adapters.cluster.kubernetes.heartbeats import EXPIRES_AFTER_S, Heartbeat, remove_heartbeat, renew
from sublet.adapters.cluster.kubernetes.names import GATE
from sublet.controllers.framework.cluster import InstallGate, ReleaseDeployment, Scale

HOME = "webhook-home"


@pytest.fixture(scope="module")
def webhook(control_plane, tmp_path_factory):
    control_plane.add_namespace(HOME)
    with running_webhook(control_plane, tmp_path_factory.mktemp("webhook"), HOME) as running:
        yield running
    control_plane.remove_namespace(HOME)


def beat(connection, age_s=0):
    return renew(connection, HOME, Heartbeat("failsafe", "test", time.time() - age_s, 0))


@pytest.fixture
async def held(real, webhook, connection):
    """One worker runs, the webhook has its Deployment, and a failsafe is alive."""
    await real.node()
    await real.deployment(1, gated=False)
    await real.exactly(1, ready=True)
    # The API server takes a moment to pick up a new configuration.
    await until(lambda: beat(connection))
    assert await real.outcome(InstallGate(real.namespace, "worker", by_webhook=True)) == "done"
    return real


async def next_pod(world):
    before = set(world.pods)
    assert await world.outcome(Scale(world.namespace, "worker", len(before) + 1, len(before))) == "done"
    [name] = await world.until(lambda: world.pods.keys() - before)
    return world.pods[name]


async def test_it_gates_the_pods_of_sublets_deployments_and_no_others(held):
    assert (await next_pod(held)).gated
    [other] = await held.deployment(1, "web", gated=False)
    assert not other.gated
    assert "schedulingGates" not in held.settled_deployment()["spec"]["template"]["spec"]


async def test_it_gates_nothing_while_no_failsafe_is_alive(held, connection):
    await beat(connection, age_s=EXPIRES_AFTER_S)
    assert not (await next_pod(held)).gated

    await remove_heartbeat(connection, HOME, "failsafe")
    assert not (await next_pod(held)).gated


async def test_while_it_is_away_pods_start_and_a_heartbeat_shows_it(held, webhook, connection):
    webhook.server.kill()
    try:
        assert not await beat(connection)
        assert not (await next_pod(held)).gated
    finally:
        webhook.server.log.unlink()
        webhook.server.start()


async def test_a_template_that_has_the_gate_too_gives_its_pods_one(held):
    assert await held.outcome(InstallGate(held.namespace, "worker")) == "done"
    pod = await next_pod(held)
    assert held.request("GET", held.path_of(pod))["spec"]["schedulingGates"] == [{"name": GATE}]


async def test_a_replaced_manifest_with_a_new_template_and_an_unsafe_strategy_ends_no_worker(held):
    [worker] = held.having()
    manifest = manifests.deployment(held.namespace, "worker", 1, gated=False, nodeSelector=held.selector)
    manifest["spec"]["template"]["metadata"]["labels"]["version"] = "2"
    manifest["spec"]["strategy"] = {"type": "Recreate"}

    held.request("PUT", f"{held.apps}/deployments/worker", manifest)

    await held.exactly(1, gated=True)
    assert held.having(gated=False) == [worker]
    assert await held.outcome(ReleaseDeployment(held.namespace, "worker")) == "done"
    assert held.settled_deployment()["spec"]["strategy"] == {"type": "Recreate"}


async def test_a_manifest_with_fewer_replicas_ends_no_worker_and_sublet_can_still_scale_down(held):
    held.change_deployment({"replicas": 0})
    assert held.settled_deployment()["spec"]["replicas"] == 1

    assert await held.outcome(Scale(held.namespace, "worker", 0, 1)) == "done"
    assert held.settled_deployment()["spec"]["replicas"] == 0


async def test_kubectl_scale_or_an_hpa_ends_no_worker_while_sublet_runs(held, connection):
    to_zero = ("scale", f"--namespace={held.namespace}", "deployment/worker", "--replicas=0")
    held.plane.kubectl(*to_zero)
    assert held.settled_deployment()["spec"]["replicas"] == 1

    await remove_heartbeat(connection, HOME, "failsafe")
    held.plane.kubectl(*to_zero)
    assert held.settled_deployment()["spec"]["replicas"] == 0


async def test_recreate_can_be_merged_into_sublets_strategy_as_a_server_side_apply_does(held):
    held.change_deployment({"strategy": {"type": "Recreate"}})
    assert held.settled_deployment()["spec"]["strategy"]["type"] == "RollingUpdate"

    assert await held.outcome(ReleaseDeployment(held.namespace, "worker")) == "done"
    assert held.settled_deployment()["spec"]["strategy"] == {"type": "Recreate"}


@pytest.mark.xfail(
    strict=True, reason="A crash shows only when the Lease expires, and no process is left to lift the gate."
)
async def test_it_gates_nothing_just_after_the_last_failsafe_has_crashed(held, connection):
    await beat(connection, age_s=EXPIRES_AFTER_S / 2)
    assert not (await next_pod(held)).gated


async def test_a_manifest_that_allows_no_surge_can_still_be_applied(held):
    held.change_deployment({"strategy": {"rollingUpdate": {"maxSurge": 0}}})
    assert held.settled_deployment()["spec"]["strategy"]["rollingUpdate"] == {
        "maxUnavailable": 0,
        "maxSurge": "25%",
    }


async def test_a_manifest_that_still_has_the_gate_starts_no_rollout(held):
    before = held.replica_sets()
    held.change_deployment({"template": {"spec": {"schedulingGates": [{"name": GATE}]}}})
    assert held.replica_sets() == before


async def test_a_released_deployment_is_its_owners_again(held, connection):
    await release(connection, held.namespace, "worker")

    assert not (await next_pod(held)).gated
    assert held.settled_deployment()["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == "25%"


@pytest.mark.parametrize("body", [b"", b"\xff", b"[]", b'{"request": {"uid": "1", "object": null}}'])
async def test_what_is_no_review_is_refused(webhook, body):
    trust = ssl.create_default_context(cafile=webhook.certificate)
    async with aiohttp.request("POST", f"{webhook.url}/pods", data=body, ssl=trust) as response:
        assert (response.status, "no AdmissionReview" in await response.text()) == (400, True)
