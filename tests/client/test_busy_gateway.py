"""The clients wait as long as a 429 asks, and say how far they got if they must give up."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from loadtest.stack.waiting import until
from sublet.api import gateway
from sublet.client import AsyncClient, UnavailableError, connection
from sublet.client.execution.worker_loop import WorkerLoop
from sublet.client.task import AttemptResult
from sublet.controllers.framework.messages.requests import CancelTasks, RenewLease
from sublet.servers.gateway import flow_control
from sublet.servers.gateway.handler import refuse
from sublet.servers.gateway.refusals import RefusalError
from tests.command import sublet

BUSY = RefusalError("TooManyRequests", "Send fewer at a time.")
SILENT = RefusalError("Unavailable", "The ledger has not answered.")


@pytest.fixture
def pauses(monkeypatch):
    """The client's pauses take no time, and are all that moves its clock."""
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(connection, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: 1 + sum(pauses)))
    return pauses


@asynccontextmanager
async def proxy(system, refusal_for, *, passes_on=False):
    """Stands before the gateway, and answers with the refusal that the function gives for a body, if any."""

    async def handle(request):
        body = await request.json()
        refusal = await refusal_for(body)
        if passes_on or not refusal:
            status, answer = await system.call(f"POST {request.path}", **body)
        return refuse(refusal) if refusal else web.json_response(answer, status=status)

    async with RawTestServer(handle, host="127.0.0.1") as server:
        yield str(server.make_url(""))


def in_turn(*refusals, then=None):
    remaining = iter(refusals)

    async def refusal_for(_):
        return next(remaining, then)

    return refusal_for


async def test_a_submission_waits_as_asked_and_lasts_while_its_batches_get_through(
    system, pauses, monkeypatch
):
    monkeypatch.setattr(gateway, "LARGEST_BATCH", 1)
    mostly_busy = in_turn(*[BUSY, BUSY, None] * 3)
    async with proxy(system, mostly_busy) as url, AsyncClient(gateway=url, patience=2) as client:
        statuses = await client.submit_many("a", [{}] * 3)
    assert [status.state for status in statuses] == ["waiting"] * 3
    assert len(pauses) == 6
    assert min(pauses) >= 1


@pytest.mark.parametrize("others_get_through", [True, False])
async def test_a_call_gives_up_only_if_the_client_makes_no_progress(system, pauses, others_get_through):
    async def refusal_for(body):
        if body["task"] != "unlucky" or len(pauses) == 5:
            return None
        if others_get_through:
            await client.submit("a")
        return BUSY

    async with proxy(system, refusal_for) as url, AsyncClient(gateway=url, patience=2) as client:
        if others_get_through:
            assert (await client.submit("a", task="unlucky")).state == "waiting"
        else:
            with pytest.raises(UnavailableError, match="TooManyRequests: Send fewer"):
                await client.submit("a", task="unlucky")


@pytest.mark.parametrize(
    ("failure", "lines"),
    [
        (BUSY, ["1 accepted, 1 refused, 3 not sent.", "TooManyRequests: Send fewer at a time."]),
        (
            SILENT,
            [
                "a/2 may have been accepted.",
                "a/3 may have been accepted.",
                "1 accepted, 1 refused, 2 unconfirmed, 1 not sent.",
                "The ledger has not answered.",
            ],
        ),
    ],
)
@pytest.mark.usefixtures("pauses")
async def test_the_command_says_which_tasks_were_accepted(system, monkeypatch, failure, lines):
    monkeypatch.setattr(gateway, "LARGEST_BATCH", 2)
    tasks = [{"task": str(n), "pool": "nowhere" if n == 1 else "a"} for n in range(5)]
    (file := system.folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    async with proxy(system, in_turn(None, then=failure)) as url:
        flags = "--tenant=a", f"--gateway={url}", "--patience=1s"
        result = await asyncio.to_thread(sublet, "submit", "--file", file, *flags, status=1)
    refused, *rest = result.stderr.splitlines()
    assert (result.stdout, rest) == ("0\n", lines)
    assert refused.startswith("a/1 refused (UnknownPool")


@pytest.mark.usefixtures("pauses")
async def test_a_cancellation_whose_answer_was_lost_gives_the_true_count(system):
    await system.client.submit_many("a", [{"job": "j"}] * 3)
    async with proxy(system, in_turn(SILENT), passes_on=True) as url, AsyncClient(gateway=url) as client:
        assert await client.cancel("a", job="j") == 3
        assert await client.cancel("a", job="j") == 0
    assert len(system.asked(CancelTasks)) == 3


async def test_a_worker_keeps_its_lease_while_its_result_is_refused(system, monkeypatch):
    await system.client.submit("a", task="t")
    _, claimed = await system.as_worker("claim", claim="c")
    lease = gateway.Lease(**claimed | {"lease": 0.04})
    me = gateway.WorkerStatus(worker="a-1", tenant="a", pool="a", concurrency=1, single_task=True)
    worker = WorkerLoop(connection.Connection(system.access("a/a-1")), None, None, 0)
    monkeypatch.setattr("sublet.servers.gateway.handler.RETRY_AFTER_S", 0)
    with monkeypatch.context() as patch:
        reserve = flow_control.MemoryShare.reserve
        patch.setattr(flow_control.MemoryShare, "reserve", lambda share, n: n < 60_000 and reserve(share, n))
        result = AttemptResult("succeeded", "x" * 60_000)
        reporting = asyncio.create_task(worker._report(me, lease, result, "next"))
        await until(lambda: len(system.asked(RenewLease)) > 1)
    await reporting
    await worker.connection.close()
    assert (await system.client.status("a", "t")).result == result.result
