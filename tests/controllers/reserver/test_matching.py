import pytest

from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.controller import Resync
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.reserver.matcher import FOR_EVER
from sublet.controllers.reserver.readings import MOST_READINGS, MOST_STRANGERS
from tests.controllers.reserver.counter import Counter, gang, gangs, metric, nodes

A = Node("a", {"cpu": 6000}, {"disk": "ssd", "db": "", "gpus": "4"}, taken={"cpu": 2000})
B = Node("b", {"cpu": 4000}, {"disk": "hdd"})
NEAR = "node.values.latency < 5"


def asking(select, *inputs):
    return Counter(nodes(A, B), gangs(t=gang(select=select)), *inputs)


@pytest.mark.parametrize(
    ("select", "until"),
    [
        (NEAR, 180),
        ('node.values["latency"] in [1, 2]', 180),
        ("node.usage.cpu < 0.5 * node.allocatable.cpu", 180),
        ("node.usage.cpu < node.allocatable.cpu / 2", 180),
        ("has(node.usage.memory) && node.usage.memory == 1024 * 1024", 180),
        ("node.allocatable.cpu == 8", FOR_EVER),
        ('node.labels["disk"] == "ssd" // Fast ones.', FOR_EVER),
        ('"db" in node.labels', FOR_EVER),
        ('"db" in .node.labels', FOR_EVER),
        ('"d" + "b" in node.labels', FOR_EVER),
        ("has(node.labels.db)", FOR_EVER),
        ("int(node.labels.gpus) > 2", FOR_EVER),
        ('node.labels.exists(key, key.startsWith("gpu")) && node.labels.disk != ""', FOR_EVER),
        ('node.name.startsWith("a")', FOR_EVER),
        ('node.name.matches("^a[0-9]{0,3}$")', FOR_EVER),
        ('node.labels.db != "old"', FOR_EVER),
    ],
)
def test_what_people_write_picks_the_node_that_they_mean(select, until):
    counter = Counter(
        nodes(A, B),
        metric("a", 0, {"cpu": "3500m", "memory": "1Mi"}, latency=2),
        metric("b", 0, {"cpu": 2}, latency=9),
    )
    assert counter.step(gangs(t=gang(select=select))).matches == {select: {"a": until}}


def test_a_select_is_reported_from_its_first_gang_to_its_last():
    counter = Counter(nodes(A))
    assert counter.step(gangs(t=gang(select=NEAR), plain=gang(count=2))).matches == {NEAR: {}}
    assert counter.step(gangs(u=gang(select=NEAR)), metric("b", 0, latency=1)).matches == {}
    assert counter.step(gangs(t=None), nodes(B)).matches == {NEAR: {"b": 180}}
    assert counter.step(gangs(u=None)).matches == {NEAR: None}
    assert counter.core.next_deadline() is None


def test_only_changes_are_reported_until_a_recap():
    counter = asking(NEAR, metric("a", 0, latency=1))
    assert counter.step(metric("b", 5, latency=1), at=5).matches == {NEAR: {"b": 185}}
    assert counter.step(Resync()).matches == {NEAR: {"a": 180, "b": 185}}
    assert counter.step(metric("b", 6, latency=7), at=6).matches == {NEAR: {"b": None}}
    assert counter.step(ClusterReport(nodes={"a": None})).matches == {NEAR: {"a": None}}


@pytest.mark.parametrize(
    "select",
    [
        NEAR,
        "!(node.values.latency > 5)",
        f'node.name == "a" && (!has(node.values.latency) || {NEAR})',
        f'node.name == "a" && (!has((node.values.latency)) || {NEAR})',
        f'node.name == "a" && (!("latency" in node.values) || {NEAR})',
    ],
)
def test_a_stale_value_matches_nothing(select):
    counter = asking(select, metric("a", 0, latency=1))
    assert counter.core.next_deadline() == 180
    assert counter.step(at=180).matches == {select: {"a": None}}
    assert counter.core.next_deadline() is None


def test_a_stale_value_does_not_matter_where_a_fresh_one_decides():
    counter = asking(select := f"{NEAR} || node.values.backup < 5", metric("a", 0, latency=1))
    counter.step(metric("a", 100, backup=1), at=100)
    assert counter.step(at=180).matches == {select: {"a": 280}}


def test_readings_from_two_producers_merge_and_survive_a_restart():
    reports = nodes(A), gangs(t=gang(select=(select := f"{NEAR} && node.usage.cpu < 1")))
    counter = Counter(*reports, metric("a", 0, latency=1))
    assert counter.step(metric("a", 50, {"cpu": 0}), at=50).matches == {select: {"a": 180}}
    assert counter.restart(*reports).matches == {select: {"a": 180}}


def test_late_and_future_readings_change_nothing():
    counter = asking(NEAR)
    counter.step(metric("a", 100, latency=1), at=100)
    assert counter.step(metric("a", 99, latency=9), metric("a", 9999, latency=9)).matches == {}
    assert counter.step(metric("a", 101, latency=9), at=101).matches == {NEAR: {"a": None}}


def test_what_is_stored_is_bounded():
    counter = asking(NEAR, *(metric("a", -1, **{f"v{n}": n}) for n in range(2 * MOST_READINGS)))
    strangers = [metric(f"n{n}", 0, latency=1) for n in range(2 * MOST_STRANGERS)]

    assert counter.step(metric("a", 0, latency=1), *strangers).matches == {NEAR: {"a": 180}}
    assert len(counter.saved.tables["readings"]) == MOST_STRANGERS + 1
    assert len(counter.saved.tables["readings"]["a"]["values"]) == MOST_READINGS
