"""Events that come before their Tenant or Pool wait for it."""

import pytest

from sublet.api.events import QueueDepth
from sublet.controllers.ledger import early_events
from sublet.controllers.ledger.early_events import WAIT_S
from tests.controllers.ledger.bench import Bench, apply, change, finished, started, submitted
from tests.controllers.ledger.desk import Desk
from tests.scenario import pool, tenant


@pytest.mark.parametrize("queue", ["external", "sublet"])
def test_a_task_waits_for_its_tenant_and_then_for_its_pool_and_over_a_restart(queue):
    bench = Bench(tenant("b")).hear(submitted()).wait(until=10).restart()
    apply(bench, tenant("a", queue=queue)[:1]).wait(until=WAIT_S - 1).restart()
    assert (change(bench, queue=queue).open, bench.said) == ({"a": 1}, [])
    assert "early" not in bench.tables


def test_a_task_waits_for_the_pool_that_it_names_with_its_payload():
    desk = Desk().hear(submitted(pool="new", payload=[2**70])).restart()
    assert change(desk, pool(), pool("new"), queue="sublet").add_worker("w", "new").take("w").payload == [
        2**70
    ]


def test_starts_and_depths_wait_too():
    depth = QueueDepth(tenant="a", pool="counted", waiting=3), 0
    bench = change(Bench(tenant("b")).hear(started("w", at=0), depth), pool(), pool("counted", size=2))
    assert (bench.open, bench.running) == ({"a": 1, "counted": 3}, {"w": ["t"]})


def test_a_cancellation_does_not_overtake_its_task():
    desk = Desk().hear(submitted(pool="new"), finished(at=1, outcome="cancelled"))
    assert change(desk, pool(), pool("new"), queue="sublet").status().outcome == "cancelled"


def test_a_task_is_refused_when_its_wait_is_over_and_a_restart_does_not_prolong_that():
    bench = Bench(tenant("b")).hear(submitted()).wait(until=WAIT_S - 1).restart()
    assert not bench.said
    assert [event.reason for event in bench.wait(until=WAIT_S).said] == ["UnknownTenant"]


def test_what_waits_is_bounded_for_each_tenant_and_for_all(monkeypatch):
    monkeypatch.setattr(early_events, "MOST_BYTES_PER_TENANT", 25_000)
    monkeypatch.setattr(early_events, "MOST_BYTES", 35_000)
    bench = Bench()
    for name in "xy":
        bench.hear(*(submitted(f"{name}{n}", tenant=name, payload="p" * 10_000) for n in range(3))).restart()
    assert [event.task for event in bench.said] == ["x2", "y1", "y2"]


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
    bench = Bench(tenant("a", pool("first", **first), queue=queue)).hear(submitted(**fields)).wait(until=2)
    assert change(bench, pool("first", **first), pool("second", **second), queue=queue).open == {"second": 1}
    assert [event.name for event in bench.said] == ["task-routed"]


def test_a_task_that_no_new_pool_could_take_is_refused_at_once():
    assert [event.outcome for event in Bench().hear(submitted(placement={"bare": True})).said] == ["refused"]
