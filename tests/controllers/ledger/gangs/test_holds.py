"""A bare hold lasts as long as its submitter keeps it, in either kind of queue."""

import pytest

from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.requests import ListHolds, ReleaseHold, RenewHold
from sublet.controllers.framework.messages.scaler import PlanReport
from tests.controllers.ledger.gangs.harness import GangHarness


@pytest.fixture(params=["sublet", "external"])
def ledger(request):
    return GangHarness(queue=request.param)


def test_a_renewal_returns_each_state(ledger):
    def next_status(known, change):
        assert ledger.request(RenewHold("t", known, wait_s=10)) is None
        request = ledger.last
        change()
        return ledger.replies[request]

    ledger.hold()
    assert ledger.gang().any_pool
    delay = PlanReport(delays={"a/t": GangDelay("NoMatch", "No node matches.")})
    status = next_status(ledger.request(RenewHold("t")), lambda: ledger.step(delay))
    assert (status.state, status.reason) == ("waiting", "NoMatch")
    status = next_status(status, lambda: ledger.choose(seated=False))
    assert (status.state, status.nodes) == ("draining", ["n0"])
    status = next_status(status, ledger.choose)
    assert (status.state, status.reason, ledger.gang().running) == ("granted", None, True)
    status = next_status(status, lambda: ledger.request(ReleaseHold("t", "succeeded")))
    assert (status.state, status.outcome, ledger.gang()) == ("ended", "succeeded", None)
    assert ledger.request(ReleaseHold("t", "failed")) == status


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (lambda ledger: ledger.wait(until=30), "LeaseExpired"),
        (lambda ledger: ledger.choose().lose_allocation(), "SiteLost"),
        (lambda ledger: ledger.choose().choose(deadline=5).wait(until=5), "Reclaimed"),
        (lambda ledger: ledger.wait(until=10).choose().wait(until=20), "TimedOut"),
    ],
)
def test_it_is_never_retried(ledger, mishap, reason):
    ledger.hold(timeout=10)
    status = mishap(ledger).request(RenewHold("t"))
    assert (status.outcome, status.reason, ledger.gang()) == ("failed", reason, None)


def test_a_renewal_and_a_restart_each_give_a_fresh_lease(ledger):
    ledger.hold()
    ledger.choose().wait(until=25).request(RenewHold("t"))
    assert ledger.wait(until=50).restart().wait(until=79).gang().running
    assert ledger.wait(until=80).gang() is None


def test_holds_are_listed_by_priority_then_age_and_any_can_be_broken(ledger):
    ledger.hold("old")
    ledger.place("t", exclusive=True)
    ledger.hold("urgent", priority=1)
    ledger.place("shared", count=2)
    assert [each.task for each in ledger.request(ListHolds()).holds] == ["urgent", "old", "t"]
    assert ledger.seat().request(ReleaseHold("t", "succeeded")).reason == "Forbidden"
    assert (ledger.request(ReleaseHold("t", "cancelled")).outcome, ledger.retired) == ("cancelled", {"s0"})
    assert ledger.request(ReleaseHold("shared", "cancelled")).reason == "UnknownTask"


@pytest.mark.parametrize("body", [RenewHold("t"), ReleaseHold("t", "cancelled"), ListHolds()])
def test_only_a_submitter_may_ask(ledger, body):
    ledger.hold()
    assert ledger.request(body, Identity("other", "stranger")).reason == "Forbidden"
