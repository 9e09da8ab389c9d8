"""What both adapters do for Sublet's own queue: Jobs, node protection, OOM kills and tokens."""

import pytest

from sublet.controllers.framework.cluster import DeleteJob, Identity, ProtectNode, Template
from sublet.controllers.framework.constraints import Constraints

ONE_CORE = {"cpu": 1000, "pods": 1000}


async def test_a_template_is_seen(world):
    seen = await world.template(serviceAccountName="runner")
    assert seen == Template(
        world.namespace, "big", ONE_CORE, Constraints(world.selector), "runner", seen.revision
    )


async def test_a_job_runs_one_marked_pod_where_it_was_sent_however_often_it_is_made(world):
    await world.node(cpu=64)
    small = await world.node(cpu=2)
    await world.template(gated=True)

    trace = f"00-{'1' * 32}-{'2' * 16}-01"
    assert [await world.create_job(node=small, traceparent=trace) for _ in range(2)] == ["done", "done"]

    [pod] = await world.exactly(1, ready=True)
    assert (pod.job, pod.template, pod.seat, pod.traceparent) == ("job", "big", "seat-1", trace)
    assert (pod.node, pod.protects_node, pod.deployment, pod.ended) == (small, True, None, None)
    assert {each.uid for each in world.history} == {pod.uid}


async def test_a_job_waits_for_a_node_with_its_labels(world):
    await world.node()
    await world.template()
    await world.create_job(node_selector=(("colour", "blue"),))
    await world.exactly(1, unschedulable=True)

    blue = await world.node(labels={"colour": "blue"})
    assert await world.exactly(1, node=blue)


async def test_a_job_needs_its_template(world):
    assert await world.create_job() == "gone"


@pytest.mark.parametrize("outcome", ["succeeded", "failed", "oom"])
async def test_an_ended_pod_frees_its_room_and_stays_until_its_job_is_deleted(world, outcome):
    pod = await world.running_job()
    world.end(pod, outcome)
    await world.exactly(1, ended=outcome)
    await world.create_job("next", pod.node)
    await world.exactly(1, job="next", ready=True)
    assert world.pods[pod.name].ended == outcome
    assert await world.evict(pod) == "gone"

    deletions = [await world.outcome(DeleteJob(world.namespace, "job")) for _ in range(2)]

    assert deletions == ["done", "gone"]
    await world.exactly(0, job="job")


async def test_deleting_a_job_ends_its_running_pod(world):
    await world.running_job()
    assert await world.outcome(DeleteJob(world.namespace, "job")) == "done"
    await world.until(lambda: not world.pods)


async def test_an_evicted_jobs_pod_is_gone_with_no_outcome(world):
    assert await world.evict(await world.running_job()) == "done"
    await world.until(lambda: not world.pods)
    assert {each.ended for each in world.history} == {None}


async def test_a_worker_that_is_killed_for_memory_stays_and_says_when(world):
    [pod] = await world.workers(1)
    world.kill_for_memory(pod)
    await world.until(lambda: world.pods[pod.name].oom_at)
    assert (pod.oom_at, world.pods[pod.name].ended) == (None, None)


async def test_node_protection_is_added_and_removed(world):
    [pod] = await world.workers(1)
    for protects_node in (False, True, True, False):
        assert await world.outcome(ProtectNode(pod.namespace, pod.name, pod.uid, protects_node)) == "done"
        await world.exactly(1, protects_node=protects_node)
    assert await world.outcome(ProtectNode(pod.namespace, pod.name, "another", True)) == "gone"


async def test_a_token_names_its_service_account_and_its_pod(world):
    [pod] = await world.workers(1)
    identify = world.cluster.identify
    assert await identify(world.token()) == Identity(world.namespace, "default")
    assert await identify(world.token(pod)) == Identity(world.namespace, "default", pod.name, pod.uid)


@pytest.mark.parametrize("token", ["", "made-up"])
async def test_a_wrong_token_is_nobodys(world, token):
    assert await world.cluster.identify(token) is None
