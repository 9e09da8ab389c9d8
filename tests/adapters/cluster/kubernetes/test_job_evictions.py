"""What Kubernetes' own Job controller makes of an eviction."""

import asyncio

import pytest

from loadtest.stack import manifests
from sublet.adapters.cluster.kubernetes.read.objects import condition
from sublet.adapters.cluster.kubernetes.write import eviction
from sublet.adapters.cluster.kubernetes.write.job_tracking import JOB_TRACKING
from sublet.controllers.framework.cluster import ClusterError, Evict, SetDeadline

NOON = 1_800_000_000
KEEP = "example.com/keep"
"""This finalizer keeps an ended pod, so that the Job controller cannot miss how it has ended."""
FAIL_ON_ERRORS = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
IGNORE_DISRUPTIONS = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAILS_FAST = {"podFailurePolicy": {"rules": [FAIL_ON_ERRORS]}}
PER_INDEX = {"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 0}


class Jobs:
    def __init__(self, world):
        self.world = world
        self._kept = []

    async def running(self, name="job", spec=None, **options):
        world = self.world
        manifest = manifests.job(world.namespace, name, spec, gated=True, ignores_sigterm=True, **options)
        world.plane.create(manifest)
        self._kept.append(pod := await self.gated_pod(name))
        world.request("PATCH", world.path_of(pod), {"metadata": {"finalizers": [JOB_TRACKING, KEEP]}})
        assert await world.admit(pod, await world.node()) == "done"
        return (await world.exactly(1, uid=pod.uid, ready=True))[0]

    async def gated_pod(self, name):
        def found():
            return [pod for pod in self.world.having(gated=True) if pod.profile.workload == f"Job/{name}"]

        [pod] = await self.world.until(found)
        return pod

    async def evict(self, pod, **fields):
        return await self.world.outcome(
            Evict(pod.namespace, pod.name, pod.uid, 600, **{"deadline": NOON, **fields})
        )

    async def result(self, name="job"):
        """Return the Job's final condition, and its counts of successes and failures."""

        def read():
            path = f"/apis/batch/v1/namespaces/{self.world.namespace}/jobs/{name}"
            status = self.world.request("GET", path)["status"]
            end = next((kind for kind in ("Complete", "Failed") if condition(status, kind)), None)
            return end and (end, status.get("succeeded", 0), status.get("failed", 0))

        await asyncio.to_thread(self.world.poll, read)
        return read()

    def metadata(self, pod):
        return self.world.request("GET", self.world.path_of(pod))["metadata"]

    def let_go(self):
        for pod in self._kept:
            self.world.request("PATCH", self.world.path_of(pod), {"metadata": {"finalizers": None}})


@pytest.fixture
def jobs(real):
    yield (jobs := Jobs(real))
    jobs.let_go()


async def test_an_eviction_counts_as_neither_a_failure_nor_a_completion(real, jobs):
    ignores = {"podFailurePolicy": {"rules": [IGNORE_DISRUPTIONS, FAIL_ON_ERRORS]}}
    cases = {
        "plain": ({}, "failed", {}),
        "exits-0": ({}, "succeeded", {}),
        "on-failure": ({}, "failed", {"restartPolicy": "OnFailure"}),
        "per-index": (PER_INDEX, "failed", {}),
        "per-index-exits-0": (PER_INDEX, "succeeded", {}),
        "fails-fast": (FAILS_FAST, "failed", {}),
        "ignores-disruptions": (ignores, "failed", {}),
    }

    async def trial(name, spec, outcome, options):
        pod = await jobs.running(name, spec, **options)
        assert await jobs.evict(pod) == "done"
        assert jobs.metadata(pod)["finalizers"] == [KEEP]
        # A pod that is released is replaced while it terminates, so no other pod is.
        assert ("batch.kubernetes.io/controller-uid" in jobs.metadata(pod)["labels"]) == (
            name != "fails-fast"
        )
        real.end(pod, outcome)
        real.end(await jobs.gated_pod(name), "succeeded")
        return await jobs.result(name)

    results = await asyncio.gather(*(trial(name, *case) for name, case in cases.items()))

    assert dict(zip(cases, results, strict=True)) == dict.fromkeys(cases, ("Complete", 1, 0))
    assert all(pod.profile.preemptible for pod in real.history)


async def test_the_eviction_of_any_other_pod_counts(real, jobs):
    pod = await jobs.running()
    assert await jobs.evict(pod, deadline=None) == "done"
    real.end(pod, "failed")
    assert await jobs.result() == ("Failed", 0, 1)


async def test_a_budget_that_refuses_leaves_the_pod_untouched_unless_it_is_overridden(real, jobs):
    pod = await jobs.running("worker", {"podFailurePolicy": {"rules": [IGNORE_DISRUPTIONS, FAIL_ON_ERRORS]}})
    protect(real)
    before = jobs.metadata(pod)

    assert (await jobs.evict(pod), jobs.metadata(pod)) == ("refused", before)

    assert await jobs.evict(pod, overrides_budget=True) == "done"
    real.end(pod, "failed")
    real.end(await jobs.gated_pod("worker"), "succeeded")
    assert await jobs.result("worker") == ("Complete", 1, 0)


@pytest.mark.parametrize("spec", [{}, FAILS_FAST], ids=["plain", "released"])
@pytest.mark.parametrize("trouble", ["late budget", "crash"])
async def test_a_pod_that_stays_after_all_is_counted_again(real, jobs, monkeypatch, spec, trouble):
    pod, evict = await jobs.running("worker", spec), eviction.evict
    before = jobs.metadata(pod)

    async def interrupted(connection, call, *, dry_run=False):
        if not dry_run:
            assert JOB_TRACKING not in jobs.metadata(pod)["finalizers"]
            if spec:
                real.poll(lambda: "ownerReferences" not in jobs.metadata(pod))
            if trouble == "crash":
                raise ClusterError("Sublet has crashed.")
            protect(real)
        await evict(connection, call, dry_run=dry_run)

    monkeypatch.setattr(eviction, "evict", interrupted)
    assert await jobs.evict(pod) == ("failed" if trouble == "crash" else "refused")
    if trouble == "crash":
        await real.exactly(1, uid=pod.uid, deadline=NOON)
        assert await real.outcome(SetDeadline(pod.namespace, pod.name, pod.uid, None)) == "done"

    real.poll(lambda: "ownerReferences" in jobs.metadata(pod))
    after = jobs.metadata(pod)
    assert (set(after["finalizers"]), after["labels"]) == (set(before["finalizers"]), before["labels"])
    real.end(pod, "succeeded")
    assert await jobs.result("worker") == ("Complete", 1, 0)


def protect(world):
    budget = manifests.disruption_budget(world.namespace, "budget", "worker")
    world.plane.create(budget | {"spec": {"minAvailable": 1, "selector": budget["spec"]["selector"]}})
    path = f"/apis/policy/v1/namespaces/{world.namespace}/poddisruptionbudgets/budget"
    world.poll(lambda: world.request("GET", path)["status"]["currentHealthy"] == 1)
