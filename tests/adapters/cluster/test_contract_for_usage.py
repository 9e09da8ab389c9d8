"""What both sides of the cluster port say of usage, and of what may be moved."""

import time
from contextlib import nullcontext
from dataclasses import replace

import pytest

from loadtest.stack.kubernetes.metrics_server import metrics_api
from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.http.paths import METRICS_PATH
from sublet.adapters.cluster.kubernetes.metrics import read_samples
from sublet.controllers.framework.cluster import ClusterError, ProtectNode, UsageSample

GOOD = {
    "metadata": {"name": "good"},
    "timestamp": "1970-01-01T00:01:00Z",
    "usage": {"cpu": "1", "memory": "1Ki"},
}


async def test_usage_is_that_of_the_pods_that_run_where_there_is_a_metrics_api(world, plane):
    first, second = await world.workers(2)
    with pytest.raises(ClusterError, match="has no metrics API"):
        await world.cluster.usage(pods=False)

    if plane is None:
        world.cluster.meter = lambda pod: {"cpu": 0.25, "memory": 2**20}
    began = time.time()
    with metrics_api(plane, lambda pod: 0.25) if plane else nullcontext():
        brief, whole = await world.cluster.usage(pods=False), await world.cluster.usage(pods=True)

    assert (brief.nodes[first.node].used, brief.pods) == ({"cpu": 0.5, "memory": 2**21}, None)
    assert began <= brief.nodes[first.node].at <= time.time()
    assert whole.pods[f"{second.namespace}/{second.name}"].used == {"cpu": 0.25, "memory": 2**20}


def let_list_node_metrics(world):
    name, rbac = world.namespace, "rbac.authorization.k8s.io"
    rule = {"apiGroups": ["metrics.k8s.io"], "resources": ["nodes"], "verbs": ["list"]}
    world.request("POST", f"/apis/{rbac}/v1/clusterroles", {"metadata": {"name": name}, "rules": [rule]})
    binding = {
        "metadata": {"name": name},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": name, "name": "default"}],
    }
    world.request("POST", f"/apis/{rbac}/v1/clusterrolebindings", binding)
    account = replace(world.plane.admin, token=world.token())
    world.poll(lambda: account.request("GET", f"{METRICS_PATH}/nodes"))


async def test_a_right_that_is_missing_is_named_and_the_nodes_are_read_without_the_pods(real):
    plane, name, node = real.plane, real.namespace, await real.node()
    async with KubernetesCluster(plane.kubeconfig_for(name, "default")) as cluster:
        with metrics_api(plane, lambda pod: 0):
            with pytest.raises(ClusterError, match=r"403: nodes.metrics.k8s.io is forbidden"):
                await cluster.usage(pods=True)
            let_list_node_metrics(real)
            usage = await cluster.usage(pods=True)

    assert (node in usage.nodes, usage.pods) == (True, None)
    assert "pods.metrics.k8s.io is forbidden" in usage.trouble


async def test_a_worker_that_protects_its_node_may_still_be_moved_to_another_node(world):
    [pod] = await world.workers(1)
    assert await world.outcome(ProtectNode(pod.namespace, pod.name, pod.uid, True)) == "done"
    [pod] = await world.exactly(1, protects_node=True)

    assert (pod.profile.workload, pod.profile.fixed) == ("Deployment/worker", None)
    assert pod.profile.constraints.allow("another", world.selector, ())
    assert not pod.profile.constraints.allow("another", {}, ())


@pytest.mark.parametrize(
    "bad",
    [
        None,
        {},
        GOOD | {"timestamp": None},
        GOOD | {"usage": {"cpu": "-1", "memory": "1"}},
        GOOD | {"usage": {"cpu": "1e99", "memory": "1"}},
        GOOD | {"containers": 3},
    ],
)
def test_a_sample_that_makes_no_sense_is_passed_over_and_named_if_there_is_no_other(bad):
    assert read_samples({"items": [GOOD, bad]}) == {"good": UsageSample(60, {"cpu": 1, "memory": 1024})}
    with pytest.raises(ClusterError, match="no sample that can be read"):
        read_samples({"items": [bad]})


def test_an_answer_that_is_no_list_is_an_error():
    with pytest.raises(ClusterError, match="other than a list"):
        read_samples([])
