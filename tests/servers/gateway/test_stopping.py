"""A gateway that is told to stop, as in a rolling upgrade, answers every request that reaches it."""

import asyncio
import json
import socket

import aiohttp
import pytest

from loadtest.stack.waiting import until
from sublet.controllers.framework.messages.requests import CancelRequest, ClaimTask, PublishEvent, WatchTask
from sublet.runtime.process import run_nested
from sublet.runtime.telemetry.monitoring import probed


def submission(task):
    body = json.dumps({"tenant": "a", "task": task})
    headers = f"Authorization: Bearer portal\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST /v1/tasks HTTP/1.1\r\nHost: gateway\r\n{headers}\r\n\r\n{body}".encode()


async def begin_to_stop(system):
    """Returns once the gateway has closed its listener, which ends a long poll in the same step."""
    polling = asyncio.create_task(system.as_worker("claim", claim="c", wait=60))
    await until(lambda: system.asked(ClaimTask))
    stopping = asyncio.create_task(system.stop("gateway"))
    assert await polling == (204, None)
    return stopping


async def test_a_request_that_waits_for_the_ledger_is_answered(system):
    await system.stop("ledger")
    submitting = asyncio.create_task(system.call("POST /v1/tasks", tenant="own", task="t"))
    await until(lambda: system.asked(PublishEvent))

    stopping = await begin_to_stop(system)
    system.start("ledger")

    assert (await submitting)[0] == 200
    await stopping


async def test_a_waiting_claim_ends_early_and_is_withdrawn(system):
    await (await begin_to_stop(system))
    assert [each.id for each in system.asked(CancelRequest)] == [each.id for each in system.asked(ClaimTask)]


async def test_a_wait_for_a_task_ends_early_with_its_status(system):
    await system.client.submit("own", task="t")
    waiting = asyncio.create_task(system.call("GET /v1/tasks", tenant="own", task="t", wait=60))
    await until(lambda: system.asked(WatchTask))

    await system.stop("gateway")

    status, answer = await waiting
    assert (status, answer["state"]) == (200, "waiting")


async def test_an_idle_connection_may_bring_one_more_request_and_is_then_told_to_close(system):
    await system.restart_gateway(idle_s=60)
    reader, writer = await asyncio.open_connection("127.0.0.1", system.port)
    stopping = await begin_to_stop(system)

    writer.write(submission("t"))
    answer = await reader.read()
    writer.close()
    await stopping

    assert answer.startswith(b"HTTP/1.1 200")
    assert b"Connection: close" in answer
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", system.port)


async def test_a_connection_that_the_kernel_has_queued_is_served(system):
    await system.restart_gateway(idle_s=60)
    await system.call("GET /healthz", headers={"Connection": "close"})
    # The event loop does not turn between these, so the gateway has accepted none when it is stopped.
    callers = [socket.create_connection(("127.0.0.1", system.port)) for _ in range(120)]
    for number, caller in enumerate(callers):
        caller.sendall(submission(f"t{number}"))
    await system.stop("gateway")

    for caller in callers:
        with caller:
            assert caller.recv(12) == b"HTTP/1.1 200"


async def test_the_last_part_of_a_process_stops_while_the_others_still_run():
    ended = []

    async def part(name, turns):
        try:
            await asyncio.Event().wait()
        finally:
            for _ in range(turns):
                await asyncio.sleep(0)
            ended.append(name)

    running = asyncio.create_task(run_nested(part("ledger", 0), part("gateway", 10)))
    await asyncio.sleep(0)
    running.cancel()
    await asyncio.wait([running])
    assert ended == ["gateway", "ledger"]


async def test_a_gateway_outlasts_a_part_that_has_no_services_to_run_and_its_failure_is_raised():
    async def no_services():
        pass

    async def gateway():
        for _ in range(10):
            await asyncio.sleep(0)
        raise LookupError

    with pytest.raises(LookupError):
        await run_nested(no_services(), gateway())


async def test_a_process_that_is_stopping_is_alive_but_not_ready():
    listener, may_end = socket.create_server(("127.0.0.1", 0)), asyncio.Event()

    async def process():
        async with probed(listener, scrape=None) as started:
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                await may_end.wait()

    async def statuses():
        async with aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as session:
            return [(await session.get(path)).status for path in ("/healthz", "/readyz")]

    running = asyncio.create_task(process())
    before = await statuses()
    running.cancel()
    during = await statuses()
    may_end.set()
    await asyncio.wait([running])
    assert (before, during) == ([200, 200], [200, 503])
