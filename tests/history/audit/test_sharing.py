"""Planted breaches of sharing, for a team, a department and a flavor.

The services follow one policy, against which their history must pass. A breach is planted by judging that
history against another policy, as if they had misread it.
"""

from typing import NamedTuple

import pytest

from sublet.api.events import TaskEvent
from sublet.history.audit import Auditor, Rule
from tests.history.audit.running import audit
from tests.scenario import Scenario, department, flavors, gpus, node, policy, pool, tenant

HOUR = 3600


class Level(NamedTuple):
    """Four places on one node, for the team `a` in the department `d`, and for the outsider `b`."""

    name: str

    def amount(self, number):
        return gpus(a100=number) if self.name == "flavor" else {"cpu": number}

    def tenants(self, a, b, *, limit=None, **of_pool):
        size = gpus(1) if self.name == "flavor" else 1
        terms = {"reserved": self.amount(a)} | ({} if limit is None else {"borrow_limit": self.amount(limit)})
        of_department, of_team = (terms, {}) if self.name == "department" else ({}, terms)
        return (
            department("d", **of_department),
            tenant("a", pool(size=size, **of_pool), parent="d", **of_team),
            tenant("b", pool(size=size), reserved=self.amount(b)),
        )

    @property
    def grid(self):
        return {"flavors": flavors("a100", "t4"), "capacity": self.amount(4)}

    def policy(self, *reserved, **terms):
        return policy(*self.tenants(*reserved, **terms), **self.grid)

    def scenario(self, *reserved, **terms):
        nodes = [node("n", {"cpu": 4} | gpus(4), flavor="a100")]
        return Scenario(*self.tenants(*reserved, **terms), nodes=nodes, **self.grid)


@pytest.fixture(params=["team", "department", "flavor"])
def level(request):
    return Level(request.param)


def test_a_broken_promise_is_caught(level):
    grid = level.scenario(0, 0).submit("a", seconds=10).run(until=100).submit("b", 4).run(until=200)
    grid.submit("a").run(until=500).submit("b").run(until=501)
    assert audit(level.policy(0, 0), grid.log) is None

    breach = audit(level.policy(1, 0), grid.log)

    assert breach.rule == Rule.WAIT
    assert f"reservation of {'d' if level.name == 'department' else 'a'} since" in breach.message


def test_a_victim_inside_a_reservation_is_caught(level):
    grid = level.scenario(1, 2).submit("a", 3).submit("b").run(until=100).submit("b").run(until=500)
    assert [each.tenant for each in grid.evictions] == ["a"]
    assert audit(level.policy(1, 2), grid.log) is None

    breach = audit(level.policy(3, 1), grid.log)

    assert breach.rule == Rule.BORROWED
    assert breach.message.endswith(f"reservation of {'d' if level.name == 'department' else 'a'}.")


def test_a_claim_beyond_a_reservation_is_caught(level):
    grid = level.scenario(2, 0).submit("a").submit("b", 3).run(until=100).submit("a").run(until=500)
    assert audit(level.policy(2, 0), grid.log) is None
    assert audit(level.policy(1, 0), grid.log).rule == Rule.CLAIMANT


def test_a_passed_borrow_limit_is_caught(level):
    grid = level.scenario(1, 0).submit("a", 3).run(until=100)
    assert audit(level.policy(1, 0, limit=2), grid.log) is None
    assert audit(level.policy(1, 0, limit=1), grid.log).rule == Rule.LIMIT


def test_a_passed_lend_limit_is_caught(level):
    def lending(most):
        lender, team, other = level.tenants(2, 0)
        (lender if level.name == "department" else team)[0]["spec"]["lendLimit"] = level.amount(most)
        return policy(lender, team, other, **level.grid)

    grid = level.scenario(2, 0).submit("b", 3).run(until=100)
    assert audit(lending(1), grid.log) is None
    assert audit(lending(0), grid.log).rule == Rule.LIMIT


def test_a_passed_capacity_of_one_flavor_is_caught():
    level = Level("flavor")
    grid = level.scenario(0, 0).submit("a", 4).run(until=100)
    smaller = policy(*level.tenants(0, 0), flavors=flavors("a100", "t4"), capacity=gpus(8, a100=3))
    assert audit(smaller, grid.log).rule == Rule.CAPACITY


def kept_out(level, seconds):
    """The team `a` has run a task. Then a limit keeps it out for 12 hours, while `b` runs such tasks."""
    grid = level.scenario(0, 0).submit("a", seconds=10).run(until=100)
    grid.change_policy(*level.tenants(0, 0, limit=0)).submit("b", 60, seconds=seconds).run(until=200)
    return grid.submit("a").run(until=12 * HOUR).submit("b").run(until=12 * HOUR + 1).log


@pytest.mark.slow
def test_a_starved_borrower_is_caught(level):
    history = kept_out(level, HOUR)
    assert Auditor(level.policy(0, 0)).read(history, [(100, level.policy(0, 0, limit=0))]) is None
    assert Auditor(level.policy(0, 0)).read(history, [(100, level.policy(0, 0, paused=True))]) is None
    assert audit(level.policy(0, 0), history).rule == Rule.STARVED


@pytest.mark.slow
def test_a_wait_behind_long_tasks_is_no_starvation():
    level = Level("team")
    assert audit(level.policy(0, 0), kept_out(level, 13 * HOUR)) is None


def coming_and_going(level, *, borrowers):
    """The team `a` wants a worker for a moment, every ten minutes."""
    grid = level.scenario(1, 0).submit("b", borrowers)
    for round_number in range(1, 17):
        grid.run(until=600 * round_number).submit("a", seconds=1)
    return grid.log


@pytest.mark.parametrize(("borrowers", "words"), [(4, "is evicted"), (0, "keeps adding and removing")])
def test_a_loop_under_a_steady_demand_is_caught(level, borrowers, words):
    history = coming_and_going(level, borrowers=borrowers)
    assert audit(level.policy(1, 0), history) is None

    # Without its tasks, the team seems to lose and regain a minimum of one worker.
    steady = [e for e in history if not (isinstance(e.event, TaskEvent) and e.event.tenant == "a")]
    breach = audit(level.policy(1, 0, min_replicas=1), steady)

    assert breach.rule == Rule.STEADY
    assert words in breach.message


def test_a_reservation_of_zero_makes_only_the_workers_that_request_it_borrowed():
    a = tenant("a", pool("plain"), pool("gpu", size={"cpu": 1} | gpus(1)), reserved={"cpu": 6} | gpus(0))
    b = tenant("b", reserved={"cpu": 2} | gpus(2))
    capacity = {"cpu": 8} | gpus(2)
    grid = Scenario(a, b, capacity=capacity).submit("gpu").run(until=10).submit("b", 7).run(until=100)
    grid.submit("plain", 2, seconds=100).run(until=1000)
    assert [each.claimant for each in grid.evictions] == ["a", "a"]
    assert audit(policy(a, b, capacity=capacity), grid.log) is None


def test_borrowing_one_flavor_does_not_make_another_borrowed():
    def tenants(a100):
        pools = (pool(each, size=gpus(1), flavors=[each]) for each in ("a100", "t4"))
        b = tenant("b", pool(size=gpus(1), flavors=["a100"]), reserved=gpus(a100=1 - a100))
        return tenant("a", *pools, reserved=gpus(a100=a100)), b

    kinds = flavors("a100", "t4")
    nodes = [node(each, gpus(1), flavor=each) for each in ("a100", "t4")]
    grid = Scenario(*tenants(0), nodes=nodes, flavors=kinds).submit("a100").submit("t4").run(until=100)
    grid.submit("b").run(until=500)
    assert audit(policy(*tenants(0), flavors=kinds), grid.log) is None
    assert audit(policy(*tenants(1), flavors=kinds), grid.log).rule == Rule.BORROWED


def test_a_team_may_move_and_a_dated_window_may_open():
    def tenants(parent):
        week = {"from": "1970-01-01T01:00:00Z", "until": "1970-01-01T02:00:00Z", "reserved": {"cpu": 2}}
        return department("d", reserved=2), tenant("a", parent=parent), tenant("b", schedule=[week])

    before, after = (policy(*tenants(parent), capacity=4) for parent in (None, "d"))
    grid = Scenario(*tenants(None), capacity=4).submit("b", 4).run(until=100).submit("a", 4).run(until=1000)
    grid.change_policy(*tenants("d")).run(until=3 * HOUR)
    assert [each.department for each in grid.evictions] == ["d", "d"]
    assert Auditor(before).read(grid.log, [(1000, after)]) is None
    assert audit(before, grid.log).rule == Rule.CLAIMANT
