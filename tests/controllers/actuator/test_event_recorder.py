from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.controller import Resync, Shard
from sublet.controllers.framework.store import MemoryStore
from tests.scenario import LONG, tenant
from tests.status_scenario import StatusScenario, StoredPolicyScenario


def claimed(kind=StoredPolicyScenario, seconds=LONG):
    """At 20 s, B asks for three of the cores that A has borrowed."""
    grid = kind(tenant("a", reserved=6), tenant("b", reserved=4), capacity=10)
    return grid.submit("a", 10, seconds=seconds).run(until=20).submit("b", 3)


def test_victim_and_claimant_are_each_told_once_of_each_round_of_notices_and_evictions():
    grid = claimed().run(until=400)

    for kind in ("Tenant", "Pool"):
        assert grid.posted_events(kind, "a") == [
            ("NoticeServed", "Workers given notice for Tenant b: 3."),
            ("Evicted", "Workers evicted for Tenant b: 1."),
            ("Evicted", "Workers evicted for Tenant b: 2."),
        ]
        assert grid.posted_events(kind, "b") == [
            ("Reclaiming", "Workers of Tenant a given notice: 3."),
            ("Reclaimed", "Workers of Tenant a evicted: 1."),
            ("Reclaimed", "Workers of Tenant a evicted: 2."),
        ]
    tenants = {(each.uid, each.warning) for each in grid.posted if each.kind == "Tenant"}
    assert tenants == {("Tenant-a", True), ("Tenant-b", False)}


def test_a_worker_is_told_its_deadline_and_then_of_its_eviction():
    grid = claimed().run(until=400)

    assert [notice.deadline.timestamp() for notice in grid.served] == [200] * 3
    for notice in grid.served:
        assert grid.posted_events("Pod", notice.worker) == [
            (
                "NoticeServed",
                "Tenant b takes back its reserved room: finish by 1970-01-01 00:03:20 UTC or be evicted.",
            ),
            ("Evicted", "Tenant b takes back its reserved room."),
        ]


def test_a_worker_that_finishes_in_time_is_not_said_to_be_evicted():
    grid = claimed(seconds=60).run(until=400)
    assert {each.reason for each in grid.posted} == {"NoticeServed", "Reclaiming"}


def test_with_a_policy_from_a_file_the_deployments_are_told():
    grid = claimed(StatusScenario).run(until=30)

    assert {each.kind for each in grid.posted} == {"Pod", "Deployment"}
    assert grid.posted_events("Deployment", "b") == [("Reclaiming", "Workers of Tenant a given notice: 3.")]


def test_a_new_actuator_does_not_repeat_the_notices_that_stand():
    grid = claimed().run(until=30)
    grid.posted.clear()

    grid.engine.controllers["actuator"] = Actuator(MemoryStore(), Shard())
    for inbox in grid.engine.inboxes.values():
        inbox.append(Resync())
    grid.run(until=400)

    assert {each.reason for each in grid.posted} == {"Evicted", "Reclaimed"}
