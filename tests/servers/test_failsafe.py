"""The failsafe on a real control plane, with a clock that the tests move."""

import time
from types import SimpleNamespace

import pytest

from sublet.adapters.cluster.kubernetes.heartbeats import EXPIRES_AFTER_S, heartbeats_in
from sublet.adapters.cluster.kubernetes.names import RELEASED
from sublet.controllers.framework.cluster import InstallGate, Scale
from sublet.servers.failsafe.service import MISSES_UNTIL_DOWN, OUTAGE_AFTER_S, Failsafe


class Clock:
    def __init__(self):
        self.time = time.time()

    def __call__(self):
        return self.time


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def failsafe(real, connection, clock):
    return lambda name=real.namespace: Failsafe(connection, real.namespace, name, False, clock=clock)


async def decide(real, failsafe, workers):
    """An actuator beside the failsafe has just found that the pool has so many workers."""
    counts = [(real.deployments["worker"], workers)]
    failsafe.link.actuator = SimpleNamespace(decided_at=failsafe.clock(), unrecorded=lambda: counts)
    await failsafe.beat()
    await failsafe.guard()
    await real.until(lambda: real.deployments["worker"].recorded_workers == workers)


@pytest.fixture
async def leader(real, failsafe):
    """Its pool has had two workers, and a pod that waits for a reclaim. One worker has just been deleted."""
    first, _ = await real.workers(2)
    await real.outcome(Scale(real.namespace, "worker", 3, 2))
    await decide(real, leader := failsafe(), 2)
    real.request("DELETE", real.path_of(first))
    await real.exactly(2, gated=True)
    real.poll(lambda: real.settled_deployment()["status"].get("readyReplicas") == 1)
    return leader


def gated(real):
    pods = real.request("GET", f"/api/v1/namespaces/{real.namespace}/pods")["items"]
    return sum("schedulingGates" in pod["spec"] for pod in pods)


async def test_in_an_outage_a_lost_worker_is_replaced_and_the_pool_does_not_grow(
    real, leader, failsafe, clock
):
    standby = failsafe()
    clock.time += OUTAGE_AFTER_S + 1

    for each in (standby, leader, standby):
        await each.guard()

    await real.exactly(2, ready=True, killed_at=None)
    assert gated(real) == 1


async def test_a_process_that_follows_a_crashed_one_does_not_wait_again(real, leader, failsafe, clock):
    clock.time += OUTAGE_AFTER_S + 1
    await failsafe().guard()
    assert gated(real) == 1


async def test_no_gate_is_lifted_while_an_actuator_decides_in_any_process(real, leader, failsafe, clock):
    standby = failsafe()
    clock.time += OUTAGE_AFTER_S + 1
    await decide(real, leader, 2)

    await standby.guard()

    assert gated(real) == 2


async def test_a_leader_that_has_been_replaced_records_no_count(real, leader, failsafe, clock):
    clock.time += 1
    await decide(real, successor := failsafe(), 1)

    await leader.guard()
    await successor.leave()
    await leader.guard()

    assert real.settled_deployment()["metadata"]["labels"]["sublet.dev/workers"] == "1"


async def test_released_deployments_and_other_installations_are_left_alone(real, leader, failsafe, clock):
    other = failsafe("another")
    clock.time += OUTAGE_AFTER_S + 1
    await other.guard()
    assert (gated(real), await other.is_needed(), await leader.is_needed()) == (2, False, True)

    real.request("PATCH", f"{real.apps}/deployments/worker", {"metadata": {"labels": {RELEASED: "true"}}})
    await leader.guard()

    assert gated(real) == 2


async def test_only_the_last_to_stop_replaces_workers_at_once(real, connection, leader, failsafe):
    await (standby := failsafe()).beat()

    await leader.leave()
    assert gated(real) == 2
    await standby.leave()

    assert gated(real) == 1
    assert await heartbeats_in(connection, real.namespace) == []


async def test_the_last_to_stop_takes_out_a_gate_that_stood_in_for_the_webhook(real, leader):
    for by_webhook in (True, False):
        assert await real.outcome(InstallGate(real.namespace, "worker", by_webhook)) == "done"

    await leader.leave()

    assert "schedulingGates" not in real.settled_deployment()["spec"]["template"]["spec"]


async def test_the_lease_of_a_process_that_crashed_is_deleted(real, connection, failsafe, clock):
    await failsafe().beat()
    clock.time += 10 * EXPIRES_AFTER_S

    await failsafe().guard()

    assert await heartbeats_in(connection, real.namespace) == []


async def test_a_webhook_that_stamps_no_heartbeat_counts_as_down(failsafe):
    states, it = [], failsafe()
    for _ in range(MISSES_UNTIL_DOWN):
        await it.beat()
        states.append(it.link.webhook.state)
    assert states == ["unsure", "unsure", "down"]
