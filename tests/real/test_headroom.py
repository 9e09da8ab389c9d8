"""Warm nodes and pod slots for plain pods, from the chart with no Kafka and no tenant."""

import time
from datetime import UTC, datetime

import pytest

from loadtest.stack.rigs.headroom import NODE, headroom_installation, headroom_rig


@pytest.fixture(scope="module")
def sublet(control_plane, tmp_path_factory):
    with headroom_installation(control_plane, tmp_path_factory.mktemp("sublet")) as process:
        yield process


@pytest.fixture
def rig(control_plane, sublet):
    with headroom_rig(control_plane, sublet, boot_s=1, empty_for_s=3) as rig:
        yield rig


def until_status(rig, **counts):
    rig.until(lambda: counts.items() <= rig.headroom().get("status", {}).items())


def test_a_pod_takes_the_warm_node_the_next_one_comes_and_it_goes_when_the_window_closes(rig):
    opened = datetime.fromtimestamp((time.time() // 60 - 2) * 60, UTC)
    window = {"cron": f"{opened.minute} {opened.hour} * * *", "duration": "1h", "nodes": 1}
    rig.keep_warm(nodes=0, requests={"cpu": 3}, schedule=[window])
    until_status(rig, wanted=1, warm=1, booting=0)
    (first,) = rig.autoscaler.booted

    with rig.autoscaler.stalled():
        pod = rig.start("notebook", cores=2)
        assert (pod["status"]["phase"], pod["spec"]["nodeName"]) == ("Running", first)
        until_status(rig, wanted=1, warm=0, booting=1)

    until_status(rig, wanted=1, warm=1, booting=0)
    _, spare = rig.autoscaler.booted
    rig.until(lambda: rig.warm_nodes() == [spare])

    closes_at = int(time.time()) + 4
    rig.headroom(schedule=[window | {"duration": closes_at - int(opened.timestamp())}])
    rig.until(lambda: not rig.warm_nodes())
    assert time.time() >= closes_at
    until_status(rig, wanted=0, warm=0, booting=0)
    rig.until(lambda: list(rig.autoscaler.used_at) == [first])


def test_a_rejected_pod_is_reported_with_its_nodes_limit_and_brings_a_node(rig):
    full = rig.start("first", cores=1)["spec"]["nodeName"]
    rig.plane.hide_pods(full, int(NODE["pods"]) - 1)

    rejected = rig.start("second", cores=1)
    assert (rejected["status"]["reason"], rejected["spec"]["nodeName"]) == ("OutOfpods", full)

    def warnings():
        about = f"involvedObject.uid={rejected['metadata']['uid']},source=sublet,type=Warning"
        path = f"/api/v1/namespaces/{rig.name}/events?fieldSelector={about}"
        return [each["message"] for each in rig.plane.admin.request("GET", path)["items"]]

    rig.until(warnings)
    (message,) = warnings()
    assert f"{rig.name}/second" in message
    assert full in message
    assert f" {NODE['pods']} " in message
    rig.until(lambda: set(rig.warm_nodes()) - {full})
    assert len(rig.autoscaler.booted) == 2
