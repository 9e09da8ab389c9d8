"""How the Kubernetes adapter watches policy objects, and writes their statuses and Events."""

import asyncio
import json

import pytest

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.waiting import PATIENCE_S
from sublet.adapters.cluster.kubernetes import KubernetesCluster
from sublet.adapters.cluster.kubernetes.read.objects import read_pod
from sublet.controllers.framework.cluster import PostEvent, WriteStatus
from tests.command import sublet


@pytest.fixture
async def cluster(plane):
    async with KubernetesCluster(plane.kubeconfig, watch_policy=True) as cluster:
        yield cluster
    plane.kubectl("delete", "sublet", "--all")


async def next_changes(deltas, known):
    """Return the next changes. The watch of a new CRD may restart, and then lists everything again."""
    async with asyncio.timeout(PATIENCE_S):
        async for delta in deltas:
            changes = delta.resources or {}
            if delta.full:
                everything = dict.fromkeys(known) | changes
                changes = {key: each for key, each in everything.items() if each != known.get(key)}
            if changes:
                return changes
    raise AssertionError("The watch has ended.")


def status(tenant, **fields):
    return WriteStatus("Tenant", "", tenant, json.dumps({"conditions": [], **fields}))


async def test_objects_are_seen_as_they_come_and_go(plane, cluster):
    async with cluster.watch() as deltas:
        assert (await anext(deltas)).resources == {}

        plane.create(document("Pool", "p", "default", tenant="a", targetRef={"name": "w"}))
        pool = (await next_changes(deltas, {}))["Pool/default/p"]
        assert (pool.kind, pool.generation, pool.spec["tenant"]) == ("Pool", 1, "a")

        plane.kubectl("delete", "pool", "p")
        assert await next_changes(deltas, {"Pool/default/p": pool}) == {"Pool/default/p": None}


async def test_a_new_status_is_no_change(plane, cluster):
    plane.create(document("Tenant", "a"))
    async with cluster.watch() as deltas:
        assert (known := (await anext(deltas)).resources).keys() == {"Tenant//a"}
        assert (await cluster.call(status("a", cores=1))).outcome == "done"
        plane.create(document("Tenant", "b"))
        assert (await next_changes(deltas, known)).keys() == {"Tenant//b"}


async def test_objects_are_not_watched_unless_asked_for(plane):
    async with KubernetesCluster(plane.kubeconfig) as cluster, cluster.watch() as deltas:
        assert (await anext(deltas)).resources is None


async def test_a_status_replaces_the_one_before(plane, cluster):
    plane.create(document("Tenant", "a"))
    await cluster.call(status("a", held={"cpu": 1, "memory": 2**40}))
    await cluster.call(status("a", held={"cpu": 0.5}))
    assert plane.kubectl("get", "tenant", "a", "--output=jsonpath={.status.held}") == '{"cpu":0.5}'
    assert (await cluster.call(status("nobody"))).outcome == "gone"


async def test_describe_shows_an_event_on_a_deployment_whose_uid_was_not_known(plane, cluster):
    plane.create(manifests.deployment("default", "described"))
    answer = await cluster.call(PostEvent("Deployment", "default", "described", None, "Evicted", "Twice."))
    description = plane.kubectl("describe", "deployment", "described")
    plane.kubectl("delete", "deployment", "described")
    assert answer.outcome == "done"
    assert "Twice." in description


async def test_an_event_can_be_about_an_object_with_the_longest_name(cluster):
    answer = await cluster.call(PostEvent("Tenant", "", "a." * 126 + "a", "uid", "Evicted", "Once."))
    assert (answer.outcome, answer.detail) == ("done", "")


def test_a_pod_is_read_with_its_own_grace():
    pod = manifests.pod("default", "slow")
    pod["metadata"]["uid"], pod["spec"]["terminationGracePeriodSeconds"] = "uid", 600
    assert read_pod(pod).grace_s == 600


def test_sublet_topics_finds_the_own_topics_that_the_clusters_tenants_ask_for(plane):
    for name, own_topic in {"own": True, "shared": False}.items():
        plane.create(document("Tenant", name, ownTopic=own_topic))
    try:
        printed = sublet("topics", "--print", f"--kubeconfig={plane.kubeconfig}").stdout
    finally:
        plane.kubectl("delete", "tenant", "own", "shared")

    assert "sublet.tenant.own" in printed
    assert "sublet.tenant.shared" not in printed
