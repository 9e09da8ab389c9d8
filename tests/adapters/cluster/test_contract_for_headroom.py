"""What both sides of the cluster port do for placeholders and for pods that a kubelet rejects."""

from contextlib import nullcontext

import pytest

from sublet.adapters.cluster.kubernetes.http.paths import pod_path
from sublet.adapters.cluster.kubernetes.read.constraints import node_terms
from sublet.controllers.framework.cluster import Evict, KeepPlaceholders, Placeholders, TaintFull
from sublet.controllers.framework.constraints import FULL, Taint, Toleration

GPU = {"key": "gpu", "effect": "NoSchedule"}


@pytest.fixture
def priority_class(plane):
    with plane.placeholder_class() if plane else nullcontext():
        yield


async def keep(world, replicas=1, name="notebooks", **fields):
    fields = {"requests": (("cpu", 7500),), "node_selector": tuple(world.selector.items())} | fields
    wanted = Placeholders(name, replicas, **fields)
    assert await world.outcome(KeepPlaceholders(name, wanted)) == "done"
    await world.until(lambda: world.placeholders.get(name) == wanted)
    return wanted


async def taint_full(world, node, full):
    assert await world.outcome(TaintFull(node, full)) == "done"
    await world.until(lambda: world.nodes[node].has_full_taint == full)


@pytest.mark.parametrize("name", ["pod-slots:1", "a." * 126 + "z"], ids=["slots", "longest"])
async def test_placeholders_are_seen_as_written_and_go_with_their_pods(world, priority_class, name):
    small = await world.node(taints=[GPU], memory="8Gi", **{"nvidia.com/gpu": "1"})
    large = await world.node(cpu=64, taints=[GPU], memory="64Gi", **{"nvidia.com/gpu": "8"})
    requests = {"cpu": 7500, "memory": 2**32 * 1000, "nvidia.com/gpu": 1000}
    tolerations = (Toleration("gpu"), Toleration("spot", "", "NoExecute"), Toleration("team", "a"))

    await taint_full(world, large, True)
    await keep(world, 2, name, requests=tuple(requests.items()), tolerations=tolerations)

    [warm] = await world.exactly(1, placeholder=name, ready=True)
    await world.exactly(1, placeholder=name, unschedulable=True)
    assert (warm.node, warm.deployment, warm.grace_s, warm.profile.priority) == (small, None, 0, -10)
    assert (warm.requests, world.deployments) == (requests | {"pods": 1000}, {})
    for _ in range(2):
        assert await world.outcome(KeepPlaceholders(name, None)) == "done"
    await world.until(lambda: not world.placeholders and not world.pods)


async def test_fewer_replicas_keep_the_warm_one_and_another_size_replaces_it(world, priority_class):
    await world.node()
    await keep(world, 2)
    [warm] = await world.exactly(1, ready=True)

    await keep(world, 1)
    assert await world.exactly(1) == [warm]
    await keep(world, 1, requests=(("cpu", 1000),))
    await world.exactly(1, ready=True, requests={"cpu": 1000, "pods": 1000})
    assert warm.name not in world.pods


async def test_a_worker_displaces_a_placeholder_which_then_waits_for_a_node(world, priority_class):
    node = await world.node()
    await keep(world)
    await world.exactly(1, ready=True)

    [worker] = await world.deployment(1)
    await world.admit(worker, node)

    await world.exactly(1, deployment="worker", ready=True)
    await world.exactly(1, placeholder="notebooks", unschedulable=True)


async def test_the_taint_of_a_full_node_is_put_on_and_taken_off_beside_others(world):
    node = await world.node(taints=[GPU])
    for full in (False, True, True, False):
        await taint_full(world, node, full)
        assert world.nodes[node].taints == (Taint("gpu"), *[Taint(FULL)] * full)
    assert await world.outcome(TaintFull("no-such", True)) == "gone"


async def test_a_placeholder_that_is_evicted_from_a_full_node_waits_for_another(world, priority_class):
    node = await world.node()
    await keep(world)
    [pod] = await world.exactly(1, ready=True)
    await taint_full(world, node, True)

    assert await world.outcome(Evict(pod.namespace, pod.name, pod.uid, 0, of_deployment=True)) == "done"

    [waiting] = await world.exactly(1, placeholder="notebooks", unschedulable=True)
    assert await world.exactly(1) == [waiting]


async def test_an_admitted_pod_and_a_job_keep_off_a_full_node(world):
    large, small = await world.node(cpu=64), await world.node(cpu=2)
    [pod] = await world.deployment(1)
    await world.template()

    await taint_full(world, large, True)
    await world.admit(pod, None)
    await world.create_job()

    assert {each.node for each in await world.exactly(2, ready=True)} == {small}


async def test_a_rejected_worker_is_gone_and_its_rejection_says_where_it_may_run(world):
    [pod] = await world.workers(1)

    world.reject(pod)

    seen = await world.until(lambda: world.rejections.get(pod.name))
    assert pod.name not in world.pods
    assert (seen.uid, seen.node, seen.requests, seen.resident) == (pod.uid, pod.node, pod.requests, False)
    assert (seen.constraints.node_selector, seen.constraints.affinity) == (world.selector, ())


async def test_a_pod_that_may_need_a_new_node_names_no_node_since_karpenter_would_ignore_it(real):
    await taint_full(real, await real.node(), True)
    [pod] = await real.deployment(1)
    await real.admit(pod, None, node_selector=(("pool", "big"),))

    spec = real.request("GET", pod_path(pod.namespace, pod.name))["spec"]
    assert node_terms(spec) == [{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["big"]}]}]
