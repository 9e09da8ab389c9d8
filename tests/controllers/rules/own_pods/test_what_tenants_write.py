"""A tenant chooses its pods' names, sizes and annotations, and a copy of a pod has those of Sublet."""

import pytest

from sublet.api.events import TaskStarted
from sublet.controllers.framework.cluster import Pod, PodProfile
from sublet.controllers.framework.resources import ONE, UNLIMITED, thousandths
from tests.own_pods import PodScenario, own_pods
from tests.scenario import tenant


def a_borrows_from_b():
    return PodScenario(tenant("a", own_pods()), tenant("b", reserved=2), capacity=2)


def start(grid, name, uid="first", **fields):
    """Create a pod of tenant a that has no gate."""
    profile = PodProfile("StatefulSet/x", labels={"pool": "a"})
    pod = Pod("default", name, uid, thousandths({"pods": 1, "cpu": 1}), profile=profile, **fields)
    grid.cluster.put_pod(pod, grid.engine.time)
    return grid


@pytest.mark.parametrize(
    "written",
    [{}, {"draining": True}, {"seat": "seat-old"}, {"seat": "seat-old-w0"}, {"seat": "x"}, {"deadline": 5}],
)
def test_a_borrower_gets_its_notice_and_goes_whatever_its_annotations_say(written):
    grid = start(a_borrows_from_b(), "db-0", **written).run(until=60).submit("b", 2).run(until=100)
    assert (grid.running("a"), len(grid.served)) == (["db-0"], 1)
    assert (grid.run(until=1000).running("a"), grid.workers["b"]) == ([], 2)


def test_a_pod_that_names_another_worker_as_its_seat_does_not_take_its_place():
    grid = a_borrows_from_b().submit("b").run(until=60)
    [worker] = grid.engine.controllers["scaler"].cache.worker_pods
    start(grid, "db-0", seat=worker).run(until=120).submit("b").run(until=1000)
    assert (grid.running("a"), grid.workers["b"]) == ([], 2)


@pytest.mark.parametrize("gated", [True, False])
def test_a_pod_does_not_inherit_the_notice_of_an_earlier_pod_with_its_name(gated):
    grid = start(a_borrows_from_b(), "db-0").run(until=60).submit("b", 2).run(until=200)
    grid.cluster.kill("default/db-0", 200)
    start(grid, "db-0", "second", gated=gated).run(until=300)
    assert "default/db-0" in grid.cluster.pods


def test_the_observer_forgets_a_pod_whose_name_is_reused_at_once():
    grid = start(a_borrows_from_b(), "db-0").run(until=60)
    start(grid, "db-0", "second", gated=True).run(until=61)
    assert list(grid.engine.controllers["observer"]._own_pods._members) == ["second"]


def test_a_copy_of_a_pod_that_waits_for_the_scheduler_does_not_take_its_seat():
    grid = PodScenario(tenant("a", own_pods(), reserved=2), capacity=2)
    grid.cluster.scheduling_failure = lambda pod: "a cause that Sublet cannot see"
    seat = grid.create("a", preemptible=False).run(until=30).cluster.pods["default/a-1"].seat
    start(grid, "copy", seat=seat, gated=True, has_other_gates=True).run(until=31)
    grid.delete("a-1").run(until=100).cluster.kill("default/copy", 100)
    grid.cluster.scheduling_failure = lambda pod: None
    assert grid.run(until=101).create("a").run(until=200).running("a") == ["a-2"]


@pytest.mark.parametrize(
    "odd",
    [
        {"name": "x" * 253},
        {"priority": 2_000_001_000},
        {"priority": -(2**31)},
        {"size": {"memory": UNLIMITED // ONE}},
        {"size": {"cpu": 10**15}},
        {"size": {"x" * 240 + ".com/" + "x" * 63: 1}},
        {"size": {f"example.com/r{n}": 1 for n in range(100)}},
        {"size": {"cpu": 0}},
        {"gang_size": 100_000, "labels": {"sublet.dev/gang": "G_." + "x" * 60}},
    ],
    ids=lambda odd: str(odd)[:30],
)
def test_a_pod_at_the_limits_of_kubernetes_holds_up_no_other(odd):
    grid = (
        a_borrows_from_b().watch().create("a", **odd).run(until=60).create("a", name="plain").run(until=120)
    )
    assert "plain" in grid.running("a")


def test_the_longest_names_stay_apart_in_a_tenant_with_two_namespaces():
    objects = tenant("a", own_pods(), own_pods("elsewhere"), reserved=2)
    objects[-1]["metadata"]["namespace"] = "other"
    grid = PodScenario(objects, capacity=2)
    grid.create("a", name="x" * 253).create("a", name="x" * 252 + "y").run(until=60)
    assert len({each.worker for each in grid.events(TaskStarted)}) == len(grid.running("a")) == 2
