"""Past a limit in bytes a task is refused, nothing that was accepted is lost, and other tenants go on."""

import json
from uuid import uuid4

import pytest

from sublet.api.envelope import Cause
from sublet.api.events import TaskSubmitted
from sublet.api.exact_json import dump_model
from sublet.api.policy import TenantSpec
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.requests import CancelTasks, PublishEvent, WatchTask
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.ledger.service import Ledger
from sublet.controllers.metrics.catalog import Metric
from sublet.controllers.metrics.collectors import LedgerMetrics
from tests.controllers.ledger.harness import LedgerHarness, change, finished, started, submitted
from tests.controllers.ledger.queue.harness import QueueHarness
from tests.scenario import tenant

PAYLOAD = "x" * 10_000
SHARD_BYTES = 520_000


def submit(ledger, name, task, **fields):
    return ledger.request(PublishEvent(TaskSubmitted(task=task, tenant=name, **fields)), tenant=name)


def fill(ledger, name):
    """Return how many payloads were accepted, and the refusal."""
    statuses = ((n, submit(ledger, name, f"p{n}", payload=PAYLOAD)) for n in range(100))
    return next((n, status) for n, status in statuses if status.outcome == "refused")


def used(ledger):
    return sum(each.open_bytes + each.ended_bytes for each in ledger.controller.budget.usage())


@pytest.fixture
def shard():
    ledger = QueueHarness(others=[tenant(name, queue="sublet") for name in "bcd"])
    ledger.controller.budget.shard_bytes = SHARD_BYTES
    return ledger


def test_a_tenant_is_refused_at_its_limit_until_a_task_ends():
    ledger = QueueHarness(max_open_bytes="45Ki")
    accepted, refusal = fill(ledger, "a")
    assert (accepted, refusal.reason) == (4, "TooManyBytes")
    assert "maxOpenBytes, 45Ki" in refusal.message
    assert ledger.restart().submit("p4", payload=PAYLOAD).reason == "TooManyBytes"
    ledger.run("w1")
    assert ledger.submit("p4", payload=PAYLOAD).state == "waiting"


def test_a_lowered_limit_loses_nothing_that_was_accepted():
    ledger = QueueHarness()
    ledger.submit(payload=PAYLOAD, max_attempts=2)
    change(ledger, queue="sublet", max_open_bytes=1).restart()
    assert ledger.submit("new").reason == "TooManyBytes"
    assert ledger.submit(payload=PAYLOAD, max_attempts=2).state == "waiting"
    ledger.run("w1", "failed")
    assert ledger.wait(until=1).run("w1", result=PAYLOAD).payload == PAYLOAD
    assert ledger.status().result == PAYLOAD


def test_each_tenant_can_submit_however_many_others_have_filled_the_shard(shard):
    accepted, refusal = fill(shard, "a")
    assert (accepted, refusal.reason) == (45, "LedgerFull")
    assert "--memory-limit" in refusal.message
    assert [fill(shard, name)[0] for name in "bc"] == [1, 1]
    assert {submit(shard, "d", f"t{n}").state for n in range(10)} == {"waiting"}
    assert used(shard) < SHARD_BYTES


def test_results_push_out_the_oldest_of_the_tenant_that_has_most(shard):
    submit(shard, "b", "t")
    shard.request(CancelTasks("t"), tenant="b")
    for n in range(60):
        assert shard.submit(f"t{n}").state == "waiting"
        shard.run("w1", result=PAYLOAD)
    assert (shard.status("t0").reason, shard.status("t20").result) == ("UnknownTask", PAYLOAD)
    assert shard.request(WatchTask("t"), tenant="b").outcome == "cancelled"
    assert used(shard) <= SHARD_BYTES


def test_a_flood_is_refused_before_it_pushes_out_another_tenants_results(shard):
    for n in range(10):
        shard.submit(f"t{n}")
        shard.run("w1", result=PAYLOAD)
    assert fill(shard, "b")[1].reason == "LedgerFull"
    assert shard.status("t0").result == PAYLOAD


def test_a_tenants_own_ended_tasks_make_room_for_its_new_ones(shard):
    for n in range(40):
        shard.submit(f"t{n}")
        shard.run("w1", result=PAYLOAD)
    assert fill(shard, "a")[0] == 45
    assert used(shard.step()) <= SHARD_BYTES


def test_starts_are_bounded_in_bytes_but_a_real_workers_start_counts():
    ledger = LedgerHarness(tenant("a", max_open_bytes=10_000)).add_worker("w")
    ledger.controller.budget.shard_bytes = SHARD_BYTES
    ledger.send(*(started(f"made-up-{n}", task=f"t{n}", at=0) for n in range(50)))
    assert 10_000 < used(ledger) < 43_000
    assert ledger.send(started("w", at=1)).running["w"] == ["t"]
    assert "w" not in ledger.send(finished("w", at=2)).running


def test_tasks_that_wait_for_a_placement_are_limited():
    ledger = QueueHarness(max_placed_tasks=2)
    reasons = [ledger.submit(task, placement={"exclusive": True}).reason for task in "xyz"]
    assert reasons == [None, None, "TooManyPlacements"]
    assert ledger.submit("plain").state == "waiting"


def test_the_defaults_admit_a_million_tasks_and_two_shards_fit_the_memory_limit():
    ledger, budget = QueueHarness(), Ledger(MemoryStore(), Shard(0, 2)).budget
    ledger.submit("task-123455", job="nightly")
    before = used(ledger)
    ledger.submit("task-123456", job="nightly")
    assert 10**6 * (used(ledger) - before) < round(budget.common_bytes("a")) < TenantSpec().max_open_bytes
    assert round(budget.assured_bytes) == 24 * 2**20
    assert budget.shard_bytes == 416 * 2**20
    budget.fit_into(4 * 2**30)
    assert budget.shard_bytes == 4 * 416 * 2**20


def test_a_million_tasks_with_uuids_and_a_job_fit_with_a_margin():
    ledger = QueueHarness()
    ledger.time = 1_800_000_000.123456
    for _ in range(2):
        before = used(ledger)
        event = TaskSubmitted(task=str(uuid4()), tenant="a", job="nightly")
        ledger.step(TaskEventBatch(0, [(event, ledger.time, Cause(str(uuid4())))]))
    assert (
        300
        < used(ledger) - before
        < 0.95 * Ledger(MemoryStore(), Shard(0, 2)).budget.common_bytes("a") / 10**6
    )
    assert used(ledger) == used(ledger.restart())


@pytest.mark.parametrize("name", ["t", "é/😀", 'x","y":{"z":"', "\\"])
def test_a_task_comes_back_whole_although_its_name_is_kept_once(name):
    inner = {"task": "x", "y": {"z": "", "tenant": "a"}} if "y" in name else {"task": name, "tenant": "a"}
    ledger = QueueHarness()
    assert ledger.submit(name, job="j", payload={"event": inner}).state == "waiting"
    lease = ledger.restart().claim("w1")
    assert (lease.task, json.loads(dump_model(lease))["payload"]) == (name, {"event": inner})


def test_the_metrics_show_the_use_of_known_tenants(shard):
    fill(shard.send(submitted(tenant="made-up")), "a")
    samples = list(LedgerMetrics(shard.controller, {"shard": "0"}, print).samples(0))
    values = {(each.metric, *each.labels.values()): each.value for each in samples}
    assert values[Metric.LEDGER_FULLNESS, "0"] == pytest.approx(1, abs=0.03)
    assert values[Metric.TASK_BYTES, "a", "open"] == pytest.approx(45 * 10_350, rel=0.02)
    assert values[Metric.TASK_BYTES_LIMIT, "a"] == 384 * 2**20
    assert {each.labels.get("tenant") for each in samples} == {None, *"abcd"}
