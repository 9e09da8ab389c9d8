"""Taking over a Deployment that is already running."""

import time

import pytest

from sublet.adapters.cluster.kubernetes.names import GATE
from sublet.adapters.cluster.kubernetes.write.calls import perform
from sublet.controllers.framework.cluster import InstallGate, Scale
from tests.adapters.cluster.crashing import crash_after

WRITES = 5
"""The strategy, a dry run, the pause, the ReplicaSet, the Deployment."""


async def running(real):
    await real.node()
    await real.deployment(2, gated=False)
    return await real.exactly(2, ready=True)


def install(real):
    return real.outcome(InstallGate(real.namespace, "worker"))


@pytest.mark.parametrize("writes", range(1, WRITES + 1))
async def test_it_can_start_again_after_a_crash_at_any_step(real, connection, writes):
    pods = await running(real)
    before = real.replica_sets()

    crash_after(connection, writes)
    assert (await perform(connection, InstallGate(real.namespace, "worker"))).detail == "Crashed."
    assert real.replica_sets() == before

    assert await install(real) == "done"

    deployment = real.settled_deployment()
    assert deployment["spec"]["template"]["spec"]["schedulingGates"] == [{"name": GATE}]
    assert not deployment["spec"].get("paused")
    assert not deployment["metadata"].get("labels")
    assert real.replica_sets() == before
    assert real.having() == pods


@pytest.mark.parametrize("writes", [2, 3], ids=["after the pause", "after the ReplicaSet"])
async def test_a_fallback_that_was_cut_short_is_undone_when_the_webhook_is_back(real, connection, writes):
    await running(real)
    by_webhook = InstallGate(real.namespace, "worker", by_webhook=True)
    assert await real.outcome(by_webhook) == "done"
    before = real.replica_sets()
    crash_after(connection, writes)
    await perform(connection, InstallGate(real.namespace, "worker"))
    await real.until(lambda: real.deployments["worker"].paused_for_gate)

    assert await real.outcome(by_webhook) == "done"

    assert not real.settled_deployment()["spec"].get("paused")
    assert real.replica_sets() == before


async def test_a_pause_of_the_users_own_stays(real):
    await running(real)
    real.change_deployment({"paused": True})
    before = real.replica_sets()

    assert await install(real) == "done"

    assert real.settled_deployment()["spec"]["paused"]
    real.change_deployment({"paused": False})
    assert real.replica_sets() == before


async def test_a_rollout_that_waits_behind_a_pause_is_a_rollout(real):
    await running(real)
    real.change_deployment({"paused": True, "template": {"metadata": {"labels": {"version": "2"}}}})
    assert await install(real) == "failed"
    assert real.settled_deployment()["spec"]["paused"]


async def test_a_rollout_is_not_paused(real):
    await running(real)
    real.start_endless_rollout()
    assert await install(real) == "failed"
    assert not real.settled_deployment()["spec"].get("paused")


@pytest.mark.parametrize("history", [0, 10])
async def test_a_deployment_with_no_pods_gets_the_gate_beside_its_own(real, history):
    await real.deployment(0, gated=False, schedulingGates=[{"name": "example.com/quota"}])
    real.change_deployment({"revisionHistoryLimit": history})

    assert await install(real) == "done"

    await real.outcome(Scale(real.namespace, "worker", 1, 0))
    [pod] = await real.exactly(1, gated=True)
    gates = real.request("GET", real.path_of(pod))["spec"]["schedulingGates"]
    assert gates == [{"name": "example.com/quota"}, {"name": GATE}]


async def test_a_gate_that_was_taken_out_goes_back_without_a_rollback(real):
    await real.workers(2)
    [first] = real.replica_sets()
    created = real.request("GET", f"{real.apps}/replicasets/{first}")["metadata"]["creationTimestamp"]
    # Kubernetes tells the older ReplicaSet by whole seconds.
    real.poll(lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()) > created)
    real.change_deployment({"template": {"spec": {"schedulingGates": None}}})
    await real.until(lambda: len(real.pods) == len(real.having(seat=None, ready=True)) == 2)
    await real.until(lambda: not real.deployments["worker"].rolling)
    before = real.replica_sets()

    assert await install(real) == "done"

    assert real.replica_sets() == before
    assert before[first] == 0
