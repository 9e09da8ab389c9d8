"""The mistakes that teams make every week, on three nodes that one tenant has wholly borrowed."""

import json
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.rigs.installation import LABEL, Layout
from sublet.controllers.scaler.quota.seniority import TOGETHER_S
from tests.real.operator import Operator

WORKER = {"cpu": "25"}
"""Four fit on a node."""


@dataclass(frozen=True)
class ThreeNodes(Layout):
    """`pod_options` are the owner's."""

    borrower_requests: bool = True

    def nodes(self, installation):
        return [{LABEL: installation}] * 3

    def grids(self, installation):
        yield document("Grid", "main", grace=self.grace_s, killAfter=1, nodeSelector={LABEL: installation})

    def workloads(self, namespace):
        borrower = manifests.deployment(namespace, "borrower", gated=False, requests=WORKER)
        if not self.borrower_requests:
            del borrower["spec"]["template"]["spec"]["containers"][0]["resources"]
            limits = [{"type": "Container", "defaultRequest": WORKER}]
            yield core(namespace, "LimitRange", "defaults", limits=limits)
        yield borrower
        yield manifests.deployment(namespace, "owner", gated=False, requests=WORKER, **self.pod_options)


def core(namespace, kind, name, **spec):
    return manifests.core_object(kind, namespace, name, spec=spec)


@pytest.fixture
def all_lent(helm_up, control_plane):
    @asynccontextmanager
    async def lend(*, borrower_requests=True, **owners_pods):
        reserved = {"borrower": 0, "owner": 150}
        layout = ThreeNodes(reserved, 2, pod_options=owners_pods, borrower_requests=borrower_requests)
        async with helm_up(layout) as rig:
            rig.applications["borrower"].submit(20)
            await rig.until_busy({"borrower": 12})
            yield rig, (operator := Operator(control_plane, rig))
            assert not operator.refusals()

    return lend


async def evictions(rig):
    await rig.until_all_is_read()
    return [event["data"] for event in rig.recorder.events["eviction"]]


async def test_a_misspelt_volume_claim_evicts_nobody_and_the_status_has_the_schedulers_words(
    all_lent, control_plane
):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "dtaa"}}]
    async with all_lent(volumes=volumes) as (rig, operator):
        rig.applications["owner"].submit(2)
        message = await operator.until_condition("pool", "owner", "Satisfied", "PodFailed")
        control_plane.create(manifests.pod(rig.installation.name, "plain", volumes=volumes))
        await operator.kubectl("wait", "pod", "plain", "--for=condition=PodScheduled=False")
        schedulers = await operator.kubectl(
            "get", "pod", "plain", "--output=jsonpath={.status.conditions[0].message}"
        )

        words = 'persistentvolumeclaim "dtaa" not found'
        assert words in message
        assert words in schedulers
        assert await evictions(rig) == []

        await operator.patch("deployment", "owner", template={"spec": {"volumes": None}})
        await rig.until_busy({"borrower": 10, "owner": 2})
        assert len(await evictions(rig)) == 2


async def test_four_workers_that_must_spread_cost_four_evictions_and_a_limit_range_sizes_the_borrower(
    all_lent,
):
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "owner"}},
    }
    async with all_lent(borrower_requests=False, topologySpreadConstraints=[spread]) as (rig, operator):
        await operator.until_shown("tenants", "HELD BORROWED", {"borrower": "300 300", "owner": "0 0"})
        rig.applications["owner"].submit(4)
        await rig.until_busy({"borrower": 8, "owner": 4})

        nodes = await operator.kubectl(
            "get", "pods", "--selector=app=owner", "--output=jsonpath={..nodeName}"
        )
        assert sorted(Counter(nodes.split()).values()) == [1, 1, 2]
        assert len(await evictions(rig)) == 4


async def test_pods_that_admission_makes_larger_have_room_made_for_their_whole_size(all_lent, control_plane):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandboxed"}}
    runtime |= {"handler": "sandboxed", "overhead": {"podFixed": WORKER}}
    control_plane.kubectl("apply", "--filename=-", stdin=json.dumps(runtime))
    async with all_lent(runtimeClassName="sandboxed") as (rig, operator):
        rig.applications["owner"].submit(6)
        await rig.until_busy({"borrower": 6, "owner": 3})

        await operator.until_shown("tenants", "HELD", {"borrower": "150", "owner": "150"})
        assert len(await evictions(rig)) == 6


async def test_a_quota_of_two_costs_two_evictions_and_is_named_until_it_is_raised(all_lent, control_plane):
    priority = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "owner"},
        "value": 0,
    }
    control_plane.kubectl("apply", "--filename=-", stdin=json.dumps(priority))
    async with all_lent(priorityClassName="owner") as (rig, operator):
        scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["owner"]}]}
        control_plane.create(
            core(rig.installation.name, "ResourceQuota", "two", hard={"pods": "2"}, scopeSelector=scope)
        )
        await operator.kubectl("wait", "resourcequota", "two", "--for=jsonpath={.status.hard.pods}=2")
        rig.applications["owner"].submit(6)
        await rig.until(
            "the other notices are withdrawn", lambda: len(rig.recorder.notices("withdrawn")) == 4
        )

        assert "exceeded quota: two" in await operator.until_condition(
            "pool", "owner", "Satisfied", "PodRefused"
        )
        assert rig.recorder.bound() == {"borrower": 10, "owner": 2}
        assert len(await evictions(rig)) == 2

        await operator.patch("resourcequota", "two", hard={"pods": "6"})
        await rig.until_busy({"borrower": 6, "owner": 6})


async def test_a_missing_secret_costs_one_eviction_until_it_is_created(all_lent, control_plane):
    async with all_lent(fault="missing secret") as (rig, operator):
        rig.applications["owner"].submit(4)
        await rig.until(
            "the other notices are withdrawn", lambda: len(rig.recorder.notices("withdrawn")) == 3
        )

        message = await operator.until_condition("pool", "owner", "PodsHealthy", "CreateContainerConfigError")
        assert manifests.MISSING_SECRET in message
        await operator.until_described("pool", "owner", "Warning", "CreateContainerConfigError")
        await operator.until_shown("pools", "WORKERS BUSY", {"borrower": "11 11", "owner": "1 0"})
        assert len(await evictions(rig)) == 1

        control_plane.create(manifests.missing_secret(rig.installation.name))
        await rig.until_busy({"borrower": 8, "owner": 4})
        assert len(await evictions(rig)) == 4


async def test_a_crash_loop_costs_one_eviction_until_the_template_is_corrected(all_lent):
    async with all_lent(fault="crash") as (rig, operator):
        rig.applications["owner"].submit(4)
        await operator.until_condition("pool", "owner", "PodsHealthy", "CrashLoopBackOff")
        assert len(await evictions(rig)) == 1

        mend = [{"op": "remove", "path": "/spec/template/spec/containers/0/command"}]
        await operator.kubectl("patch", "deployment", "owner", "--type=json", f"--patch={json.dumps(mend)}")
        await rig.until_busy({"borrower": 8, "owner": 4})
        assert len(await evictions(rig)) == 4


async def test_a_borrower_keeps_nothing_by_a_raise_a_pause_or_a_budget(all_lent, control_plane):
    async with all_lent() as (rig, operator):
        stands_at = time.time() + TOGETHER_S
        await rig.until("the owner's reservation stands", lambda: time.time() > stands_at)
        await operator.patch("tenant", "borrower", reserved={"cpu": 5000})
        await operator.patch("pool", "borrower", paused=True)
        control_plane.create(manifests.disruption_budget(rig.installation.name, "never", "borrower"))
        message = await operator.until_condition("tenant", "borrower", "ReservationCovered", "NotCovered")
        await operator.until_condition("pool", "borrower", "Satisfied", "Paused")
        assert message.startswith("Of its 5000 cpu, 150 is in force.")

        rig.applications["owner"].submit(9)
        await rig.until_busy({"borrower": 6, "owner": 6})

        assert [each["data"]["protected"] for each in rig.recorder.notices("served")] == [True] * 6
        assert len(await evictions(rig)) == 6
