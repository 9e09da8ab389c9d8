"""What the actuator does for the workers of a placed task, and to those that are in a hold's way."""

from dataclasses import replace

from sublet.api.envelope import Cause
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.cluster import (
    CreateJob,
    Deployment,
    Evict,
    MarkDraining,
    Pod,
    PostEvent,
    Template,
)
from sublet.controllers.framework.constraints import FULL, LOCK, Toleration
from sublet.controllers.framework.controller import Now, Shard
from sublet.controllers.framework.messages.departures import CapacityClaim, Departure, Stage
from sublet.controllers.framework.messages.ledger import DemandReport, JobTask
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.framework.messages.scaler import PlanReport, Seat
from sublet.controllers.framework.store import MemoryStore
from tests.scenario import GRACE, KILL_AFTER, policy, pool, tenant

POD = Pod("default", "w", "1", {}, deployment="a", node="n1", ready=True, seat="seat-1")
DISPLACED = Departure(Stage.DISPLACED, 100, 310, CapacityClaim("b/b", 100, GRACE, Cause("1"), "Hold"))


def calls_for(departure, pod=POD, watermark=100, cleared=True, **spec):
    actuator, rules = Actuator(MemoryStore(), Shard()), policy(tenant("a", pool(**spec)), tenant("b"))
    targets, worker_pods = {"a/a": Deployment("default", "a", 1, {})}, {"a/w": WorkerPod("a/a", pod)}
    actuator.step([ClusterReport(True, rules, targets=targets, worker_pods=worker_pods)], Now(99, 99))
    plan = PlanReport(departures={"a/w": departure}, clearances={"a/w": "b/b"} if cleared else {})
    outputs = actuator.step([plan], Now(100, watermark))
    return [each for each in outputs if isinstance(each, MarkDraining | Evict | PostEvent)]


def test_a_displaced_worker_is_told_why_and_is_drained():
    to_pod, to_victim, to_holder, drain = calls_for(DISPLACED)
    assert to_pod.message.startswith("Tenant b needs this node for a hold: finish by 1970-01-01 00:04:40")
    assert to_victim.message == "Workers given notice for a hold of Tenant b: 1."
    assert (to_holder.reason, drain) == ("Draining", MarkDraining("default", "w", "1"))


def test_a_displaced_worker_that_drains_on_sigterm_has_its_whole_notice_to_exit():
    assert calls_for(DISPLACED, drains_on_sigterm=True)[-1] == Evict("default", "w", "1", GRACE + KILL_AFTER)


def test_it_is_not_signalled_until_the_hold_has_a_pod():
    calls = calls_for(DISPLACED, cleared=False, drains_on_sigterm=True)
    assert not any(isinstance(each, Evict) for each in calls)


def test_only_a_dedicated_worker_goes_before_the_latest_events_are_read():
    removed, dedicated = Departure(Stage.REMOVED, 100, 130), replace(POD, seat="seat-one-w0")
    assert calls_for(removed, watermark=99) == []
    assert calls_for(removed, dedicated, watermark=99) == [Evict("default", "w", "1", KILL_AFTER)]


def test_a_job_knows_its_index_and_the_hosts_and_may_pass_its_own_lock():
    rules = policy(tenant("a", pool(target_ref=None, template_ref={"name": "a"}), queue="sublet"))
    assignment = JobTask("t", 1, "", None, 1, ("n1", "n2"))
    reports = [
        ClusterReport(True, rules, targets={"a/a": Template("default", "a", {})}),
        DemandReport(0, job_tasks={"a/seat-one-w1": assignment}),
        PlanReport(seats={"seat-one-w1": Seat("a/a", "n2", Cause("1"))}),
    ]
    outputs = Actuator(MemoryStore(), Shard()).step(reports, Now(1, 1))
    [job] = [each for each in outputs if isinstance(each, CreateJob)]
    assert {("SUBLET_INDEX", "1"), ("SUBLET_HOSTS", "n1,n2")} <= set(job.environment)
    assert (job.node, job.nowhere_else, job.tolerations) == (
        "n2",
        True,
        (Toleration(LOCK, "one"), Toleration(FULL, "")),
    )
