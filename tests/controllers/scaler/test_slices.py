"""A live scaler does large work in slices. These tests give it a budget of a few workers for each plan."""

from collections import Counter
from dataclasses import replace

import pytest

from sublet.api.events import Eviction, Notice, ReplicaChange, TaskPlaced
from sublet.controllers.framework.controller import AT_ONCE, Now
from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.gangs import admission
from sublet.controllers.scaler.gangs.pending import PendingGang
from sublet.controllers.scaler.plan import GridPlanner
from tests.controllers.properties import test_placements_hold, test_rules_hold, worlds
from tests.controllers.scaler.recount import RecountedScaler
from tests.scenario import GRACE, Scenario, hosts, node, pool, tenant

BUDGET = 10


def sliced(grid):
    """Return the list to which each of the scaler's reports is added from now on."""
    scaler, reports = grid.engine.controllers["scaler"], []
    scaler.work_per_plan, step = BUDGET, scaler.step

    def recorded(inputs, now):
        outputs = step(inputs, now)
        reports.extend(each for each in outputs if isinstance(each, PlanReport))
        return outputs

    scaler.step = recorded
    return reports


def new_seats(report):
    return Counter(seat.pool for seat in report.seats.values() if seat)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: calls.append(args) or original(*args, **more))
    return calls


def test_a_small_scale_up_is_in_the_first_slice_of_a_large_one():
    grid = Scenario(tenant("a", reserved=60), tenant("b", reserved=3), capacity=63)
    reports = sliced(grid)
    grid.submit("a", 60).submit("b", 3).run(until=10)
    slices = [seats for seats in map(new_seats, reports) if seats]
    assert slices[0] == {"a/a": BUDGET, "b/b": 3}
    assert max(each.total() for each in slices[1:]) == BUDGET
    assert grid.workers == {"a": 60, "b": 3}


def test_nobody_borrows_what_a_later_slice_of_a_share_needs():
    grid = Scenario(tenant("a", reserved=40), tenant("b"), capacity=42)
    sliced(grid)
    grid.submit("a", 40).submit("b", 40).run(until=10)
    assert (grid.workers, grid.events(Notice)) == ({"a": 40, "b": 2}, [])


def test_idle_workers_go_in_slices():
    grid = Scenario(tenant("a"), capacity=35).submit("a", 35, seconds=1).run(until=10)
    sliced(grid)
    grid.run(until=200)
    assert [each.replicas for each in grid.events(ReplicaChange, reason="Idle")] == [25, 15, 5, 0]
    assert grid.workers == {"a": 0}


@pytest.mark.parametrize("size", [1, 2])
def test_a_large_reclaim_tries_one_pod_first_and_then_takes_all(size):
    grid = Scenario(tenant("a"), tenant("b", pool(size=size), reserved=48), nodes=hosts(12, size=4))
    grid.submit("a", 48).run(until=100)
    reports = sliced(grid)
    grid.submit("b", 48).run(until=101)
    assert max(len(each.departures) for each in reports) <= BUDGET / 2
    assert grid.times(Notice) == [100] * 48
    grid.run(until=100 + GRACE + 60)
    assert grid.times(Eviction).count(100 + GRACE) == size
    assert grid.workers == {"a": 0, "b": 48 // size}


def test_gangs_are_admitted_in_slices():
    grid = Scenario(tenant("a", reserved=40), nodes=hosts(4, size=10))
    reports = sliced(grid)
    for _ in range(20):
        grid.place("a", count=2)
    grid.run(until=10)
    assert max(new_seats(each).total() for each in reports) == BUDGET
    assert len(grid.events(TaskPlaced)) == 20


def test_gangs_that_lack_nodes_are_not_searched_for_in_every_plan_but_find_a_new_node(monkeypatch):
    monkeypatch.setattr(admission, "SEARCHED_IN_EVERY_PLAN", 2)
    grid = Scenario(tenant("a"), tenant("b"), nodes=hosts(2, size=4))
    for number in range(12):
        grid.place("a", count=2, select=f'node.name == "new-{number}"')
    grid.run(until=10)
    searches = count_calls(monkeypatch, PendingGang, "domains")
    grid.submit("b").run(until=20)
    assert {gang.key for gang, _ in searches} == {"a/a:1", "a/a:2"}
    grid.cluster.put_node(node("new-11", 4))
    grid.run(until=40)
    assert [each.task for each in grid.events(TaskPlaced)] == ["a:12"]


def test_a_longer_backlog_waits_for_the_next_watermark_to_be_planned(monkeypatch):
    grid = Scenario(tenant("a"), capacity=4).submit("a", 50).run(until=10)
    scaler, plans = grid.engine.controllers["scaler"], count_calls(monkeypatch, GridPlanner, "plan")
    scaler.is_watched, demand = True, scaler.cache.demand["a/a"]
    scaler.step([], Now(10, 10))

    def step(tasks, watermark):
        return scaler.step([DemandReport(0, demand={"a/a": replace(demand, open=tasks)})], Now(12, watermark))

    assert ([step(tasks, 10) for tasks in range(51, 60)], plans) == ([[]] * 9, [])
    [report] = scaler.step([], Now(12, 11))
    assert report.pool_summaries["a/a"].wanted == 59
    step(4, 11)
    assert len(plans) == 2


def test_a_stale_scaler_does_not_ask_for_its_next_slice():
    grid = Scenario(tenant("a"), capacity=40).submit("a").run(until=10)
    scaler = grid.engine.controllers["scaler"]
    sliced(grid)
    scaler.step([DemandReport(0, demand={"a/a": replace(scaler.cache.demand["a/a"], open=40)})], Now(10, 10))
    assert scaler.next_deadline() == AT_ONCE
    scaler.step([], Now(100, 10))
    assert scaler.next_deadline() != AT_ONCE
    scaler.step([], Now(101, 100))
    assert scaler.next_deadline() == AT_ONCE


@pytest.mark.xfail(strict=True, reason="Any change of policy rebuilds every grid's state, in one step.")
def test_a_change_to_one_pool_does_not_count_another_tenants_workers_again(monkeypatch):
    grid = Scenario(tenant("a"), tenant("b"), capacity=20).submit("a", 20).run(until=10)
    counted = count_calls(monkeypatch, GridState, "add_worker")
    grid.change_policy(tenant("a"), tenant("b", pool(max_replicas=3))).run(until=11)
    assert len(counted) <= BUDGET


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_the_rules_hold_in_random_worlds_with_the_smallest_slices(monkeypatch):
    def scaler(*args):
        made = RecountedScaler(*args)
        made.work_per_plan = 2
        return made

    monkeypatch.setattr(worlds, "RecountedScaler", scaler)
    seen = Counter()
    for seed in worlds.SEEDS[:4]:
        seen += test_rules_hold.run_world(seed, ()) + test_placements_hold.judge(seed, ())
    assert min(seen["eviction"], seen["gang"]) > 0
