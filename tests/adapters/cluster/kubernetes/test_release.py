"""Handing a Deployment back."""

import pytest

from sublet.adapters.cluster.kubernetes.deployments.release import release, taken_over
from sublet.adapters.cluster.kubernetes.names import RELEASED
from sublet.controllers.framework.cluster import ClusterError, InstallGate, MarkDraining, ProtectNode, Scale
from tests.adapters.cluster.crashing import crash_after

WRITES = 9
"""Two labels, a dry run, the pause, the ReplicaSet, the Deployment, three pods."""


@pytest.mark.parametrize("writes", range(1, WRITES + 1))
async def test_it_can_start_again_after_a_crash_at_any_step(real, connection, writes):
    first, second = await real.workers(2)
    await real.outcome(ProtectNode(real.namespace, first.name, first.uid, True))
    await real.outcome(MarkDraining(real.namespace, second.name, second.uid))
    await real.outcome(Scale(real.namespace, "worker", 3, 2))
    await real.exactly(1, gated=True)
    before, uids = real.replica_sets(), {pod.uid for pod in real.having()}

    crash_after(connection, writes)
    with pytest.raises(ClusterError, match="Crashed"):
        await release(connection, real.namespace, "worker")

    assert (real.namespace, "worker") in await taken_over(connection)
    assert await release(connection, real.namespace, "worker") == 3

    pods = await real.exactly(3, ready=True, seat=None, killed_at=None)
    assert {pod.uid for pod in pods} == uids
    assert not any(real.request("GET", real.path_of(pod))["metadata"].get("annotations") for pod in pods)
    assert real.replica_sets() == before
    deployment = real.settled_deployment()
    assert deployment["metadata"]["labels"] == {RELEASED: "true"}
    assert not deployment["spec"].get("paused")
    assert not deployment["spec"]["template"]["spec"].get("schedulingGates")


async def test_a_rollout_that_waited_for_sublet_goes_on(real, connection):
    await real.workers(2)
    real.change_deployment({"template": {"metadata": {"labels": {"version": "2"}}}})
    [new] = await real.exactly(1, gated=True)
    before = real.replica_sets()

    await release(connection, real.namespace, "worker")

    await real.exactly(2, ready=True, revision=new.revision)
    assert real.replica_sets().keys() == before.keys()


async def test_the_gate_does_not_go_back_into_a_released_deployment(real, connection):
    await real.workers(1)
    await release(connection, real.namespace, "worker")
    assert await real.outcome(InstallGate(real.namespace, "worker")) == "failed"
