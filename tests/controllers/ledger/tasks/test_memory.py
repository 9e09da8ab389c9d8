"""Tasks are small, and the ledger's account of their bytes is close to the truth."""

import gc
import tracemalloc
from uuid import uuid4

import pytest

from sublet.api.envelope import Cause
from sublet.api.exact_json import opaque
from sublet.controllers.framework.controller import Now, Shard
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.requests import CancelTasks
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.ledger.service import Ledger
from sublet.controllers.ledger.tasks.retention import RETENTION_S
from tests.controllers.ledger.harness import LedgerHarness, finished, started, submitted
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.scenario import policy, tenant

TASKS = 300
KINDS = {
    "waiting": ("sublet", lambda name: submitted(name), 360),
    "in a job": ("sublet", lambda name: submitted(name, job="job"), 420),
    "with a payload": ("sublet", lambda name: submitted(name, payload=opaque(b'"%b"' % (b"x" * 5000))), 5400),
    "external": ("external", lambda name: submitted(name), 260),
    "ended": ("external", lambda name: finished(task=name, at=0), 300),
}


def account_of(ledger):
    return +ledger._tasks.open_bytes, +ledger._tasks.ended_bytes


@pytest.mark.parametrize(("queue", "event_of", "most_bytes"), KINDS.values(), ids=KINDS)
def test_a_task_takes_what_the_account_says_and_the_collector_has_nothing_to_visit(
    queue, event_of, most_bytes
):
    ledger = Ledger(MemoryStore(), Shard())
    ledger.step([ClusterReport(full=True, policy=policy(tenant("a", queue=queue)))], Now(0, 0))

    def add(numbers):
        events = [(*event_of(f"task-{number}"), Cause(uuid4().hex)) for number in numbers]
        ledger.step([TaskEventBatch(0, events)], Now(0, 0))

    def sizes():
        gc.collect(1)
        accounted = sum(each["a"] for each in account_of(ledger))
        return tracemalloc.get_traced_memory()[0], accounted, len(gc.get_objects())

    tracemalloc.start()
    try:
        add(range(TASKS // 2))
        before = sizes()
        for first in range(TASKS // 2, TASKS // 2 + TASKS, 50):
            add(range(first, first + 50))
        resident, accounted, objects = (
            (now - then) / TASKS for now, then in zip(sizes(), before, strict=True)
        )
    finally:
        tracemalloc.stop()
    assert 0.9 * resident < accounted < min(most_bytes, 1.35 * resident)
    assert objects < 0.1


def test_the_account_of_sublets_queue_survives_a_restart_and_returns_to_nothing():
    ledger = QueueHarness()
    for name in ("done", "runs", "waits", "cancelled"):
        ledger.submit(name, job="job", payload="x" * 1000)
    ledger.run("w1", result="y" * 5000)
    ledger.claim("w2")
    ledger.request(CancelTasks("cancelled"))
    opened, ended = before = account_of(ledger.controller)
    assert (2000 < opened["a"] < 5000, 5000 < ended["a"] < 6000) == (True, True)
    assert account_of(ledger.restart().controller) == before

    ledger.request(CancelTasks(job="job"))
    ledger.step().wait(until=RETENTION_S + 10).step()
    assert (ledger.controller._tasks.open_bytes["a"], ledger.controller._tasks.ended_bytes) == (0, {})


def test_the_account_follows_stale_events_and_keeps_unknown_tenants_together():
    ledger = LedgerHarness().send(submitted("x"), started("w1", at=5), finished("w1", task="y", at=6))
    ledger.send(started("w2", at=1), started("w3", task="y", at=1), submitted(tenant="nobody"))
    before = account_of(ledger.wait(until=100).step().controller)
    assert [set(each) for each in before] == [{"a"}, {"a", ""}]
    assert account_of(ledger.restart().controller) == before
