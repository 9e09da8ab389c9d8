"""Planted breaches in the history of a tenant's own pods. Each history passes as it really was."""

import pytest

from sublet.api.events import Eviction, Notice, TaskSubmitted, WorkerChanged
from sublet.history.audit import Rule
from tests.history.audit.running import audit
from tests.own_pods import PodScenario, own_pods
from tests.scenario import policy, tenant

GANG = {"labels": {"sublet.dev/gang": "g"}, "gang_size": 2}


def tenants(a, b, **of_pool):
    return tenant("a", own_pods("a", **of_pool), reserved=a), tenant("b", own_pods("b"), reserved=b)


def grid_of(a, b):
    return PodScenario(*tenants(a, b), capacity=4)


def rules(a, b, capacity=4, **of_pool):
    return policy(*tenants(a, b, **of_pool), capacity=capacity)


def passes(grid, a, b):
    assert audit(rules(a, b), grid.log) is None
    return grid.log


def without_reservations(log):
    return [each for each in log if each.event.name != "reservation"]


def with_terms(log, task, **terms):
    """The history as if this pod had had other terms."""

    def changed(event):
        return event.model_copy(update={"own_pod": event.own_pod.model_copy(update=terms)})

    is_it = [isinstance(each.event, TaskSubmitted) and each.event.task == task for each in log]
    assert any(is_it)
    return [e._replace(event=changed(e.event)) if it else e for e, it in zip(log, is_it, strict=True)]


def reclaim():
    """`a-1` has one core and `a-2` three, which `b` takes back."""
    return grid_of(1, 3).create("a").create("a", size=3).run(until=100).create("b", size=3).run(until=1000)


@pytest.mark.parametrize(
    ("misread", "rule"),
    [({"capacity": 3.5}, Rule.CAPACITY), ({"max_replicas": 1}, Rule.LIMIT)],
)
def test_each_pod_counts_at_its_own_size(misread, rule):
    log = passes(grid_of(0, 0).create("a", size=3).create("a", size=0.75).run(until=100), 0, 0)

    assert audit(rules(0, 0, worker={"requests": {"cpu": 4}}), log) is None
    assert audit(rules(0, 0, **misread), log).rule == rule


def test_a_pod_that_had_no_gate_is_not_held_against_sublet():
    grid = grid_of(0, 0).create("a", 4, gated=False, preemptible=False).run(until=100)

    assert audit(rules(0, 0, capacity=2, max_replicas=1), grid.log) is None


def test_a_victim_inside_the_reservation_is_caught():
    log = passes(reclaim(), 1, 3)

    assert audit(rules(4, 0), without_reservations(log)).rule == Rule.BORROWED


def test_a_claim_for_a_pod_that_its_reservation_cannot_cover_is_caught():
    log = passes(reclaim(), 1, 3)

    assert audit(rules(1, 2), without_reservations(log)).rule == Rule.CLAIMANT


def test_a_pod_that_is_not_preemptible_and_is_admitted_beyond_the_reservation_is_caught():
    log = passes(reclaim(), 1, 3)

    assert audit(rules(1, 3), with_terms(log, "a-1", preemptible=False)) is None
    breach = audit(rules(1, 3), with_terms(log, "a-2", preemptible=False))
    assert (breach.rule, breach.envelope.event.name) == (Rule.UNPREEMPTIBLE, "worker-changed")


def test_a_victim_that_is_not_preemptible_and_inside_the_reservation_is_caught():
    grid = grid_of(2, 2).create("a", 4).run(until=100).create("b").run(until=1000)
    [victim] = grid.evicted_tasks

    breach = audit(rules(2, 2), with_terms(passes(grid, 2, 2), victim, preemptible=False))

    assert (breach.rule, breach.envelope.event.name) == (Rule.UNPREEMPTIBLE, "notice")


@pytest.mark.parametrize("preemptible", [True, False])
def test_a_broken_promise_to_a_waiting_pod_is_caught(preemptible):
    grid = grid_of(0, 0).create("a", seconds=10).run(until=100).create("b", 4).run(until=200)
    log = passes(grid.create("a", size=2).run(until=600).create("b").run(until=601), 0, 0)
    log = without_reservations(with_terms(log, "a-2", preemptible=preemptible))

    assert audit(rules(1, 0), log) is None
    assert audit(rules(2, 0), log).rule == Rule.WAIT


def test_a_gang_that_starts_in_part_is_caught():
    log = passes(grid_of(0, 0).create("a", 2, **GANG).run(until=200), 0, 0)

    in_part = [
        e for e in log if not (e.event.name != "task-submitted" and getattr(e.event, "worker", "") == "a-2")
    ]

    assert audit(rules(0, 0), in_part).rule == Rule.GANG


def test_a_gang_that_is_evicted_in_part_is_caught():
    grid = grid_of(0, 4).create("a", 2, size=2, **GANG).run(until=100).create("b").run(until=1000)
    log = passes(grid, 0, 4)

    about = (Notice, Eviction, WorkerChanged)
    in_part = [
        e for e in log if not (e.time >= 100 and isinstance(e.event, about) and e.event.worker == "a-2")
    ]

    breach = audit(rules(0, 4), in_part)
    assert (breach.rule, breach.envelope.event.name) == (Rule.GANG, "eviction")
