"""The figures of a run, from planted events, so that they do not depend on what the scaler does."""

import json
from operator import attrgetter

import pytest

from sublet.api.units import format_time
from sublet.simulation.cluster_setup import flavors_by_pool, without_lending
from sublet.simulation.results.collector import ResultCollector
from sublet.simulation.results.model import Comparison
from sublet.simulation.results.report import as_html
from sublet.simulation.results.summary import as_json, as_table
from tests.history.events import START, at, eviction, worker
from tests.organisation import A100, GPU, T4, policy

CORES = {"capacity": {"cpu": 16}}


def tasks(tenant, pool, count, submit, start, finish, flavor=None):
    """Tasks that each get a worker of their own. Times are minutes."""
    for n in range(count):
        name = f"{pool}-{flavor}-{submit}-{start}-{n}"
        task = {"tenant": tenant, "task": name, "pool": pool}
        yield at(submit, "task-submitted", **task)
        yield at(submit, "task-routed", attempt=1, **task)
        yield worker(start, name, tenant=tenant, pool=pool, flavor=flavor)
        yield at(start, "task-started", worker=name, **task)
        yield at(finish, "task-finished", worker=name, outcome="succeeded", **task)
        yield worker(finish, name, "gone", tenant=tenant, pool=pool)


def collected(rules, *events):
    collector = ResultCollector(rules, START, {}, flavors_by_pool(rules, None))
    for envelope in sorted((each for some in events for each in some), key=attrgetter("time")):
        collector.on_event(envelope)
    return collector.result(16)


def waited_minutes(rules, *events):
    run = collected(rules, *events)
    waits = {each.name: each.figures.longest_reserved_wait_s / 60 for each in run.tenants}
    assert run.total.longest_reserved_wait_s / 60 == max(waits.values())
    return {name: minutes for name, minutes in waits.items() if minutes}


def test_a_wait_for_reserved_gpus_counts_while_the_tenant_borrows_cores():
    rules = policy({"capacity": {"cpu": 16, GPU: 4}}, a={"reserved": {"cpu": 4, GPU: 2}})

    assert waited_minutes(rules, tasks("a", "plain", 6, 0, 0, 90), tasks("a", "gpu", 2, 2, 83, 85)) == {
        "a": 81
    }


def test_plain_workers_are_not_owed_the_cores_that_reserved_gpu_workers_use():
    rules = policy({"capacity": {"cpu": 16, GPU: 4}}, a={"reserved": {"cpu": 2, GPU: 2}})

    assert not waited_minutes(rules, tasks("a", "gpu", 2, 0, 0, 90), tasks("a", "plain", 1, 2, 80, 85))


def test_borrowed_t4s_neither_use_up_reserved_a100s_nor_end_the_wait_for_them():
    events = (
        tasks("vision", "gpu", 1, 0, 5, 90, "t4"),
        tasks("vision", "gpu", 3, 0, 10, 90, "t4"),
        tasks("vision", "gpu", 2, 0, 40, 90, "a100"),
    )

    assert waited_minutes(policy(), *events) == {"vision": 40, "lab": 40}


def lab(x=None, y=None):
    """Two levels of departments, of which only the upper one has cores of its own."""
    x, y = ({"parent": "lab", "reserved": {"cpu": 2}} | (each or {}) for each in (x, y))
    return policy(CORES, org={"reserved": {"cpu": 5}}, lab={"parent": "org"}, x=x, y=y)


@pytest.mark.parametrize(
    ("rules", "running", "waits"),
    [
        (lab(), 1, {"x": 30, "lab": 30, "org": 30}),
        (lab(), 3, {"lab": 30, "org": 30}),
        (lab(), 4, {"org": 30}),
        (lab(), 5, {}),
        (lab(x={"borrowLimit": {"cpu": 1}}), 3, {}),
        (lab(y={"lendLimit": {"cpu": 1}}), 3, {"org": 30}),
        (without_lending(lab()), 2, {"org": 30}),
        (without_lending(lab()), 3, {}),
    ],
)
def test_a_wait_counts_from_the_nearest_level_that_has_the_room(rules, running, waits):
    assert (
        waited_minutes(rules, tasks("x", "plain", running, 0, 0, 90), tasks("x", "plain", 1, 5, 35, 40))
        == waits
    )


def test_a_department_has_not_waited_for_the_team_that_it_does_not_serve():
    own = [tasks(team, "plain", 2, 0, 0, 90) for team in "xy"]

    waits = waited_minutes(lab(), *own, tasks("x", "plain", 1, 5, 60, 70), tasks("y", "plain", 1, 5, 8, 60))

    assert waits == {"org": 3}


def test_a_dated_window_starts_a_wait_with_no_event():
    window = {"from": format_time(START + 1200), "until": format_time(START + 7200), "reserved": {"cpu": 1}}
    rules = policy(CORES, lab={"schedule": [window]}, x={"parent": "lab"})

    assert waited_minutes(rules, tasks("x", "plain", 1, 0, 50, 60)) == {"lab": 30}


def test_a_department_shows_the_sums_of_its_teams_and_the_total_counts_them_once():
    evicted = eviction(30, "w")
    evicted = evicted._replace(event=evicted.event.model_copy(update={"tenant": "speech"}))
    events = tasks("vision", "gpu", 2, 0, 0, 60, "a100"), tasks("speech", "gpu", 3, 0, 0, 30, "t4"), [evicted]
    run = collected(policy(), *events)
    comparison = Comparison(run, run)

    document = json.loads(as_json(comparison))["lending"]
    department = document["tenants"]["lab"]
    assert (department["tasks"], department["evictions"], department["utilisation"]) == (5, 1, 0.35)
    assert (document["total"]["tasks"], document["total"]["evictions"]) == (5, 1)
    assert department["flavors"][T4] == {
        "peak": 3,
        "reservedHours": 2,
        "usedHours": 1.5,
        "borrowedHours": 0.5,
    }
    assert document["tenants"]["speech"]["flavors"][T4]["borrowedHours"] == 1
    assert document["tenants"]["speech"]["parent"] == "lab"
    lines = as_table(comparison).splitlines()
    assert [line[:8].rstrip() for line in lines[3:11:2]] == ["ads", "lab", "  vision", "  speech"]
    assert f"vision {A100} on 2 2.00 2.00 0.00" in [" ".join(line.split()) for line in lines]
    assert all(text in as_html(comparison, "") for text in ("team in lab", T4))


def test_a_plain_reservation_covers_any_flavor():
    events = tasks("a", "gpu", 1, 0, 0, 60, "a100"), tasks("a", "gpu", 3, 0, 0, 60, "t4")

    [tenant] = collected(policy(a={"reserved": {GPU: 2}}), *events).tenants

    assert {name: each.borrowed_hours for name, each in tenant.flavors.items()} == {
        GPU: 2,
        A100: 0.5,
        T4: 1.5,
    }


@pytest.mark.parametrize(("reserved_by_b", "waits"), [(4, {}), (3, {"a": 30})])
def test_reserved_cores_give_no_right_to_the_gpus_that_others_reserve(reserved_by_b, waits):
    grid = {"capacity": {"cpu": 16, GPU: 4}}
    rules = policy(grid, a={"reserved": {"cpu": 4}}, b={"reserved": {GPU: reserved_by_b}})

    assert waited_minutes(rules, tasks("a", "gpu", 1, 0, 30, 40)) == waits


def test_a_wait_begins_when_another_tenants_window_stops_reserving_the_gpus():
    window = {"from": format_time(START + 1200), "until": format_time(START + 7200), "reserved": {"cpu": 1}}
    b = {"reserved": {GPU: 4}, "schedule": [window]}
    rules = policy({"capacity": {"cpu": 16, GPU: 4}}, a={"reserved": {"cpu": 4}}, b=b)

    assert waited_minutes(rules, tasks("a", "gpu", 1, 0, 50, 60)) == {"a": 30}
