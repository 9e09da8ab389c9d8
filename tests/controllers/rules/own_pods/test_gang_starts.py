"""The pods of a gang start together or not at all."""

import pytest

from sublet.api.events import Eviction, ReplicaChange, WorkerChanged
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.constraints import Constraints
from sublet.controllers.scaler.gangs.admission import GangAdmission
from sublet.controllers.scaler.gangs.own_pods import LAST_POD_WITHIN_S, REMEMBERED_FOR_S, OwnGangs
from tests.controllers.rules.own_pods.gangs import GangScenario, two_tenants
from tests.own_pods import own_pods
from tests.scenario import GRACE, POD_START, hosts, node, pool, tenant


def alone(cores, **pool):
    return GangScenario(tenant("a", own_pods(**pool), reserved=cores), capacity=cores)


def test_a_gang_waits_for_all_its_pods_and_nobody_gets_notice_meanwhile():
    grid = two_tenants().submit("b", 8).run(until=100).gang("g", 2, of=3).run(until=1000)
    assert (grid.served, grid.why_waiting("g.0").reason) == ([], "GangIncomplete")
    grid.gang("g", 1, of=3).run(until=1010)
    assert grid.why_waiting("g.0").reason == "Reclaiming"
    grid.run(until=2000)
    assert (len(grid.evictions), grid.starts_of("g")) == (3, [1000 + GRACE + POD_START] * 3)


@pytest.mark.parametrize(
    ("sizes", "pool", "reason"),
    [
        ([None, None], {}, "GangSizeInvalid"),
        ([0], {}, "GangSizeInvalid"),
        ([2, 3, 2], {}, "GangSizeInvalid"),
        ([9] * 9, {}, "TooLarge"),
        ([3] * 3, {"maxReplicas": 2}, "MaxReplicas"),
    ],
)
def test_a_gang_that_can_never_start_is_told_so_and_holds_up_nobody(sizes, pool, reason):
    grid = two_tenants(**pool)
    for size in sizes:
        grid.gang("g", 1, gang_size=size)
    grid.run(until=10).gang("later", 2).run(until=2000)
    wait = grid.why_waiting("g.0")
    assert (wait.reason, wait.is_hopeless, grid.running("a")) == (reason, True, ["later.0", "later.1"])


def test_two_gangs_never_hold_half_of_each_others_room():
    grid = alone(6)
    for _ in range(4):
        grid.gang("g", 1, of=4, seconds=100).gang("h", 1, of=4, seconds=100)
    grid.run(until=1000)
    assert (grid.starts_of("g"), grid.starts_of("h")) == ([POD_START] * 4, [100 + 2 * POD_START] * 4)


def test_a_launcher_and_its_workers_each_count_at_their_own_size_on_their_own_nodes():
    nodes = [node("small", 1, labels={"kind": "small"}), node("big", 6, labels={"kind": "big"})]
    grid = GangScenario(tenant("a", own_pods(), reserved=7), tenant("b"), nodes=nodes)
    grid.submit("b", 7).run(until=100)
    for kind, pods, size in (("small", 1, 1), ("big", 2, 3)):
        grid.gang("g", pods, of=3, size=size, constraints=Constraints(node_selector={"kind": kind}))
    grid.run(until=1000)
    assert grid.starts_of("g") == [100 + GRACE + POD_START] * 3
    assert [grid.cluster.pods[f"default/g.{index}"].node for index in range(3)] == ["small", "big", "big"]


def test_a_launcher_does_not_start_while_its_workers_have_no_room():
    grid = alone(6).create("a", size=2, seconds=500).run(until=10)
    grid.gang("g", 1, of=3).gang("g", 2, of=3, size=2).run(until=1000)
    assert grid.starts_of("g") == [500 + 2 * POD_START] * 3


def test_a_pod_that_finishes_frees_its_room_and_ends_no_other():
    grid = (
        alone(3).gang("g", 1, of=3, seconds=50).gang("g", 2, of=3).run(until=10).create("a").run(until=1000)
    )
    assert (grid.running("a"), grid.started["a-1"]) == (["a-1", "g.1", "g.2"], 50 + 2 * POD_START)


def test_the_replacement_of_a_lost_pod_goes_before_a_later_gang():
    grid = alone(3).gang("g", 3).run(until=10).gang("h", 1).run(until=100)
    grid.delete("g.1").gang("g", 1, of=3).run(until=1000)
    assert grid.running("a") == ["g.0", "g.2", "g.3"]


def test_the_last_indexes_of_a_job_start_though_they_are_fewer_than_the_size():
    grid = alone(4).gang("g", 4, seconds=100).run(until=110).gang("g", 2, of=4).run(until=120)
    grid.restart("scaler").run(until=1000)
    assert grid.starts_of("g")[4:] == [110 + LAST_POD_WITHIN_S + POD_START] * 2


def test_a_gang_that_ended_long_ago_needs_all_its_pods_again():
    grid = alone(4).gang("g", 4, seconds=100).run(until=110 + REMEMBERED_FOR_S)
    assert grid.gang("g", 2, of=4).run(until=5000).running("a") == []


def test_a_pod_that_is_deleted_between_the_seats_and_the_admissions_leaves_no_half_gang():
    grid = alone(4)
    grid.once(ReplicaChange, lambda _: grid.delete("g.1"))
    grid.gang("g", 3).run(until=1000)
    assert (grid.started, len(grid.gated("a"))) == ({}, 2)
    assert grid.gang("g", 1, of=3).run(until=1100).starts_of("g") == [1000 + POD_START] * 3


@pytest.mark.parametrize(("preemptible", "running"), [(True, []), (False, ["g.0", "g.2"])])
def test_a_gang_that_loses_a_pod_before_any_has_run_is_called_off_if_it_may_be(preemptible, running):
    grid = alone(4).gang("g", 3, preemptible=preemptible).run(until=1).delete("g.1").run(until=1000)
    assert (grid.running("a"), sorted(grid.started)) == (running, running)


def test_pods_that_passed_the_gate_count_and_the_rest_join_them():
    grid = (
        alone(4).gang("g", 2, of=4, gated=False).run(until=100).gang("g", 2, of=4).create("a").run(until=1000)
    )
    assert grid.running("a") == sorted(grid.started) == ["g.0", "g.1", "g.2", "g.3"]


def test_gangs_and_single_pods_start_by_priority_and_then_by_age():
    grid = alone(2).create("a", 2, seconds=100).run(until=10)
    grid.create("a", name="old", size=2, seconds=100).gang("g", 2, seconds=100)
    grid.create("a", name="young", seconds=100).create("a", name="urgent", size=2, seconds=100, priority=1)
    assert list(grid.run(until=1000).started)[2:] == ["urgent", "old", "g.0", "g.1", "young"]


def test_later_pods_do_not_take_the_room_of_a_gang_that_waits_for_earlier_ones():
    grid = alone(6).create("a", 2).gang("g", 3).create("a", 5).run(until=100)
    assert grid.running("a") == ["a-1", "a-2", "a-3", "g.0", "g.1", "g.2"]


def test_max_replicas_counts_gangs_and_single_pods_together():
    grid = alone(8, maxReplicas=4).create("a", 2, seconds=100).run(until=10)
    grid.gang("g", 3).create("a", 3).run(until=1000)
    assert (grid.starts_of("g"), len(grid.running("a"))) == ([100 + 2 * POD_START] * 3, 4)


def test_a_gang_with_a_pod_that_is_not_preemptible_starts_only_inside_the_reservation():
    grid = two_tenants().gang("g", 4, of=5).gang("g", 1, of=5, preemptible=False).run(until=2000)
    assert (grid.running("a"), grid.why_waiting("g.0").reason) == ([], "NotPreemptible")
    grid.gang("h", 2, of=3).gang("h", 1, of=3, preemptible=False).run(until=2010)
    grid.create("a", 2, preemptible=False).run(until=3000)
    assert grid.running("a") == ["a-1", "h.0", "h.1", "h.2"]


def test_a_gang_with_a_bad_image_costs_no_second_round_of_victims():
    grid = two_tenants().submit("b", 8).run(until=100)
    failure = Failure("ImagePullBackOff", "no such image")
    grid.cluster.start_failure = lambda pod: failure if pod.profile.images == ("typo",) else None
    grid.gang("g", 2, images=("typo",)).run(until=1000).gang("h", 2, images=("typo",)).run(until=3000)
    assert (len(grid.served), grid.times(Eviction)) == (2, [100 + GRACE] * 2)


def test_an_elastic_grid_admits_a_gang_whole_and_waits_for_its_nodes():
    grid = GangScenario(tenant("a", own_pods()), nodes=hosts(1, size=2), capacity=5, elastic=True)
    grid.gang("g", 3).gang("h", 3).run(until=2000)
    assert grid.gated("a") == ["h.0", "h.1", "h.2"]


def test_gangs_of_more_kinds_of_pod_than_are_planned_at_a_time_all_start(monkeypatch):
    monkeypatch.setattr("sublet.controllers.observer.workers.own_pods.MOST_WAITING_SETS", 3)
    grid = alone(2)
    for role in ("launcher", "worker"):
        for index in range(10):
            grid.gang(f"g{index}", 1, of=2, seconds=10, images=(f"{role}-{index}",))
    assert len(grid.run(until=1000).finished) == 20


def test_a_gang_that_collects_room_and_its_tenants_first_worker_both_start():
    grid = GangScenario(tenant("a", own_pods(), pool("w"), reserved=1), tenant("b"), capacity=4)
    grid.submit("b", 3, seconds=1000).run(until=10).gang("g", 2, seconds=100).run(until=20)
    grid.submit("b", 20, seconds=1000).submit("w", seconds=50).run(until=3000)
    assert (len(grid.starts_of("g")), len(grid.starts("w"))) == (2, 1)


def test_worker_changed_names_the_gang():
    grid = alone(4).gang("g", 2).create("a").run(until=100)
    seen = {(each.worker, each.gang, each.dedicated) for each in grid.events(WorkerChanged)}
    assert seen == {("g.0", "g", False), ("g.1", "g", False), ("a-1", None, False)}


def test_a_plan_looks_at_few_of_a_thousand_waiting_gangs(monkeypatch):
    grid, looks = alone(4), []
    for index in range(1000):
        grid.gang(f"g{index}", 2, seconds=100)
    grid.run(until=10)
    for owner, name in ((GangAdmission, "_admit"), (OwnGangs, "_next_batch")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, real=real: looks.append(1) or real(*args))
    grid.run(until=250)
    assert len(grid.started) == 12
    assert len(looks) < 200
