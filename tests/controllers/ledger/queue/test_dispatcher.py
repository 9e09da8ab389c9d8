import pytest

from sublet.api.envelope import Cause
from sublet.api.events import LARGEST_PAYLOAD_BYTES
from sublet.controllers.framework.cluster import Identity, Template
from sublet.controllers.framework.messages.departures import CapacityClaim
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.requests import (
    CancelRequest,
    CancelTasks,
    ClaimTask,
    IdentifyWorker,
    WatchTask,
)
from tests.controllers.ledger.harness import finished, started
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.scenario import tenant


@pytest.fixture
def ledger():
    return QueueHarness()


def test_tasks_go_by_priority_and_then_by_age(ledger):
    for name, priority in [("old", 0), ("new", 0), ("urgent", 5)]:
        ledger.submit(name, priority=priority)
    assert [ledger.run("w1").task for _ in range(3)] == ["urgent", "old", "new"]


def test_an_evicted_task_goes_first_and_has_used_no_attempt(ledger):
    ledger.submit(max_attempts=1)
    ledger.claim("w1")
    ledger.submit("urgent", priority=9)
    lease = ledger.remove_worker("w1").claim("w2")
    assert (lease.task, lease.attempt) == ("t", 2)


def test_a_failure_on_a_worker_that_is_being_evicted_is_no_failure(ledger):
    ledger.submit(max_attempts=1)
    lease = ledger.claim("w1")
    ledger.plan("w1", "evicted").finish("w1", lease, "failed")
    assert ledger.status().state == "waiting"


def test_a_failed_task_backs_off_longer_each_time_until_its_attempts_are_used(ledger):
    ledger.submit()
    ledger.run("w1", "failed")
    assert ledger.wait(until=0.9).claim("w1") is None
    ledger.wait(until=1).run("w1", "failed")
    assert ledger.wait(until=2.9).claim("w1") is None
    ledger.wait(until=3).run("w1", "failed", message="No such file.")
    status = ledger.status()
    assert (status.outcome, status.attempt, status.message) == ("failed", 3, "No such file.")
    assert [event.name for event in ledger.emitted].count("task-ended") == 1


def test_a_waiting_claim_gets_the_next_task_and_a_waiting_submitter_its_result(ledger):
    assert ledger.claim("w1", wait_s=20) is None
    claim = ledger.last
    ledger.submit(payload={"n": 1})
    assert ledger.request(WatchTask("t", wait_s=20)) is None
    watch, lease = ledger.last, ledger.replies[claim]
    ledger.finish("w1", lease, result=[2])
    assert (lease.payload, ledger.replies[watch].result) == ({"n": 1}, [2])


def test_a_claim_whose_caller_has_hung_up_gets_nothing(ledger):
    ledger.claim("w1", wait_s=20)
    ledger._ids = iter([ledger.last, "next"])
    ledger.request(CancelRequest())
    assert ledger.submit().state == "waiting"


def test_a_claim_that_is_repeated_gets_the_same_lease_even_after_a_restart(ledger):
    ledger.submit("first"), ledger.submit("second")
    assert ledger.claim("w1", "claim") == ledger.restart().claim("w1", "claim")


def test_a_finish_can_take_the_next_task_and_gets_the_same_one_if_it_is_repeated(ledger):
    ledger.submit("first"), ledger.submit("second")
    lease = ledger.claim("w1")
    replies = [ledger.finish("w1", lease, next_claim="claim") for _ in range(2)]
    assert [reply.next.task for reply in replies] == ["second", "second"]
    assert ledger.finish("w1", replies[0].next, next_claim="another").next is None
    assert ledger.submit("third").state == "waiting"


def test_a_finish_takes_no_task_while_a_claimant_waits(ledger):
    ledger.submit("first"), ledger.submit("second")
    lease = ledger.plan("w2", "noticed", CapacityClaim("b/b", 0, 180, Cause(""))).claim("w1")
    reply = ledger.finish("w1", lease, next_claim="claim")
    assert (reply.contested, reply.next) == (True, None)


def test_a_worker_gets_no_more_than_its_concurrency(ledger):
    ledger.submit("first"), ledger.submit("second")
    assert ledger.claim("w1").task == "first"
    assert ledger.claim("w1") is None


def test_a_silent_workers_task_is_open_again_when_its_lease_ends(ledger):
    ledger.submit()
    lease = ledger.claim("w1")
    ledger.wait(until=20).renew("w1", lease)
    assert ledger.wait(until=49).status().state == "running"
    assert ledger.wait(until=50).status().state == "waiting"
    assert ledger.renew("w1", lease).reason == "LeaseLost"


def test_no_lease_ends_while_input_is_stale(ledger):
    ledger.submit(), ledger.claim("w1")
    ledger.time = 1000
    assert ledger.step(watermark=10).running == {"w1": ["t"]}


def test_a_stale_attempt_cannot_end_a_newer_one(ledger):
    ledger.submit()
    stale = ledger.claim("w1")
    newer = ledger.wait(until=40).claim("w2")
    assert ledger.finish("w1", stale).reason == "LeaseLost"
    ledger.send(finished("w1", at=41, attempt=1), started("w1", at=41, attempt=3))
    assert (ledger.status().state, ledger.status().attempt) == ("running", newer.attempt)


def test_a_late_success_counts_if_no_other_attempt_has_begun(ledger):
    ledger.submit()
    lease = ledger.claim("w1")
    ledger.wait(until=40).finish("w1", lease)
    assert (ledger.status().outcome, ledger.claim("w2")) == ("succeeded", None)


def test_an_attempt_that_passes_its_timeout_fails_however_it_is_renewed(ledger):
    ledger.submit(timeout=25, max_attempts=1)
    lease = ledger.claim("w1")
    ledger.wait(until=20).renew("w1", lease)
    assert ledger.wait(until=25).status().reason == "TimedOut"


def test_cancelling_a_job_ends_its_tasks_and_tells_their_workers_at_once(ledger):
    for name, job in [("running", "j"), ("waiting", "j"), ("other", "k")]:
        ledger.submit(name, job=job)
    ledger.renew("w1", ledger.claim("w1"), wait_s=10)
    renewal = ledger.last
    assert ledger.request(CancelTasks(job="j")).tasks == 2
    assert ledger.replies[renewal].reason == "LeaseLost"
    assert ledger.claim("w1").task == "other"


def test_an_event_can_cancel_a_task(ledger):
    ledger.submit()
    assert ledger.send(finished(at=1, outcome="cancelled")).status().outcome == "cancelled"


def test_a_lease_carries_the_notice_and_its_withdrawal(ledger):
    ledger.submit()
    lease = ledger.claim("w1")
    ledger.renew("w1", lease, wait_s=10)
    ledger.plan("w1", "noticed", CapacityClaim("b/b", 1000, 180, Cause("")))
    assert ledger.replies[ledger.last].deadline.timestamp() == 1180
    ledger.renew("w1", lease, deadline=1180, wait_s=10)
    assert ledger.plan("w1", None).replies[ledger.last].deadline is None


def test_a_worker_that_is_chosen_takes_no_task_even_after_a_restart(ledger):
    ledger.plan("w1", "removed").restart().submit()
    assert ledger.claim("w1").reason == "Retired"
    assert ledger.reader.activity["a/w1"].retired


def test_a_worker_that_took_a_task_first_is_not_retired(ledger):
    ledger.submit(), ledger.claim("w1")
    assert not ledger.plan("w1", "removed").reader.activity["a/w1"].retired


def test_the_queue_and_its_order_survive_a_restart(ledger):
    for name in ("running", "first", "second"):
        ledger.submit(name, payload=name)
    lease = ledger.claim("w1")
    ledger.restart().submit("third", payload="third")
    ledger.finish("w1", lease)
    assert [ledger.run("w1").payload for _ in range(3)] == ["first", "second", "third"]
    assert ledger.status("running").outcome == "succeeded"


def test_a_task_that_is_submitted_twice_runs_once(ledger):
    ledger.submit(), ledger.submit(), ledger.run("w1"), ledger.submit()
    assert ledger.claim("w1") is None


def test_a_payload_over_the_limit_is_refused(ledger):
    status = ledger.submit(payload="x" * LARGEST_PAYLOAD_BYTES)
    assert (status.outcome, status.reason) == ("refused", "PayloadTooLarge")


@pytest.mark.parametrize(
    "caller",
    [
        Identity("default", "default", "w2", "w2"),
        Identity("default", "default", "w1", "an-earlier-pod"),
        Identity("default", "other"),
        Identity("elsewhere", "default", "w1", "w1"),
    ],
)
def test_a_token_is_valid_for_no_other_worker(ledger, caller):
    ledger.submit()
    assert ledger.request(ClaimTask("w1", "claim", 0), caller).reason == "Forbidden"


def test_a_pods_token_is_enough_to_learn_its_pool_and_reaches_no_other_tenant():
    ledger, caller = (
        QueueHarness(others=[tenant("b", queue="sublet")]),
        Identity("default", "default", "w1", "w1"),
    )
    assert ledger.request(IdentifyWorker(), caller).pool == "a"
    assert ledger.request(ClaimTask("w1", "claim", 0), caller, tenant="b").reason == "UnknownWorker"


def test_only_a_listed_service_account_may_act_for_a_tenant():
    ledger = QueueHarness(submitters=["portal/web"])
    ledger.submit()
    assert ledger.request(WatchTask("t"), Identity("portal", "web")).state == "waiting"
    assert ledger.request(CancelTasks("t"), Identity("portal", "batch")).reason == "Forbidden"


def test_a_new_pod_such_as_a_jobs_acts_for_its_tenant_as_soon_as_it_is_seen():
    ledger, caller = (
        QueueHarness(others=[tenant("b", queue="sublet")]),
        Identity("default", "default", "new", "new"),
    )
    ledger.submit()
    ledger.step(ClusterReport(targets={"a/a": Template("default", "a", {})}))
    assert ledger.request(WatchTask("t"), caller).reason == "UnknownPod"
    ledger.add_worker("new")
    ledger.change_pod("new", job="job", deployment=None, template="a")
    assert ledger.request(WatchTask("t"), caller).state == "waiting"
    assert ledger.request(WatchTask("t"), caller, tenant="b").reason == "Forbidden"
