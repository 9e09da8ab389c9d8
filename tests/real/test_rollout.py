"""A rollout on a grid that has no spare capacity."""

import asyncio

import pytest

from loadtest.stack.rigs.installation import SERVICES, Layout

WORKERS = 6


class Rollout:
    def __init__(self, rig, plane):
        self.rig = rig
        self.application = rig.applications["app"]
        self._request = plane.admin.request
        self._kubectl = plane.kubectl
        self._path = f"/apis/apps/v1/namespaces/{rig.installation.name}/deployments/app"

    async def begin(self, workers=WORKERS):
        self.application.submit(workers)
        await self.rig.until_busy({"app": workers})
        await self.rig.until_all_is_read()
        self.old = set(self.application.running)
        restart = ("rollout", "restart", f"--namespace={self.rig.installation.name}", "deployment/app")
        await asyncio.to_thread(self._kubectl, *restart)

    def told(self):
        """The busy workers that have been asked to finish."""
        changes = (event["data"] for event in self.rig.recorder.events["worker-changed"])
        leaving = {change["worker"] for change in changes if change["state"] == "leaving"}
        return leaving & self.application.running.keys()

    def is_complete(self, workers):
        deployment = self._request("GET", self._path)
        counts = {
            deployment["status"].get(n, 0) for n in ("replicas", "updatedReplicas", "availableReplicas")
        }
        observed = deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"]
        old_are_gone = all(
            lifetime.gone_at for lifetime in self.rig.recorder.lifetimes.values() if lifetime.name in self.old
        )
        return observed and old_are_gone and counts == {deployment["spec"]["replicas"]} == {workers}

    async def complete(self, workers):
        """Wait for the rollout.

        Each worker that is asked to drain finishes, and a new task replaces its task.
        """

        async def work():
            while True:
                await self.rig.until("a worker is told to finish", self.told)
                self.application.submit(len(told := self.told()))
                await self.rig.until_all_is_read()
                self.application.finish(told & self.application.running.keys())

        working = asyncio.create_task(work())
        try:
            await self.rig.until("the rollout is complete", lambda: self.is_complete(workers))
        finally:
            working.cancel()


class QuickScaleDown(Layout):
    def tenants_and_pools(self, namespace):
        for each in super().tenants_and_pools(namespace):
            yield each | {"spec": each["spec"] | {"idleAfter": 1}} if each["kind"] == "Pool" else each


@pytest.fixture
async def rollout(rig_up, control_plane):
    recorded = ["worker-changed", "task-ended"]
    async with rig_up(
        QuickScaleDown({"app": WORKERS}, grace_s=1, processes=[SERVICES], recorded=recorded)
    ) as rig:
        yield Rollout(rig, control_plane)
    assert rig.recorder.most_bound <= WORKERS


async def test_a_restart_of_a_deployment_with_the_default_strategy_completes_and_loses_no_task(rollout):
    await rollout.begin()
    await rollout.complete(WORKERS)
    assert rollout.old.isdisjoint(rollout.application.running)
    assert not rollout.application.interrupted


async def test_a_pool_can_grow_in_mid_rollout(rollout):
    await rollout.begin(workers=3)
    await rollout.rig.until("a worker is told to finish", rollout.told)

    rollout.application.submit(3)
    await rollout.rig.until_busy({"app": WORKERS})
    await rollout.complete(WORKERS)

    assert not rollout.application.interrupted


@pytest.mark.parametrize("left", [2, 0])
async def test_a_pool_can_shrink_in_mid_rollout(rollout, left):
    await rollout.begin()
    await rollout.rig.until("a worker is told to finish", rollout.told)

    rollout.application.finish(sorted(rollout.old)[left:])
    await rollout.complete(left)

    assert not rollout.application.interrupted
