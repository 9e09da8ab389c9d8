import pytest

from sublet.controllers.framework.cluster import Node
from sublet.controllers.framework.controller import AT_ONCE, Resync
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.reserver import service
from sublet.controllers.reserver.matcher import NEVER_STALE
from sublet.controllers.reserver.metrics import MAX_READINGS, MAX_UNKNOWN_NODES
from tests.controllers.reserver.harness import ReserverHarness, gang, gangs, metric, nodes

A = Node("a", {"cpu": 6000}, {"disk": "ssd", "db": "", "gpus": "4"}, taken={"cpu": 2000})
B = Node("b", {"cpu": 4000}, {"disk": "hdd"})
NEAR = "node.values.latency < 5"


def asking(select, *inputs):
    return ReserverHarness(nodes(A, B), gangs(t=gang(select=select)), *inputs)


@pytest.mark.parametrize(
    ("select", "until"),
    [
        (NEAR, 180),
        ('node.values["latency"] in [1, 2]', 180),
        ("node.usage.cpu < 0.5 * node.allocatable.cpu", 180),
        ("node.usage.cpu < node.allocatable.cpu / 2", 180),
        ("has(node.usage.memory) && node.usage.memory == 1024 * 1024", 180),
        ("node.allocatable.cpu == 8", NEVER_STALE),
        ('node.labels["disk"] == "ssd" // Fast ones.', NEVER_STALE),
        ('"db" in node.labels', NEVER_STALE),
        ('"db" in .node.labels', NEVER_STALE),
        ('"d" + "b" in node.labels', NEVER_STALE),
        ("has(node.labels.db)", NEVER_STALE),
        ("int(node.labels.gpus) > 2", NEVER_STALE),
        ('node.labels.exists(key, key.startsWith("gpu")) && node.labels.disk != ""', NEVER_STALE),
        ('node.name.startsWith("a")', NEVER_STALE),
        ('node.name.matches("^a[0-9]{0,3}$")', NEVER_STALE),
        ('node.labels.db != "old"', NEVER_STALE),
    ],
)
def test_what_people_write_picks_the_node_that_they_mean(select, until):
    reserver = ReserverHarness(
        nodes(A, B),
        metric("a", 0, {"cpu": "3500m", "memory": "1Mi"}, latency=2),
        metric("b", 0, {"cpu": 2}, latency=9),
    )
    assert reserver.step(gangs(t=gang(select=select))).matches == {select: {"a": until}}


def test_a_select_is_reported_from_its_first_gang_to_its_last():
    reserver = ReserverHarness(nodes(A))
    assert reserver.step(gangs(t=gang(select=NEAR), plain=gang(count=2))).matches == {NEAR: {}}
    assert reserver.step(gangs(u=gang(select=NEAR)), metric("b", 0, latency=1)).matches == {}
    assert reserver.step(gangs(t=None), nodes(B)).matches == {NEAR: {"b": 180}}
    assert reserver.step(gangs(u=None)).matches == {NEAR: None}
    assert reserver.controller.next_deadline() is None


def test_only_changes_are_reported_until_a_resync():
    reserver = asking(NEAR, metric("a", 0, latency=1))
    assert reserver.step(metric("b", 5, latency=1), at=5).matches == {NEAR: {"b": 185}}
    assert reserver.step(Resync()).matches == {NEAR: {"a": 180, "b": 185}}
    assert reserver.step(metric("b", 6, latency=7), at=6).matches == {NEAR: {"b": None}}
    assert reserver.step(ClusterReport(nodes={"a": None})).matches == {NEAR: {"a": None}}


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
    reserver = asking(select, metric("a", 0, latency=1))
    assert reserver.controller.next_deadline() == 180
    assert reserver.step(at=180).matches == {select: {"a": None}}
    assert reserver.controller.next_deadline() is None


def test_a_stale_value_does_not_matter_where_a_fresh_one_decides():
    reserver = asking(select := f"{NEAR} || node.values.backup < 5", metric("a", 0, latency=1))
    reserver.step(metric("a", 100, backup=1), at=100)
    assert reserver.step(at=180).matches == {select: {"a": 280}}


def test_readings_from_two_producers_merge_and_survive_a_restart():
    reports = nodes(A), gangs(t=gang(select=(select := f"{NEAR} && node.usage.cpu < 1")))
    reserver = ReserverHarness(*reports, metric("a", 0, latency=1))
    assert reserver.step(metric("a", 50, {"cpu": 0}), at=50).matches == {select: {"a": 180}}
    assert reserver.restart(*reports).matches == {select: {"a": 180}}


def test_late_and_future_readings_change_nothing():
    reserver = asking(NEAR)
    reserver.step(metric("a", 100, latency=1), at=100)
    assert reserver.step(metric("a", 99, latency=9), metric("a", 9999, latency=9)).matches == {}
    assert reserver.step(metric("a", 101, latency=9), at=101).matches == {NEAR: {"a": None}}


def test_what_is_stored_is_bounded():
    reserver = asking(NEAR, *(metric("a", -1, **{f"v{n}": n}) for n in range(2 * MAX_READINGS)))
    unknown_nodes = [metric(f"n{n}", 0, latency=1) for n in range(2 * MAX_UNKNOWN_NODES)]

    assert reserver.step(metric("a", 0, latency=1), *unknown_nodes).matches == {NEAR: {"a": 180}}
    assert len(reserver.saved.tables["readings"]) == MAX_UNKNOWN_NODES + 1
    assert len(reserver.saved.tables["readings"]["a"]["values"]) == MAX_READINGS


def test_a_tenants_select_does_not_wait_for_anothers_many_and_each_is_reported_whole(monkeypatch):
    monkeypatch.setattr(service, "EVALUATIONS_PER_STEP", 12)
    monkeypatch.setattr(service, "EVALUATIONS_AT_A_TIME", 1)
    reserver = ReserverHarness(nodes(*(Node(f"n{n}", {}) for n in range(5))))
    many = [f'node.name != "other-{n}"' for n in range(8)]
    demand = gangs(**{f"t{n}": gang(select=select) for n, select in enumerate(many)})
    demand.gangs["b/t"] = gang(select='node.name != ""')
    steps = [reserver.step(demand).matches]
    while reserver.controller.next_deadline() == AT_ONCE:
        steps.append(reserver.step().matches)
    assert [list(each) for each in steps] == [[*many[:2], 'node.name != ""'], many[2:4], many[4:7], many[7:]]
    assert {len(matches) for each in steps for matches in each.values()} == {5}
