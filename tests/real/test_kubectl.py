"""Sublet from its chart, with the rights that the chart gives it, operated with kubectl alone."""

import json
import math
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from loadtest.benchmarks.story import Story, layout
from loadtest.stack import manifests
from loadtest.stack.documents import document
from loadtest.stack.rigs.installation import Layout
from loadtest.stack.rigs.topics import seconds
from tests.real.operator import Operator
from tests.real.story_checks import check_story_and_shares

SMALL = Layout({"app-a": 6, "app-b": 4}, grace_s=2)


async def test_the_story_plays_with_an_account_for_each_service(helm_up, control_plane):
    async with helm_up(layout(cores=100, grace_s=12), layout="split") as rig:
        await (story := Story(rig)).play()
        operator, recorder = Operator(control_plane, rig), rig.recorder

        check_story_and_shares(story)

        await operator.until_shown(
            "tenants", "RESERVED HELD BORROWED", {"app-a": "50 60 10", "app-b": "20 0 0", "app-c": "30 40 10"}
        )
        for kind in ("tenant", "pool"):
            await operator.until_described(kind, "app-a", "NoticeServed", "Evicted")
            await operator.until_described(kind, "app-b", "Reclaiming", "Reclaimed")
        warned = await operator.kubectl(
            "get",
            "events",
            "--field-selector=involvedObject.kind=Pod,reason=NoticeServed",
            "--output=jsonpath={.items[*].involvedObject.name}",
        )
        assert sorted(warned.split()) == sorted(each["data"]["worker"] for each in recorder.notices("served"))
        assert operator.refusals() == []


async def test_kubectl_scale_and_a_window_each_move_the_workers_with_notices(helm_up, control_plane):
    async with helm_up(SMALL) as rig:
        operator = Operator(control_plane, rig)

        def claimants():
            return [notice["data"]["claimant"] for notice in rig.recorder.notices("served")]

        for tenant, application in rig.applications.items():
            application.submit(SMALL.reserved[tenant])
        await rig.until_busy(SMALL.reserved)
        for application in rig.applications.values():
            application.submit(10)
        await rig.until_all_is_read()

        await operator.kubectl("scale", "tenant", "app-a", "--replicas=3")
        await operator.until_shown(
            "tenants", "RESERVED HELD BORROWED WAITING", {"app-a": "3 6 3 10", "app-b": "4 4 0 10"}
        )
        assert claimants() == []
        await operator.kubectl("scale", "tenant", "app-b", "--replicas=7")
        await rig.until_busy({"app-a": 3, "app-b": 7})
        assert claimants() == ["app-b"] * 3
        await operator.until_shown(
            "pools", "WORKERS REASON", {"app-a": "3 ShareReached", "app-b": "7 ShareReached"}
        )
        await operator.until_shown("grids", "CAPACITY RESERVED HELD", {"main": "10 10 10"})

        opens = math.ceil((time.time() + 5) / 60) * 60
        cron = datetime.fromtimestamp(opens, ZoneInfo("Asia/Kathmandu")).strftime("%M %H * * *")
        window = {"cron": cron, "duration": "10m", "timeZone": "Asia/Kathmandu"}
        await operator.patch("tenant", "app-b", schedule=[window | {"reserved": {"cpu": 2}}])
        await operator.patch("tenant", "app-a", schedule=[window | {"reserved": {"cpu": 8}}])
        await rig.until("the window is near", lambda: time.time() > opens - 30)
        await rig.until_busy({"app-a": 8, "app-b": 2})

        assert claimants()[3:] == ["app-a"] * 5
        assert min(seconds(notice["time"]) for notice in rig.recorder.notices("served")[3:]) >= opens
        await operator.until_shown("tenants", "RESERVED HELD", {"app-a": "8 8", "app-b": "2 2"})
        assert operator.refusals() == []


async def test_a_dry_run_needs_only_the_right_to_read(helm_up, control_plane):
    async with helm_up(SMALL, dryRun=True) as rig:
        log = rig.installation.processes["actuator"].log
        rig.applications["app-a"].submit(3)
        await rig.until("it would scale", lambda: "/app-a from 0 to 3." in log.read_text())
        assert Operator(control_plane, rig).refusals() == []


async def test_what_is_invalid_or_unwelcome_is_reported_and_changes_nothing(helm_up, control_plane):
    async with helm_up(SMALL, bus="memory") as rig:
        operator = Operator(control_plane, rig)
        await operator.patch("pool", "app-a", minReplicas=2)
        await operator.until_bound({"app-a": 2})

        await operator.kubectl("scale", "tenant", "app-a", "--replicas=400")
        assert await operator.until_accepted("tenant", "app-a", accepted=False) == (
            "spec.cores: brings the reservations to 404, above the capacity of Grid main (10). "
            "Its last good version stays in force."
        )
        await operator.until_shown(
            "tenants", "RESERVED HELD ACCEPTED", {"app-a": "6 2 False", "app-b": "4 0 True"}
        )
        await operator.kubectl("scale", "tenant", "app-a", "--replicas=5")
        assert await operator.until_accepted("tenant", "app-a", accepted=True) == "This version is in force."

        await operator.patch("tenant", "app-b", namespaces=["elsewhere"])
        await operator.until_accepted("pool", "app-b", accepted=False)
        control_plane.create(manifests.deployment(operator.namespace, "stranger", gated=False))
        pool = document("Pool", "stranger", tenant="app-b", targetRef={"name": "stranger"}, minReplicas=3)
        await operator.kubectl("apply", "--filename=-", stdin=json.dumps(pool))
        assert await operator.until_accepted("pool", "stranger", accepted=False) == (
            f"spec.tenant: Tenant app-b does not list the namespace {operator.namespace} in spec.namespaces. "
            "It is not in force."
        )

        bound = await operator.kubectl("get", "tenant", "app-a", "--output=jsonpath={.status.namespaces[*]}")
        assert bound == operator.namespace
        await operator.patch("tenant", "app-a", namespaces=["default", operator.namespace])
        # It names the same Deployment, which is not in its own namespace.
        outsider = document("Pool", "outsider", "default", **pool["spec"] | {"tenant": "app-a"})
        control_plane.create(outsider)
        await operator.kubectl("wait", "-n=default", "pool/outsider", "--for=condition=Satisfied=False")
        await operator.patch("pool", "app-a", minReplicas=3)
        await operator.until_bound({"app-a": 3})
        generation = "--output=jsonpath={.metadata.generation}"
        assert await operator.kubectl("get", "deployment", "stranger", generation) == "1"

        await operator.patch("tenant", "app-b", namespaces=["elsewhere", operator.namespace])
        await operator.until_bound({"app-a": 3, "stranger": 3})
        assert operator.refusals() == []
