import asyncio
from datetime import UTC

import pytest

from sublet.adapters.bus.memory import MemoryBus
from sublet.controllers.framework.bus import Partition, Record, Topic
from sublet.controllers.framework.controller import LagCause
from sublet.controllers.framework.messages.gangs import GangDelay
from sublet.controllers.framework.messages.ledger import DemandReport
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.history.explain.explainer import Explainer
from sublet.history.reading.reports import ReportReader
from sublet.history.state.view import InstallationView
from sublet.history.status import status_of
from sublet.runtime.framing import pack
from sublet.runtime.topics import Topics
from sublet.runtime.wire import Watermark, wrap
from tests.command import sublet
from tests.history.events import START, at, eviction, notice, policy_with, run, worker
from tests.runtime.virtual_time import in_virtual_time


def one_waits():
    return [worker(0, "w1"), *run("t1", "w1", 0, 0), at(1, "task-submitted", task="t2")]


@pytest.mark.parametrize(
    ("more", "policy", "sentence"),
    [
        ([worker(1, "w2", "starting", node=None)], {}, "It waits for 1 worker to start, 1 with no node yet."),
        ([], {"pool": "maxReplicas: 1"}, "The pool is at its maxReplicas of 1"),
        ([], {"a": "reserved: {cpu: 2}, borrowLimit: {cpu: 1}"}, "would pass its borrowLimit of 1 core."),
        ([], {"pool": "paused: true"}, "The pool or its grid is paused."),
        ([worker(1, f"v{n}", tenant="b") for n in range(3)], {}, "The grid is full"),
        ([at(2, "task-submitted", task="urgent", priority=1)], {}, "It has 1 task ahead of it"),
        ([worker(1, "w2")], {}, "The pool has 1 idle worker"),
        ([at(2, "queue-depth", waiting=1, failure={"reason": "TimedOut"})], {}, "is unknown (TimedOut)."),
    ],
)
def test_a_waiting_task_is_told_what_it_waits_for(files, more, policy, sentence):
    assert sentence not in sublet("explain", "t2", *files(one_waits())).stdout
    assert sentence in sublet("explain", "t2", *files([*one_waits(), *more], policy_with(**policy))).stdout


def test_a_hold_waits_for_the_workers_on_its_nodes(files):
    asked = at(1, "task-submitted", task="h", tenant="b", placement={"exclusive": True})
    flags = files([*one_waits(), asked, at(2, "hold", task="h", tenant="b", nodes=["n1"], state="draining")])

    assert "It waits for n1 to drain of w1." in sublet("explain", "h", *flags).stdout
    assert "It is locked for b/h, whose hold is draining." in sublet("explain", "n1", *flags).stdout
    assert "b/h   draining" in sublet("status", *flags).stdout


def test_a_placed_task_is_told_the_scalers_reason_only_while_the_scaler_reports():
    view = InstallationView()
    view.on_report(PlanReport(full=True, delays={"a/t": GangDelay("NoMatch", "No node matches.")}))
    explainer = Explainer(view, "t", None, None, UTC, 10)
    explainer.on_event(at(0, "task-submitted", task="t", placement={"select": "false"}))

    unreported = explainer.answer(START + 60, ())
    view.reporting = ["scaler"]

    assert unreported.endswith("Only a running scaler can say what is in the way.")
    assert explainer.answer(START + 60, ()).endswith("No node matches.")


def test_a_worker_tells_who_took_it_and_a_pool_counts_those_that_went_together(files):
    ends = [
        each
        for name in ("w1", "w2")
        for each in (notice(5, name), eviction(8, name), worker(9, name, "gone"))
    ]
    flags = files([*one_waits(), worker(0, "w2"), *ends])

    of_worker = sublet("explain", "w1", *flags).stdout
    of_pool = sublet("explain", "p", "--tenant=a", "--last=1", *flags).stdout

    assert (
        "00:08:00 UTC  It was evicted by b (Reclaim) from node n1. It is so. It lost 8m of task t1."
        in of_worker
    )
    assert of_worker.endswith("it is gone.\n")
    assert (
        "(1 earlier line left out: see --last.)\n2026-03-02 00:08:00 UTC  2 workers of a were evicted"
        in of_pool
    )


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["p"], "fits pool p of tenant a and pool p of tenant b. Add --tenant."),
        (["n1"], "fits node n1 and task n1 of tenant a. Name the kind."),
        (["pricng-7"], 'Did you mean "pricing-7"?'),
        (["worker", "t1"], 'No event mentions a worker named "t1".'),
        (["job", "t1"], "alone or after task, worker, pool or node"),
    ],
)
def test_an_unclear_name_is_refused(files, words, complaint):
    flags = files([*one_waits(), *(at(1, "task-submitted", task=name) for name in ("n1", "pricing-7"))])

    assert complaint in sublet("explain", *words, *flags, status=2).stderr


def test_a_task_of_a_misspelt_tenant_is_told_so(files):
    flags = files([*one_waits(), at(2, "task-submitted", task="z", tenant="A")])

    assert 'There is no Tenant named A. Did you mean "a"?' in sublet("explain", "z", *flags).stdout


async def test_a_waiting_task_is_told_that_its_tenant_lags():
    view, bus, topics = InstallationView(), MemoryBus(), Topics()
    view.reporting = ["scaler"]
    reader, explainer = ReportReader(bus, topics, view), Explainer(view, "t", None, None, UTC, 10)
    explainer.on_event(at(0, "task-submitted", task="t"))

    def answer(lagging, causes):
        frame = wrap(Watermark(START + 60, None, lagging, causes), "scaler/0", 1)
        [sent] = pack(partition := Partition(topics.reports("scaler"), 0), frame)
        reader.on_record(Record(partition, 0, START, sent.value, sent.headers))
        return explainer.answer(START + 60, ())

    assert "latest events of a. An open Kafka" in answer({"a": START}, {"a": LagCause("OpenTransaction")})
    assert any("latest events of a" in line for line in status_of(view, START + 60).unknown)
    assert "latest events" not in answer({"a": START + 59, "b": START}, {})


@pytest.mark.parametrize("reason", ["TooManyBytes", "LedgerFull", "TooManyPlacements"])
def test_a_refused_task_is_told_the_limit(files, reason):
    refused = at(2, "task-ended", task="t2", outcome="refused", reason=reason, message="It is at its limit.")
    assert (
        "It ended: refused. It is at its limit."
        in sublet("explain", "t2", *files([*one_waits(), refused])).stdout
    )


@in_virtual_time
async def test_a_lag_is_known_although_the_watermark_comes_after_the_reports():
    view, bus, topics = InstallationView(), MemoryBus(), Topics()
    names = [topics.reports(service) for service in ("observer", "ledger", "scaler", "balancer")]
    names += [topics.journal("ledger"), topics.resync_requests]
    await bus.create([Topic(name, 1, 3600) for name in names])
    reader = ReportReader(bus, topics, view)

    async def send(service, message):
        await bus.send(list(pack(Partition(topics.reports(service), 0), wrap(message, f"{service}/0", 1))))

    async with bus.read({Partition(topics.resync_requests, 0): 0}) as requests:
        gathering = asyncio.create_task(reader.gather())
        assert await requests.poll(5)
    await send("observer", ClusterReport(full=True))
    await send("ledger", DemandReport(full=True, shard=0))
    await send("scaler", PlanReport(full=True))
    await asyncio.sleep(1)
    assert "scaler" in reader.reporting()
    await send("scaler", Watermark(START, None, {}, {"a": LagCause("TopicFault")}))
    await gathering

    assert list(view.lags) == ["a"]


def test_an_unknown_name_is_told_of_the_latest_dead_letter(files):
    letter = at(2, "dead-letter", topic="t", partition=0, offset=0, original="", message="Write it there.")
    complaint = sublet("explain", "lost", *files([*one_waits(), letter]), status=2).stderr

    assert "dead letter. The latest is from t, at 2026-03-02 00:02:00 UTC: Write it there." in complaint
