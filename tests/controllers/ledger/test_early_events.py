"""Events that come before their Tenant or Pool wait for it."""

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import QueueDepth
from sublet.api.events.base import LARGEST_PAYLOAD_BYTES
from sublet.api.units import to_datetime
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.ledger import early_events
from sublet.controllers.ledger.early_events import WAIT_S
from tests.controllers.ledger.harness import LedgerHarness, apply, change, finished, started, submitted
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.scenario import pool, tenant


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_a_task_waits_for_its_tenant_and_then_for_its_pool_and_over_a_restart(queue):
    ledger = LedgerHarness(tenant("b")).send(submitted()).wait(until=10).restart()
    apply(ledger, tenant("a", queue=queue)[:1]).wait(until=WAIT_S - 1).restart()
    assert (change(ledger, queue=queue).open, ledger.emitted) == ({"a": 1}, [])
    assert "early" not in ledger.tables


def test_a_task_waits_for_the_pool_that_it_names_with_its_payload():
    ledger = QueueHarness().send(submitted(pool="new", payload=[2**70])).restart()
    assert change(ledger, pool(), pool("new"), queue="sublet").add_worker("w", "new").claim("w").payload == [
        2**70
    ]


def test_starts_and_depths_wait_too():
    depth = QueueDepth(tenant="a", pool="counted", waiting=3), 0
    ledger = change(
        LedgerHarness(tenant("b")).send(started("w", at=0), depth), pool(), pool("counted", size=2)
    )
    assert (ledger.open, ledger.running) == ({"a": 1, "counted": 3}, {"w": ["t"]})


def test_a_cancellation_does_not_overtake_its_task():
    ledger = QueueHarness().send(submitted(pool="new"), finished(at=1, outcome="cancelled"))
    assert change(ledger, pool(), pool("new"), queue="sublet").status().outcome == "cancelled"


def test_a_task_is_refused_when_its_wait_is_over_and_a_restart_does_not_prolong_that():
    ledger = LedgerHarness(tenant("b")).send(submitted()).wait(until=WAIT_S - 1).restart()
    assert not ledger.emitted
    assert [event.reason for event in ledger.wait(until=WAIT_S).emitted] == ["UnknownTenant"]


def test_what_waits_is_bounded_for_each_tenant_and_for_all(monkeypatch):
    monkeypatch.setattr(early_events, "MOST_BYTES_PER_TENANT", 25_000)
    monkeypatch.setattr(early_events, "MOST_BYTES", 35_000)
    ledger = LedgerHarness()
    for name in "xy":
        ledger.send(*(submitted(f"{name}{n}", tenant=name, payload="p" * 10_000) for n in range(3))).restart()
    assert [event.task for event in ledger.emitted] == ["x2", "y1", "y2"]


@pytest.mark.parametrize("queue", ["external", "sublet"])
@pytest.mark.parametrize(
    ("fields", "first", "second"),
    [
        ({"requests": {"cpu": 4}}, {}, {"size": 4}),
        ({"token": "x"}, {}, {"token": "x"}),
        ({}, {"token": "x"}, {}),
    ],
)
def test_a_task_waits_for_a_pool_that_can_take_it(queue, fields, first, second):
    ledger = (
        LedgerHarness(tenant("a", pool("first", **first), queue=queue))
        .send(submitted(**fields))
        .wait(until=2)
    )
    assert change(ledger, pool("first", **first), pool("second", **second), queue=queue).open == {"second": 1}
    assert [event.name for event in ledger.emitted] == ["task-routed"]


def test_a_task_that_no_new_pool_could_take_is_refused_at_once():
    assert [event.outcome for event in LedgerHarness().send(submitted(placement={"bare": True})).emitted] == [
        "refused"
    ]


@pytest.mark.parametrize(
    ("payload", "reason"),
    [(None, "WrongQueue"), ("p" * LARGEST_PAYLOAD_BYTES, "PayloadTooLarge")],
    ids=["small", "large"],
)
def test_a_delayed_task_of_sublets_queue_is_refused_without_waiting_for_its_pool(payload, reason):
    ledger = LedgerHarness(tenant("a", queue="sublet"))
    ledger.send(submitted(pool="new", not_before=to_datetime(900), payload=payload))
    assert [(event.outcome, event.reason) for event in ledger.emitted] == [("refused", reason)]


def test_a_delayed_task_of_an_external_queue_waits_for_its_pool():
    ledger = LedgerHarness().send(submitted(pool="new", not_before=to_datetime(900)))
    assert change(ledger, pool(), pool("new")).open == {"new": 1}


def from_shared_topics(*events):
    return TaskEventBatch(0, [(event, at, Cause("c")) for event, at in events], [(0, 0, 0)] * len(events))


def test_the_shared_topics_do_not_speak_for_a_tenant_that_appears_with_its_own():
    depth = QueueDepth(tenant="a", pool="a", waiting=3), 0
    early = from_shared_topics(submitted(), started("w", task="other", at=0), depth)
    ledger = change(LedgerHarness(tenant("b")).step(early).restart(), own_topic=True)
    assert (sum(ledger.open.values()), ledger.running) == (0, {})
    assert [(each.task, each.reason) for each in ledger.emitted] == [("t", "WrongTopic")]
    assert ledger.send(submitted()).open == {"a": 1}


def test_what_waits_only_for_a_pool_still_counts_when_own_topic_is_turned_on():
    ledger = LedgerHarness().step(from_shared_topics(submitted(pool="new")))
    assert change(ledger, pool(), pool("new"), own_topic=True).open["new"] == 1
