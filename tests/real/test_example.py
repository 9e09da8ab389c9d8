"""The two-tier example's manifests, on a real API server."""

import asyncio

import pytest
import yaml

from loadtest.stack.waiting import PATIENCE_S
from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.read.requests import read_amounts
from sublet.controllers.framework.cluster import CreateJob
from tests.repository import ROOT

EXAMPLE = ROOT / "k8s/examples/two-tier"


def documents(name):
    return list(yaml.safe_load_all((EXAMPLE / name).read_text()))


@pytest.fixture
def example(control_plane):
    """With one node, such as Karpenter would add."""
    [node_pool], [cluster] = documents("karpenter.yaml"), documents("cluster.yaml")
    node = node_pool["spec"]["template"]
    allocatable = {name: str(amount) for name, amount in cluster["nodeGroups"][1]["allocatable"].items()}
    control_plane.kubectl("apply", "--validate=strict", f"--filename={EXAMPLE / 'workers.yaml'}")
    control_plane.add_node(
        "big-1", allocatable | {"pods": "110"}, node["metadata"]["labels"], node["spec"]["taints"]
    )
    yield control_plane
    control_plane.remove_namespace("reports")
    control_plane.remove_node("big-1")


async def test_the_workers_are_as_the_policy_says_and_a_job_runs_on_a_big_node(example):
    small, big = (each["spec"] for each in documents("policy.yaml") if each["kind"] == "Pool")
    job = CreateJob(
        "reports", "job", big["templateRef"]["name"], "seat-1", None, tuple(big["nodeSelector"].items())
    )

    async with (
        asyncio.timeout(PATIENCE_S),
        KubernetesCluster(example.kubeconfig) as cluster,
        cluster.watch() as deltas,
    ):
        first = await anext(deltas)
        assert (await cluster.call(job)).outcome == "done"
        nodes = (
            pod.node async for delta in deltas for pod in delta.pods.values() if pod and pod.job and pod.node
        )
        assert await anext(nodes) == "big-1"

    for pool, source in ((small, first.deployments["reports/small"]), (big, first.templates["reports/big"])):
        assert source.requests == read_amounts(pool["worker"]["requests"] | {"pods": 1})
    assert first.deployments["reports/small"].gated
