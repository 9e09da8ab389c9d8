"""What a tenant's own pods, and those who look at them with kubectl, are told."""

from collections import Counter
from dataclasses import replace

import pytest

from sublet.api.events import Eviction
from sublet.controllers.actuator.pods.wait_events import EVENTS_PER_S, PATIENCE_S
from sublet.controllers.framework.cluster import CallResult, Evict, PostEvent, SetDeadline
from sublet.controllers.framework.cluster.objects import GANG
from sublet.controllers.observer.workers import own_pods as observer
from tests.own_pods import PodScenario, own_pods
from tests.scenario import GRACE, tenant
from tests.status_scenario import StoredPolicyScenario

HOUR = 3600


class Watched(StoredPolicyScenario, PodScenario):
    def __init__(self):
        super().__init__(tenant("a", own_pods(), reserved=4), tenant("b", reserved=4), capacity=8)
        self.calls = []

    def _record_call(self, call, time):
        self.calls.append((time, call))
        if self.refusing and isinstance(call, PostEvent):
            return CallResult(call, "failed", "Not now.")
        return super()._record_call(call, time)

    def told(self, name=None):
        """The time and the reason of each Event on this pod, or on any."""
        events = [(time, call) for time, call in self.calls if isinstance(call, PostEvent)]
        return [(time, e.reason) for time, e in events if e.kind == "Pod" and name in (None, e.name)]

    @property
    def deadlines(self):
        return {pod.name: pod.deadline for pod in self.cluster.pods.values() if pod.deadline is not None}

    def change_pod(self, name, **fields):
        self.cluster._store.put_pod(key := f"default/{name}", self.cluster.pods[key].changed(**fields))
        return self


@pytest.fixture
def grid():
    return Watched()


@pytest.fixture
def noticed(grid):
    """At 100.5 s, B asks for one of the cores that A's pods have borrowed."""
    return grid.create("a", 8).run(until=100.5).submit("b").run(until=101)


def test_a_pod_has_its_deadline_from_its_notice_until_its_eviction(noticed):
    [notice] = noticed.served
    assert noticed.deadlines == {notice.worker: 100 + GRACE}

    noticed.run(until=1000)

    assert noticed.times(Eviction) == [100.5 + GRACE]
    evictions = [(call.name, call.deadline) for _, call in noticed.calls if isinstance(call, Evict)]
    assert evictions == [(notice.worker, 100 + GRACE)]


def test_with_no_grace_the_eviction_itself_brings_the_deadline(grid):
    grid.store("Grid", "main", {"capacity": {"cpu": 8}, "grace": 0}, generation=2)
    grid.store("Pool", "b", {"tenant": "b", **own_pods("b")[1]}, generation=2)
    grid.create("a", 8).run(until=100).create("b").run(until=200)
    calls = [(type(call), call.deadline) for _, call in grid.calls if isinstance(call, Evict | SetDeadline)]
    assert calls == [(Evict, 100)]
    assert [reason for _, reason in grid.told() if reason in ("NoticeServed", "Evicted")] == ["Evicted"]


def test_the_deadline_goes_with_the_notice_and_a_new_notice_brings_a_new_one(noticed):
    noticed.applications.cancel("b", 1)
    assert (len(noticed.run(until=200).withdrawn), noticed.deadlines) == (1, {})
    assert list(noticed.submit("b").run(until=201).deadlines.values()) == [200 + GRACE]


def test_a_pod_that_a_budget_saves_loses_its_deadline(noticed):
    [saved] = noticed.deadlines
    noticed.cluster.protect(f"default/{saved}")
    [other] = noticed.run(until=100 + GRACE + 20).deadlines
    assert other != saved


def test_a_pod_that_leaves_its_pool_loses_its_deadline(noticed):
    [name] = noticed.deadlines
    profile = replace(noticed.cluster.pods[f"default/{name}"].profile, labels={})
    assert name not in noticed.change_pod(name, profile=profile).run(until=102).deadlines


def test_a_pod_that_waits_is_told_who_has_its_room_and_one_that_does_not_is_told_nothing(grid):
    grid.submit("b", 4).create("a", 5).run(until=100)
    assert grid.told() == grid.told("a-5") == [(PATIENCE_S, "AwaitingShare")]
    [event] = (each for each in grid.posted if each.kind == "Pod")
    assert event.message.endswith("The grid's cpu is mostly with Tenants a and b.")
    assert (event.uid, event.warning) == (grid.cluster.pods["default/a-5"].uid, False)


def test_a_pod_is_told_when_its_reason_changes(grid):
    grid.create("a", 8).create("a", name="late").run(until=50)
    grid.store("Pool", "a", {"tenant": "a", **own_pods(paused=True)[1]}, generation=2).run(until=60)
    assert grid.told("late") == [(PATIENCE_S, "AwaitingShare"), (50, "Paused")]


def test_a_pod_that_can_never_fit_is_warned_at_once_and_again_before_the_event_expires(grid):
    grid.run(until=10).create("a", size=9).run(until=2 * HOUR)
    assert grid.told() == [(10 + n * HOUR / 2, "TooLarge") for n in range(4)]
    assert all(each.warning for each in grid.posted)


def test_an_event_that_could_not_be_posted_is_posted_again(grid):
    grid.refusing = True
    grid.create("a", size=9).run(until=5).refusing = False
    assert [each.reason for each in grid.run(until=100).posted] == ["TooLarge"]
    assert [time for time, _ in grid.told()] == [0, 10]


def test_a_long_queue_is_told_at_a_steady_rate_and_delays_no_warning(grid):
    grid.create("a", 8 + 500).run(until=10.5).create("a", name="huge", size=9).run(until=100)
    assert grid.told("huge") == [(11, "TooLarge")]
    assert len(grid.told()) == 501
    assert max(Counter(time for time, _ in grid.told()).values()) == EVENTS_PER_S


def test_a_long_queue_is_told_of_changes_less_often(grid):
    grid.create("a", 8 + 500).run(until=30)
    for generation in range(2, 22):
        spec = {"tenant": "a", **own_pods(paused=generation % 2 == 0)[1]}
        grid.store("Pool", "a", spec, generation=generation).run(until=grid.engine.time + 20)
    assert [time for time, _ in grid.told("a-9")] == [PATIENCE_S, PATIENCE_S + 250]


def test_a_pod_whose_set_is_not_planned_yet_is_told_so(grid, monkeypatch):
    monkeypatch.setattr(observer, "MOST_WAITING_SETS", 1)
    grid.create("a", 8).run(until=10).create("a", name="planned").create("a", name="later", size=2)
    grid.run(until=20).delete("planned").run(until=30)
    assert [reason for _, reason in grid.told("later")] == ["TooManyPodSets", "AwaitingShare"]


def test_a_pod_with_another_gate_is_told_that_sublet_waits_for_it(grid):
    grid.create("a").change_pod("a-1", has_other_gates=True).run(until=10)
    assert grid.told() == [(PATIENCE_S, "OtherSchedulingGates")]
    assert grid.change_pod("a-1", has_other_gates=False).run(until=20).running("a") == ["a-1"]


def test_the_pods_of_a_gang_are_told_what_the_gang_waits_for(grid):
    grid.create("a", 2, labels={GANG: "mpi"}, gang_size=3).run(until=10)
    assert grid.told() == [(PATIENCE_S, "GangIncomplete")] * 2


def test_a_mistyped_annotation_is_told_to_its_pod_even_if_that_runs(grid):
    grid.create("a", mistakes=("It is mistyped.",)).run(until=100)
    assert (grid.posted_events("Pod", "a-1"), grid.running("a")) == (
        [("InvalidAnnotation", "It is mistyped.")],
        ["a-1"],
    )


def test_the_statuses_count_the_pods_that_wait(grid):
    objects = ("Pool", "a"), ("Tenant", "a"), ("Grid", "main")
    grid.create("a", 11).run(until=20)
    assert [grid.status(*each)["waiting"] for each in objects] == [3, 3, 3]
    assert [grid.status("Tenant", "a")[name]["cpu"] for name in ("held", "borrowed")] == [8, 4]
    grid.delete("a-11").run(until=30)
    assert [grid.status(*each)["waiting"] for each in objects] == [2, 2, 2]
