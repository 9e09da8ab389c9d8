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
def campus(control_plane, sublet):
    with headroom_rig(control_plane, sublet, boot_s=1, empty_for_s=3) as campus:
        yield campus


def until_status(campus, **counts):
    campus.until(lambda: counts.items() <= campus.headroom().get("status", {}).items())


def test_a_pod_takes_the_warm_node_the_next_one_comes_and_it_goes_when_the_window_closes(campus):
    opened = datetime.fromtimestamp((time.time() // 60 - 2) * 60, UTC)
    window = {"cron": f"{opened.minute} {opened.hour} * * *", "duration": "1h", "nodes": 1}
    campus.keep_warm(nodes=0, requests={"cpu": 3}, schedule=[window])
    until_status(campus, wanted=1, warm=1, booting=0)
    (first,) = campus.autoscaler.booted

    with campus.autoscaler.stalled():
        pod = campus.start("notebook", cores=2)
        assert (pod["status"]["phase"], pod["spec"]["nodeName"]) == ("Running", first)
        until_status(campus, wanted=1, warm=0, booting=1)

    until_status(campus, wanted=1, warm=1, booting=0)
    _, spare = campus.autoscaler.booted
    campus.until(lambda: campus.warm_nodes() == [spare])

    closes_at = int(time.time()) + 4
    campus.headroom(schedule=[window | {"duration": closes_at - int(opened.timestamp())}])
    campus.until(lambda: not campus.warm_nodes())
    assert time.time() >= closes_at
    until_status(campus, wanted=0, warm=0, booting=0)
    campus.until(lambda: list(campus.autoscaler.used_at) == [first])


def test_a_rejected_pod_is_reported_with_its_nodes_limit_and_brings_a_node(campus):
    full = campus.start("first", cores=1)["spec"]["nodeName"]
    campus.plane.hide_pods(full, int(NODE["pods"]) - 1)

    rejected = campus.start("second", cores=1)
    assert (rejected["status"]["reason"], rejected["spec"]["nodeName"]) == ("OutOfpods", full)

    def warnings():
        about = f"involvedObject.uid={rejected['metadata']['uid']},source=sublet,type=Warning"
        path = f"/api/v1/namespaces/{campus.name}/events?fieldSelector={about}"
        return [each["message"] for each in campus.plane.admin.request("GET", path)["items"]]

    campus.until(warnings)
    (message,) = warnings()
    assert f"{campus.name}/second" in message
    assert full in message
    assert f" {NODE['pods']} " in message
    campus.until(lambda: set(campus.warm_nodes()) - {full})
    assert len(campus.autoscaler.booted) == 2
