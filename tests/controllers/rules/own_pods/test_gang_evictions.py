"""The pods of a gang get notice together, are spared together, and are evicted together."""

import pytest

from sublet.api.events import Eviction, Notice, ReplicaChange, WorkerChanged
from tests.controllers.rules.own_pods.gangs import GangScenario, two_tenants
from tests.own_pods import own_pods
from tests.scenario import GRACE, POD_START, department, hosts, tenant


def workers(events):
    return sorted(each.worker for each in events)


def test_a_gang_that_is_borrowed_in_part_goes_whole_and_starts_again_whole():
    grid = two_tenants(2, 2).gang("g", 4).run(until=700).submit("b", 1, seconds=500).run(until=1000)
    assert (len(grid.served), len({each.deadline for each in grid.served})) == (4, 1)
    assert (grid.times(Eviction), grid.running("a")) == ([700 + GRACE] * 4, [])
    assert len(set(grid.run(until=5000).starts_of("g")[4:])) == 1
    assert len(grid.running("a")) == 4


def test_the_notices_are_withdrawn_together():
    grid = two_tenants(1, 3).create("a", seconds=150).gang("g", 3).run(until=100)
    grid.submit("b", 2).run(until=110)
    assert {"g.0", "g.1", "g.2"} <= set(workers(grid.served))
    grid.applications.cancel("b", 2)
    grid.run(until=1000)
    assert (workers(grid.withdrawn), grid.evictions) == (workers(grid.served), [])


def test_the_victim_order_counts_the_work_of_the_whole_gang():
    grid = two_tenants(1, 3).create("a").run(until=100).gang("g", 3).run(until=300)
    assert workers(grid.submit("b").run(until=1000).evictions) == ["a-1"]


def test_the_room_of_the_whole_gang_counts_so_that_nobody_else_is_evicted():
    grid = two_tenants(1, 5).gang("g", 4).run(until=100).create("a", 2).run(until=200)
    assert workers(grid.submit("b", 4).run(until=1000).evictions) == ["g.0", "g.1", "g.2", "g.3"]
    assert grid.workers["b"] == 4


def test_a_gang_that_is_not_preemptible_is_spared_inside_the_reservation():
    grid = two_tenants(3, 3).create("a", 3, priority=1).run(until=1000)
    grid.gang("g", 2, of=3).gang("g", 1, of=3, preemptible=False).run(until=1010)
    assert workers(grid.submit("b", 3).run(until=2000).evictions) == ["a-1", "a-2", "a-3"]


def test_remade_pods_that_appear_one_by_one_are_a_gang_again():
    grid = two_tenants(1, 3).gang("g", 3, gated=False, preemptible=False).run(until=100)
    grid.submit("b", 2, seconds=190).run(until=100 + GRACE)
    assert len(grid.evictions) == 3
    for time in (600, 640, 680):
        grid.run(until=time).gang("g", 1, of=3)
    assert grid.run(until=1000).starts_of("g")[3:] == [680 + POD_START] * 3


def test_a_pod_that_joins_a_gang_under_notice_goes_with_it():
    tenants = tenant("a", own_pods(), reserved=1), tenant("b", reserved=4)
    grid = GangScenario(*tenants, nodes=hosts(1, size=8), capacity=5)
    grid.gang("g", 3).run(until=100).submit("b", 3).run(until=150)
    grid.gang("g", 1, of=3).gang("g", 1, of=3, size=0.5, gated=False).run(until=200)
    assert grid.why_waiting("g.3").reason == "GangUnderNotice"
    assert grid.run(until=1000).times(Eviction) == [100 + GRACE] * 4


def test_a_gang_in_a_department_goes_whole_for_an_outsider():
    tenants = department("d", reserved=3), tenant("a", own_pods(), parent="d"), tenant("b", reserved=1)
    grid = GangScenario(*tenants, capacity=4).gang("g", 4).run(until=700).submit("b").run(until=2000)
    assert (grid.times(Eviction), grid.workers["b"]) == ([700 + GRACE] * 4, 1)


def test_a_hold_on_one_of_its_nodes_ends_the_whole_gang():
    grid = GangScenario(tenant("a", own_pods()), tenant("b", reserved=4), nodes=hosts(2, size=2))
    grid.gang("g", 4).run(until=100).place("b", exclusive=True, drainTimeout="10s").run(until=1000)
    assert (grid.times(Eviction), grid.withdrawn) == ([110 + GRACE] * 4, [])


@pytest.mark.parametrize("service", ["scaler", "observer", "actuator", "preemptor"])
@pytest.mark.parametrize("stage", [50, 150, Notice, Eviction, ReplicaChange, WorkerChanged, 282, 400])
def test_a_restart_at_any_stage_changes_nothing(service, stage):
    tenants = tenant("a", own_pods(), reserved=1), tenant("b", own_pods("b"), reserved=4)
    grid = GangScenario(*tenants, capacity=5).gang("g", 4).gang("h", 1, of=3, pool="b", size=2)
    for time in (50, 100, 150, 282, 400):
        grid.run(until=time)
        if time == 100 and not isinstance(stage, int):
            fields = {} if stage in (Notice, Eviction) else {"tenant": "b"}
            grid.once(stage, lambda _: grid.restart(service), **fields)
        if time == 100:
            grid.gang("h", 2, of=3, pool="b")
        elif time == stage:
            grid.restart(service)
    grid.run(until=1000)
    assert (len(grid.served), grid.times(Eviction)) == (4, [100 + GRACE] * 4)
    assert (grid.starts_of("h"), grid.running("a")) == ([100 + GRACE + POD_START] * 3, [])


def test_a_gang_that_lacks_a_pod_does_not_claim_the_room_of_its_own_pods():
    grid = GangScenario(tenant("a", own_pods(), own_pods("a2"), reserved=2), capacity=5)
    grid.create("a", 2, size=2).run(until=60).gang("g", 1, of=2, pool="a2", gated=False).run(until=120)
    grid.gang("g", 1, of=2, pool="a2").run(until=1000)
    assert (grid.running("a2"), len(grid.running("a"))) == (["g.0", "g.1"], 1)
