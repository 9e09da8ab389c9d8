"""A bare hold lasts as long as its submitter keeps it, in either kind of queue."""

import pytest

from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.requests import ListHolds, ReleaseHold, RenewHold
from sublet.controllers.framework.messages.scaler import PlanReport
from tests.controllers.ledger.gangs import Gangs


@pytest.fixture(params=["sublet", "external"])
def desk(request):
    return Gangs(queue=request.param)


def test_a_keeper_hears_of_each_state(desk):
    def next_status(known, change):
        assert desk.ask(RenewHold("t", known, wait_s=10)) is None
        request = desk.last
        change()
        return desk.replies[request]

    desk.hold()
    assert desk.gang().any_pool
    delay = PlanReport(delays={"a/t": GangDelay("NoMatch", "No node matches.")})
    status = next_status(desk.ask(RenewHold("t")), lambda: desk.step(delay))
    assert (status.state, status.reason) == ("waiting", "NoMatch")
    status = next_status(status, lambda: desk.choose(seated=False))
    assert (status.state, status.nodes) == ("draining", ["n0"])
    status = next_status(status, desk.choose)
    assert (status.state, status.reason, desk.gang().running) == ("granted", None, True)
    status = next_status(status, lambda: desk.ask(ReleaseHold("t", "succeeded")))
    assert (status.state, status.outcome, desk.gang()) == ("ended", "succeeded", None)
    assert desk.ask(ReleaseHold("t", "failed")) == status


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (lambda desk: desk.wait(until=30), "LeaseExpired"),
        (lambda desk: desk.choose().lose_allocation(), "SiteLost"),
        (lambda desk: desk.choose().choose(deadline=5).wait(until=5), "Reclaimed"),
        (lambda desk: desk.wait(until=10).choose().wait(until=20), "TimedOut"),
    ],
)
def test_it_is_never_retried(desk, mishap, reason):
    desk.hold(timeout=10)
    status = mishap(desk).ask(RenewHold("t"))
    assert (status.outcome, status.reason, desk.gang()) == ("failed", reason, None)


def test_keeping_and_a_restart_each_give_a_fresh_lease(desk):
    desk.hold()
    desk.choose().wait(until=25).ask(RenewHold("t"))
    assert desk.wait(until=50).restart().wait(until=79).gang().running
    assert desk.wait(until=80).gang() is None


def test_holds_are_listed_by_priority_then_age_and_any_can_be_broken(desk):
    desk.hold("old")
    desk.place("t", exclusive=True)
    desk.hold("urgent", priority=1)
    desk.place("shared", count=2)
    assert [each.task for each in desk.ask(ListHolds()).holds] == ["urgent", "old", "t"]
    assert desk.seat().ask(ReleaseHold("t", "succeeded")).reason == "Forbidden"
    assert (desk.ask(ReleaseHold("t", "cancelled")).outcome, desk.retired) == ("cancelled", {"s0"})
    assert desk.ask(ReleaseHold("shared", "cancelled")).reason == "UnknownTask"


@pytest.mark.parametrize("question", [RenewHold("t"), ReleaseHold("t", "cancelled"), ListHolds()])
def test_only_a_submitter_may_ask(desk, question):
    desk.hold()
    assert desk.ask(question, Identity("other", "stranger")).reason == "Forbidden"
