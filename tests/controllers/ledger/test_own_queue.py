import pytest

from sublet.api.envelope import Cause
from sublet.api.events import LARGEST_PAYLOAD_BYTES
from sublet.controllers.framework.cluster import Identity, Template
from sublet.controllers.framework.messages.departures import RoomClaim
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.requests import (
    CancelRequest,
    CancelTasks,
    ClaimTask,
    IdentifyWorker,
    WatchTask,
)
from tests.controllers.ledger.bench import finished, started
from tests.controllers.ledger.desk import Desk
from tests.scenario import tenant


@pytest.fixture
def desk():
    return Desk()


def test_tasks_go_by_priority_and_then_by_age(desk):
    for name, priority in [("old", 0), ("new", 0), ("urgent", 5)]:
        desk.submit(name, priority=priority)
    assert [desk.run("w1").task for _ in range(3)] == ["urgent", "old", "new"]


def test_an_evicted_task_goes_first_and_has_used_no_attempt(desk):
    desk.submit(max_attempts=1)
    desk.take("w1")
    desk.submit("urgent", priority=9)
    lease = desk.remove_worker("w1").take("w2")
    assert (lease.task, lease.attempt) == ("t", 2)


def test_a_failure_on_a_worker_that_is_being_evicted_is_no_failure(desk):
    desk.submit(max_attempts=1)
    lease = desk.take("w1")
    desk.plan("w1", "evicted").finish("w1", lease, "failed")
    assert desk.status().state == "waiting"


def test_a_failed_task_backs_off_longer_each_time_until_its_attempts_are_used(desk):
    desk.submit()
    desk.run("w1", "failed")
    assert desk.wait(until=0.9).take("w1") is None
    desk.wait(until=1).run("w1", "failed")
    assert desk.wait(until=2.9).take("w1") is None
    desk.wait(until=3).run("w1", "failed", message="No such file.")
    status = desk.status()
    assert (status.outcome, status.attempt, status.message) == ("failed", 3, "No such file.")
    assert [event.name for event in desk.said].count("task-ended") == 1


def test_a_waiting_claim_gets_the_next_task_and_a_waiting_submitter_its_result(desk):
    assert desk.take("w1", wait_s=20) is None
    claim = desk.last
    desk.submit(payload={"n": 1})
    assert desk.ask(WatchTask("t", wait_s=20)) is None
    watch, lease = desk.last, desk.replies[claim]
    desk.finish("w1", lease, result=[2])
    assert (lease.payload, desk.replies[watch].result) == ({"n": 1}, [2])


def test_a_claim_whose_caller_has_hung_up_gets_nothing(desk):
    desk.take("w1", wait_s=20)
    desk._ids = iter([desk.last, "next"])
    desk.ask(CancelRequest())
    assert desk.submit().state == "waiting"


def test_a_claim_that_is_repeated_gets_the_same_lease_even_after_a_restart(desk):
    desk.submit("first"), desk.submit("second")
    assert desk.take("w1", "claim") == desk.restart().take("w1", "claim")


def test_a_finish_can_take_the_next_task_and_gets_the_same_one_if_it_is_repeated(desk):
    desk.submit("first"), desk.submit("second")
    lease = desk.take("w1")
    replies = [desk.finish("w1", lease, next_claim="claim") for _ in range(2)]
    assert [reply.next.task for reply in replies] == ["second", "second"]
    assert desk.finish("w1", replies[0].next, next_claim="another").next is None
    assert desk.submit("third").state == "waiting"


def test_a_finish_takes_no_task_while_a_claimant_waits(desk):
    desk.submit("first"), desk.submit("second")
    lease = desk.plan("w2", "noticed", RoomClaim("b/b", 0, 180, Cause(""))).take("w1")
    reply = desk.finish("w1", lease, next_claim="claim")
    assert (reply.contested, reply.next) == (True, None)


def test_a_worker_gets_no_more_than_its_concurrency(desk):
    desk.submit("first"), desk.submit("second")
    assert desk.take("w1").task == "first"
    assert desk.take("w1") is None


def test_a_silent_workers_task_is_open_again_when_its_lease_ends(desk):
    desk.submit()
    lease = desk.take("w1")
    desk.wait(until=20).renew("w1", lease)
    assert desk.wait(until=49).status().state == "running"
    assert desk.wait(until=50).status().state == "waiting"
    assert desk.renew("w1", lease).reason == "LeaseLost"


def test_no_lease_ends_while_input_is_stale(desk):
    desk.submit(), desk.take("w1")
    desk.time = 1000
    assert desk.step(heard=10).running == {"w1": ["t"]}


def test_a_stale_attempt_cannot_end_a_newer_one(desk):
    desk.submit()
    stale = desk.take("w1")
    newer = desk.wait(until=40).take("w2")
    assert desk.finish("w1", stale).reason == "LeaseLost"
    desk.hear(finished("w1", at=41, attempt=1), started("w1", at=41, attempt=3))
    assert (desk.status().state, desk.status().attempt) == ("running", newer.attempt)


def test_a_late_success_counts_if_no_other_attempt_has_begun(desk):
    desk.submit()
    lease = desk.take("w1")
    desk.wait(until=40).finish("w1", lease)
    assert (desk.status().outcome, desk.take("w2")) == ("succeeded", None)


def test_an_attempt_that_passes_its_timeout_fails_however_it_is_renewed(desk):
    desk.submit(timeout=25, max_attempts=1)
    lease = desk.take("w1")
    desk.wait(until=20).renew("w1", lease)
    assert desk.wait(until=25).status().reason == "TimedOut"


def test_cancelling_a_job_ends_its_tasks_and_tells_their_workers_at_once(desk):
    for name, job in [("running", "j"), ("waiting", "j"), ("other", "k")]:
        desk.submit(name, job=job)
    desk.renew("w1", desk.take("w1"), wait_s=10)
    renewal = desk.last
    assert desk.ask(CancelTasks(job="j")).tasks == 2
    assert desk.replies[renewal].reason == "LeaseLost"
    assert desk.take("w1").task == "other"


def test_an_event_can_cancel_a_task(desk):
    desk.submit()
    assert desk.hear(finished(at=1, outcome="cancelled")).status().outcome == "cancelled"


def test_a_lease_carries_the_notice_and_its_withdrawal(desk):
    desk.submit()
    lease = desk.take("w1")
    desk.renew("w1", lease, wait_s=10)
    desk.plan("w1", "noticed", RoomClaim("b/b", 1000, 180, Cause("")))
    assert desk.replies[desk.last].deadline.timestamp() == 1180
    desk.renew("w1", lease, deadline=1180, wait_s=10)
    assert desk.plan("w1", None).replies[desk.last].deadline is None


def test_a_worker_that_is_chosen_takes_no_task_even_after_a_restart(desk):
    desk.plan("w1", "removed").restart().submit()
    assert desk.take("w1").reason == "Retired"
    assert desk.reader.activity["a/w1"].retired


def test_a_worker_that_took_a_task_first_is_not_retired(desk):
    desk.submit(), desk.take("w1")
    assert not desk.plan("w1", "removed").reader.activity["a/w1"].retired


def test_the_queue_and_its_order_survive_a_restart(desk):
    for name in ("running", "first", "second"):
        desk.submit(name, payload=name)
    lease = desk.take("w1")
    desk.restart().submit("third", payload="third")
    desk.finish("w1", lease)
    assert [desk.run("w1").payload for _ in range(3)] == ["first", "second", "third"]
    assert desk.status("running").outcome == "succeeded"


def test_a_task_that_is_submitted_twice_runs_once(desk):
    desk.submit(), desk.submit(), desk.run("w1"), desk.submit()
    assert desk.take("w1") is None


def test_a_payload_over_the_limit_is_refused(desk):
    status = desk.submit(payload="x" * LARGEST_PAYLOAD_BYTES)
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
def test_a_token_speaks_for_no_other_worker(desk, caller):
    desk.submit()
    assert desk.ask(ClaimTask("w1", "claim", 0), caller).reason == "Forbidden"


def test_a_pods_token_is_enough_to_learn_its_pool_and_reaches_no_other_tenant():
    desk, caller = Desk(others=[tenant("b", queue="sublet")]), Identity("default", "default", "w1", "w1")
    assert desk.ask(IdentifyWorker(), caller).pool == "a"
    assert desk.ask(ClaimTask("w1", "claim", 0), caller, tenant="b").reason == "UnknownWorker"


def test_only_a_listed_service_account_may_act_for_a_tenant():
    desk = Desk(submitters=["portal/web"])
    desk.submit()
    assert desk.ask(WatchTask("t"), Identity("portal", "web")).state == "waiting"
    assert desk.ask(CancelTasks("t"), Identity("portal", "batch")).reason == "Forbidden"


def test_a_new_pod_such_as_a_jobs_acts_for_its_tenant_as_soon_as_it_is_seen():
    desk, caller = Desk(others=[tenant("b", queue="sublet")]), Identity("default", "default", "new", "new")
    desk.submit()
    desk.step(ClusterReport(targets={"a/a": Template("default", "a", {})}))
    assert desk.ask(WatchTask("t"), caller).reason == "UnknownPod"
    desk.add_worker("new")
    desk.change_pod("new", job="job", deployment=None, template="a")
    assert desk.ask(WatchTask("t"), caller).state == "waiting"
    assert desk.ask(WatchTask("t"), caller, tenant="b").reason == "Forbidden"
