"""What both sides of the cluster port do with a tenant's own pods."""

import pytest

from sublet.controllers.framework.cluster import Evict, SetDeadline
from sublet.controllers.framework.constraints import Toleration

NOON = 1_800_000_000


async def running(world, **options):
    pod = await world.own_pod(**options)
    assert await world.admit(pod, await world.node()) == "done"
    [pod] = await world.exactly(1, ready=True)
    return pod


async def test_a_preferred_node_is_tried_first_and_any_other_once_it_is_full(world):
    large, small = await world.node(cpu=64), await world.node(cpu=1)
    for name, node in (("first", small), ("second", large)):
        pod = await world.own_pod(name)
        assert await world.admit(pod, small, prefers_node=True, plain_version=pod.plain_version) == "done"
        [seen] = await world.exactly(1, name=name, ready=True)
        assert (seen.node, seen.profile) == (node, pod.profile)


@pytest.mark.parametrize("prefers_node", [False, True])
async def test_admission_adds_to_a_pods_own_affinity_and_tolerations(world, prefers_node):
    taints = [{"key": key, "value": "yes", "effect": "NoSchedule"} for key in ("own", "added")]
    await world.node(cpu=64)
    blue = await world.node(labels={"colour": "blue", "size": "small"}, taints=taints)
    is_blue, is_red = (
        {"matchExpressions": [{"key": "colour", "operator": "In", "values": [c]}]} for c in ("blue", "red")
    )
    affinity = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [is_red, is_blue]},
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": is_red}],
    }
    pod = await world.own_pod(
        affinity={"nodeAffinity": affinity}, tolerations=[{"key": "own", "operator": "Exists"}]
    )

    added = {"node_selector": (("size", "small"),), "tolerations": (Toleration("added", "yes"),)}
    assert await world.admit(pod, blue, prefers_node=prefers_node, **added) == "done"
    assert await world.exactly(1, node=blue)


async def test_another_gate_outlasts_the_admission(world):
    pod = await world.own_pod(schedulingGates=[{"name": "example.com/approval"}])
    assert pod.has_other_gates
    assert await world.admit(pod, await world.node(), plain_version=pod.plain_version) == "done"
    assert await world.exactly(1, gated=False, has_other_gates=True, node=None)


@pytest.mark.parametrize("outcome", ["succeeded", "failed", "oom"])
async def test_a_pod_that_ends_shows_as_deleted_together_with_its_outcome(world, outcome):
    pod = await running(world, restartPolicy="Never")
    assert pod.started_at >= pod.created_at
    world.end(pod, outcome)
    await world.until(lambda: not world.pods)
    assert world.outcomes[pod.uid] == outcome


async def test_a_deadline_is_set_changed_and_removed(world):
    pod = await running(world)
    for deadline in (NOON, NOON + 60, None):
        assert await world.outcome(SetDeadline(pod.namespace, pod.name, pod.uid, deadline)) == "done"
        await world.exactly(1, deadline=deadline)
    assert await world.outcome(SetDeadline(pod.namespace, pod.name, "another", NOON)) == "gone"


async def test_an_evicted_pod_has_its_deadline_and_no_outcome(world):
    pod = await running(world, ignores_sigterm=True)
    assert await world.outcome(Evict(pod.namespace, pod.name, pod.uid, 1, deadline=NOON)) == "done"
    await world.until(lambda: not world.pods)
    assert {each.deadline for each in world.history if each.killed_at} == {NOON}
    assert pod.uid not in world.outcomes
