"""A pod that is not made, or that cannot run, costs its neighbours one worker's room at most."""

from dataclasses import replace

import pytest

from sublet.api.events import Eviction, Notice, Reservation, TaskStarted, WorkerChanged
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.scaler.pod_health.pool import PATIENCE_S, READY_FOR_S
from tests.controllers.rules.lent_grid import CLAIMED_AT, DEADLINE, HOUR, all_lent, only_for
from tests.controllers.rules.scaling.test_jobs import BIG, Tiers, task
from tests.scenario import GRACE, KILL_AFTER, LONG, POD_START, Scenario, hosts, pool, tenant
from tests.status_scenario import StoredPolicyScenario

BAD_IMAGE = Failure("ImagePullBackOff", 'Back-off pulling image "wrokr"')
FAILURES = [
    BAD_IMAGE,
    Failure("CreateContainerConfigError", 'secret "token" not found'),
    Failure("FailedMount", 'MountVolume.SetUp failed for volume "key" : secret "key" not found'),
    Failure("CrashLoopBackOff", "back-off 10s restarting failed container"),
]


def quota_of(grid, pods):
    def admit(pod):
        has = sum(each.deployment == "b" for each in grid.cluster.pods.values())
        return (
            Failure("FailedCreate", "exceeded quota: team-b")
            if pod.deployment == "b" and has >= pods
            else pod
        )

    grid.cluster.admission = admit


def test_a_template_that_has_never_run_is_tried_with_one_pod_though_all_victims_have_notice():
    grid = all_lent().submit("b", 4).run(until=HOUR)
    assert grid.times(Notice) == [CLAIMED_AT] * 4
    assert grid.times(Eviction) == [DEADLINE] + [DEADLINE + POD_START] * 3


def test_a_template_that_has_run_needs_no_trial_until_it_changes():
    grid = all_lent().submit("b", seconds=10).run(until=1000).submit("b", 3, seconds=10).run(until=2000)
    assert grid.times(Eviction)[1:] == [1000 + GRACE] * 3
    grid.change_deployment("b", revision="new").submit("b", 3).run(until=3000)
    assert grid.times(Eviction)[4:] == [2000 + GRACE] + [2000 + GRACE + POD_START] * 2


def test_each_eviction_names_a_pod_that_waits_for_its_room():
    grid, waiting = all_lent().submit("b", 4), []

    def look(envelope):
        if isinstance(event := envelope.event, Eviction):
            waiting.append(grid.cluster.pods[f"default/{event.claimant_pod}"].gated)

    grid.engine.listeners.append(look)
    assert len({each.claimant_pod for each in grid.run(until=HOUR).evictions}) == 4
    assert waiting == [True] * 4


@pytest.mark.parametrize("failure", FAILURES, ids=lambda failure: failure.reason)
def test_a_pod_that_cannot_run_costs_one_worker_and_the_status_quotes_kubernetes(failure):
    grid = all_lent()
    grid.cluster.start_failure = only_for("b", failure)
    grid.submit("b", 6).run(until=HOUR)
    assert len(grid.evictions) == 1
    assert len(grid.withdrawn) == 5
    assert grid.workers == {"a": 11, "b": 1}
    assert grid.condition_state("Pool", "b", "Satisfied") == ("False", "PodFailed")
    assert grid.condition_state("Pool", "b", "PodsHealthy") == ("False", failure.reason)
    assert grid.status("Pool", "b")["busy"] == 0
    assert failure.message in grid.condition("Tenant", "b", "PromiseKept")["message"]
    assert failure.reason in dict(grid.posted_events("Pool", "b"))


def test_it_recovers_by_itself_when_the_cause_is_mended_outside_the_template():
    grid = all_lent()
    grid.cluster.start_failure = only_for("b", FAILURES[1])
    grid.submit("b", 6).run(until=HOUR).cluster.start_failure = lambda pod: None
    assert grid.run(until=HOUR + 300 + GRACE + 2 * POD_START).workers == {"a": 6, "b": 6}
    assert len(grid.evictions) == 6
    assert grid.condition_state("Tenant", "b", "PromiseKept") == ("True", "OnTime")
    reasons = [each.reason for each in grid.events(Reservation, tenant="b")]
    assert (reasons[:3], reasons[-1]) == (["Covered", "PodFailed", "Reclaiming"], "Covered")


def test_it_recovers_in_the_same_room_when_the_template_is_corrected():
    grid = all_lent().change_deployment("b", revision="bad")
    grid.cluster.start_failure = lambda pod: BAD_IMAGE if pod.revision == "bad" else None
    grid.submit("b", 6).run(until=1000).change_deployment("b", revision="good", rolling=True)
    assert grid.run(until=1000 + POD_START).starts("b") == [1000 + POD_START]
    assert len(grid.evictions) == 1


def test_a_pod_that_never_becomes_ready_fails_at_the_progress_deadline():
    grid = all_lent()
    grid.cluster.becomes_ready = lambda pod: pod.deployment != "b"
    grid.submit("b", 6).run(until=DEADLINE + 500)
    assert "one pod is tried first" in grid.condition("Tenant", "b", "PromiseKept")["message"]
    grid.run(until=HOUR)
    assert (len(grid.evictions), len(grid.withdrawn)) == (1, 5)
    assert grid.condition_state("Pool", "b", "PodsHealthy") == ("False", "ProgressDeadlineExceeded")


def test_a_pod_that_is_ready_for_a_moment_before_it_crashes_proves_nothing():
    grid = all_lent()
    grid.applications.unsaid = {TaskStarted}
    grid.submit("b", 6).run(until=DEADLINE + POD_START + 1)
    grid.cluster.start_failure = only_for("b", FAILURES[3])
    grid.cluster.crash(f"default/{grid.pods('b')[0].name}", grid.engine.time)
    assert len(grid.run(until=HOUR).evictions) == 1
    assert grid.status("Pool", "b")["busy"] == 0


def test_a_pod_that_the_scheduler_refuses_everywhere_costs_one_worker():
    grid = all_lent()
    grid.cluster.scheduling_failure = only_for("b", "0/3 nodes are available: 3 node(s) had no volume slot.")
    grid.submit("b", 2).run(until=HOUR)
    assert len(grid.evictions) == 1
    assert "had no volume slot" in grid.condition("Pool", "b", "Satisfied")["message"]


def test_one_flaky_pod_does_not_stop_a_healthy_pool():
    grid = all_lent().submit("b").run(until=500)
    grid.cluster.start_failure = lambda pod: BAD_IMAGE if pod.name == "b-2" else None
    grid.submit("b", 5).run(until=500 + GRACE + PATIENCE_S + 2 * POD_START)
    assert len(grid.starts("b")) == len(grid.evictions) == 6
    assert not grid.withdrawn


def test_a_pool_whose_new_pods_all_fail_keeps_its_running_workers_and_one_more():
    grid = all_lent().submit("b", 2).run(until=500)
    grid.cluster.start_failure = only_for("b", FAILURES[1])
    grid.submit("b", 4).run(until=1000)
    evictions = len(grid.evictions)
    assert grid.run(until=HOUR).workers == {"a": 9, "b": 3}
    assert len(grid.evictions) == evictions


def test_in_free_room_a_failing_pool_keeps_one_pod_and_the_rest_is_lent():
    grid = StoredPolicyScenario(tenant("a"), tenant("b", reserved=6), nodes=hosts(2, size=3))
    grid.cluster.start_failure = only_for("b", BAD_IMAGE)
    grid.submit("b", 6).run(until=1).submit("a", 9).run(until=POD_START + PATIENCE_S + 1)
    assert grid.workers == {"a": 5, "b": 1}
    assert grid.events(WorkerChanged, failure="ImagePullBackOff")[0].message.endswith(f"{BAD_IMAGE.message}.")


def test_a_quota_of_two_costs_two_workers_and_is_named():
    grid = all_lent()
    quota_of(grid, 2)
    grid.submit("b", 6).run(until=HOUR)
    assert (len(grid.evictions), grid.workers) == (2, {"a": 10, "b": 2})
    assert grid.times(Notice, state="withdrawn") == [CLAIMED_AT + PATIENCE_S] * 4
    assert grid.condition_state("Pool", "b", "Satisfied") == ("False", "PodRefused")
    assert "exceeded quota: team-b" in grid.condition("Tenant", "b", "PromiseKept")["message"]
    quota_of(grid, 6)
    assert grid.run(until=HOUR + 30 + GRACE).workers == {"a": 6, "b": 6}


def test_room_for_a_pod_that_is_never_made_is_lent_again():
    grid = StoredPolicyScenario(tenant("a"), tenant("b", reserved=6), nodes=hosts(2, size=3))
    quota_of(grid, 2)
    grid.submit("b", 6).run(until=1).submit("a", 9).run(until=PATIENCE_S + 1)
    assert grid.workers == {"a": 4, "b": 2}
    assert not grid.run(until=HOUR).served


def test_a_short_grace_evicts_no_more_than_there_are_pods():
    grid = all_lent().store("Tenant", "b", {"reserved": {"cpu": 6}, "grace": "1s"}, generation=2)
    quota_of(grid, 2)
    assert len(grid.submit("b", 6).run(until=HOUR).evictions) == 2


def test_the_minimum_of_a_failing_pool_is_one_pod_too():
    grid = all_lent()
    grid.cluster.start_failure = only_for("b", BAD_IMAGE)
    grid.store("Pool", "b", tenant("b", pool(min_replicas=4))[1]["spec"], generation=2).run(until=HOUR)
    assert (len(grid.evictions), grid.workers) == (1, {"a": 11, "b": 1})


def test_a_tenant_that_is_served_in_time_is_never_overdue():
    grid = all_lent()
    grid.cluster.linger = lambda pod: KILL_AFTER
    grid.submit("b", 6, seconds=20).run(until=HOUR)
    assert [each.reason for each in grid.events(Reservation, tenant="b")] == ["Covered"]


def test_jobs_whose_image_cannot_be_pulled_are_made_again_from_the_corrected_template():
    grid = Tiers(*(task(str(n), kind="big") for n in range(3)), pools=[BIG])
    template = grid.cluster.templates["default/big"]
    grid.cluster.start_failure = lambda pod: BAD_IMAGE if pod.revision == template.revision else None
    assert len(grid.run(100).jobs()) == 1
    grid.cluster.put_template(template, 100, labels={"image": "corrected"})
    assert grid.run(300).said("task-ended", "outcome") == [("succeeded",)] * 3


def test_jobs_beyond_a_quota_wait_for_those_that_run():
    grid = Tiers(*(task(str(n), kind="big") for n in range(8)), pools=[BIG])
    grid.cluster.put_quota("default", {"cpu": 4000})
    assert grid.run(50).said("replica-change", "replicas", "reason")[-1] == (2, "PodRefused")
    assert grid.run(700).said("task-ended", "outcome") == [("succeeded",)] * 8
    assert grid.jobs() == []


def test_a_claimant_of_jobs_has_probes_before_anyone_is_evicted_and_a_bad_image_costs_one_worker():
    jobs = pool("jobs", target_ref=None, template_ref={"name": "jobs"})
    borrowed = [task(f"lent-{n}", seconds=HOUR, tenant="b") for n in range(20)]
    claims = [task(f"own-{n}", at=CLAIMED_AT) for n in range(4)]
    grid = Tiers(*borrowed, *claims, pools=[jobs], others=[tenant("b", queue="sublet")])
    grid.cluster.start_failure = lambda pod: BAD_IMAGE if pod.job else None
    assert [grid.cluster.pods[key].gated for key in grid.run(CLAIMED_AT + 1).jobs()] == [True] * 4
    [(named,)] = grid.run(2000).said("eviction", "claimant_pod")
    assert "-probe-" in named
    assert len(grid.jobs()) == 1


def test_a_hold_evicts_nobody_while_its_pods_are_refused():
    grid = all_lent()
    quota_of(grid, 0)
    assert not grid.place("b", exclusive=True, drainTimeout=10).run(until=1000).evictions


@pytest.mark.xfail(strict=True, reason="A gang's pods start together, so none of them can be tried first.")
def test_a_gang_with_a_bad_image_costs_one_worker():
    grid = all_lent()
    grid.cluster.start_failure = only_for("b", BAD_IMAGE)
    assert len(grid.place("b", count=4).run(until=HOUR).evictions) == 1


def test_a_gang_with_a_bad_image_evicts_only_once():
    grid = all_lent()
    grid.cluster.start_failure = only_for("b", BAD_IMAGE)
    assert len(grid.place("b", count=4).run(until=HOUR).evictions) == 4
    assert grid.condition_state("Pool", "b", "PodsHealthy") == ("False", BAD_IMAGE.reason)


def test_a_pool_that_failed_on_several_nodes_uses_them_all_once_it_is_mended():
    grid = Scenario(tenant("b", reserved=6), nodes=hosts(3, size=2))
    grid.cluster.scheduling_failure = only_for("b", "0/3 nodes are available: 3 node(s) had no volume slot.")
    grid.submit("b", 6).run(until=100)
    grid.cluster.scheduling_failure = lambda pod: None
    first, *_, last = grid.run(until=HOUR).starts("b")
    assert grid.workers == {"b": 6}
    assert last <= first + READY_FOR_S + POD_START


def test_a_pool_that_avoids_a_node_says_so():
    grid = StoredPolicyScenario(tenant("b", reserved=4), nodes=hosts(2, size=2))
    grid.cluster.start_failure = lambda pod: BAD_IMAGE if pod.node == "n2" else None
    grid.submit("b", 2).run(until=100).submit("b").run(until=200)
    assert grid.condition_state("Pool", "b", "Satisfied") == ("False", "NodeAvoided")
    assert "avoids node n2" in grid.condition("Pool", "b", "Satisfied")["message"]


@pytest.mark.parametrize(("later_s", "linger_s"), [(0, 0), (2, 0), (2, 10), (60, 0)])
@pytest.mark.parametrize("broken", ["b", "c"])
def test_a_pool_that_cannot_run_does_not_take_the_room_that_is_freed_for_another(broken, later_s, linger_s):
    grid = Scenario(tenant("a"), tenant("b", reserved=3), tenant("c", reserved=3), capacity=6)
    grid.cluster.start_failure, grid.cluster.linger = only_for(broken, BAD_IMAGE), lambda pod: linger_s
    grid.submit("a", 6).run(until=100).submit("b", 3).run(until=100 + later_s).submit("c", 3).run(until=1000)
    assert grid.workers == {"a": 2, "b": 3, "c": 3, broken: 1}
    assert len(grid.evictions) == 3 + 1


def test_a_failing_gang_keeps_one_pod_and_the_rest_is_lent():
    grid = all_lent()
    grid.cluster.start_failure = only_for("b", BAD_IMAGE)
    assert grid.place("b", count=4).run(until=HOUR).workers == {"a": 11, "b": 1}
    assert len(grid.served) == len(grid.withdrawn) + 4
    assert grid.condition_state("Tenant", "b", "PromiseKept") == ("False", "PodFailed")
    grid.cluster.start_failure = lambda pod: None
    assert len(grid.run(until=2 * HOUR).placed("b:1")) == 1


def broken_since_it_ran(*, workers):
    grid = all_lent().submit("b", seconds=LONG if workers else 10).run(until=1000)
    grid.cluster.start_failure = only_for("b", FAILURES[1])
    return grid


@pytest.mark.xfail(strict=True, reason="A trial of a template that has run would add to every wait.")
def test_a_template_that_has_broken_since_it_ran_costs_one_worker():
    assert len(broken_since_it_ran(workers=0).submit("b", 6).run(until=HOUR).evictions) == 1 + 1


def test_once_it_has_failed_a_template_that_ran_before_has_a_trial():
    grid = broken_since_it_ran(workers=1).submit("b", 5).run(until=1500)
    grid.applications.cancel("b", 5)
    before = len(grid.run(until=HOUR).evictions)
    assert len(grid.submit("b", 5).run(until=2 * HOUR).evictions) == before + 1


def test_a_pod_that_is_ready_for_a_moment_and_then_never_again_fails_at_the_deadline():
    grid = all_lent()
    grid.applications.unsaid = {TaskStarted}
    grid.submit("b").run(until=DEADLINE + POD_START + 1)
    [pod] = grid.pods("b")
    grid.cluster.becomes_ready = lambda pod: pod.deployment != "b"
    grid.cluster._store.put_pod(f"default/{pod.name}", replace(pod, ready=False))
    assert grid.run(until=HOUR).condition_state("Pool", "b", "PodsHealthy") == (
        "False",
        "ProgressDeadlineExceeded",
    )


def test_jobs_that_all_crash_at_once_are_failing_though_their_template_has_run():
    grid = Tiers(
        task("first", 10, kind="big"), *(task(str(n), at=100, kind="big") for n in range(3)), pools=[BIG]
    )
    grid.run(99).cluster.start_failure = lambda pod: FAILURES[3]
    assert any(warning.reason == "PodFailed" for warning in grid.run(200).engine.warnings)


@pytest.mark.parametrize("cause", ["quota", "image", "secret since it ran"])
def test_a_restart_of_the_scaler_serves_no_new_notice_for_a_pool_that_is_limited(cause):
    grid = broken_since_it_ran(workers=1) if cause == "secret since it ran" else all_lent()
    if cause == "quota":
        quota_of(grid, 2)
    elif cause == "image":
        grid.cluster.start_failure = only_for("b", BAD_IMAGE)
    before = len(grid.submit("b", 5).run(until=2000).served), grid.workers
    assert (len(grid.restart_scaler().run(until=HOUR).served), grid.workers) == before
    assert grid.condition_state("Tenant", "b", "PromiseKept")[0] == "False"


def test_pods_that_do_not_start_on_a_dead_node_say_nothing_of_their_template():
    grid = StoredPolicyScenario(tenant("b", reserved=4), nodes=hosts(2, size=2))
    grid.change_deployment("b", progress_deadline_s=30).submit("b", 4).run(until=1)
    grid.change_node("n2", down_since=1).run(until=50)
    assert grid.condition_state("Pool", "b", "PodsHealthy")[0] == "True"
