"""A tenant that sends too much waits or is refused, and nobody else notices."""

import asyncio
import json
from contextlib import asynccontextmanager, closing
from http.client import HTTPConnection
from itertools import groupby

import pytest

from loadtest.stack.waiting import until
from sublet.api.exact_json import RawJson
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.messages.requests import PublishEvent, WatchTask
from sublet.controllers.ledger import replies
from sublet.servers.gateway import context, flow_control, reading
from sublet.servers.gateway.flow_control import FlowControl, Traffic
from sublet.servers.gateway.semaphore import WeightedSemaphore

HEADERS = {"Authorization": "Bearer portal", "Content-Type": "application/json"}


def tasks(tenant, count, prefix="", **fields):
    return [{"tenant": tenant, "task": f"{prefix}{n}", **fields} for n in range(count)]


def throttled(system):
    return {tuple(sample.labels.values()): sample.value for sample in system.registry.samples()}


async def post(system, path, body):
    async with system.session.post(system.url + path, data=body, headers=HEADERS) as response:
        return response.status, await response.json()


@asynccontextmanager
async def half_sent(system, tenant, length, sent=reading.HEAD_BYTES):
    """A submission that stops after the part of its body that names the tenant."""
    reader, writer = await asyncio.open_connection("127.0.0.1", system.port)
    headers = {"Host": "localhost", "Content-Length": length, **HEADERS}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    start = f'{{"tenant": "{tenant}",'.ljust(sent)
    writer.write(f"POST /v1/tasks HTTP/1.1\r\n{lines}\r\n{start}".encode())
    try:
        yield reader
    finally:
        writer.close()


async def test_slow_bodies_fill_only_their_tenants_submissions(system, monkeypatch):
    monkeypatch.setitem(flow_control.MEMORY_BYTES, Traffic.SUBMISSIONS, 2_070_000)
    await system.restart_gateway()
    await system.client.submit("a", task="t")

    async def submission_gets(status):
        body = {"tenant": "a", "task": "t"}
        async with system.session.post(f"{system.url}/v1/tasks", json=body, headers=HEADERS) as response:
            return response.status == status and (response.headers, await response.json())

    async with half_sent(system, "a", 1_000_000):
        headers, refusal = await until(lambda: submission_gets(429))
        assert (headers["Retry-After"], refusal["reason"]) == ("1", "TooManyRequests")
        assert throttled(system) == {("a", "submissions"): 1}
        async with half_sent(system, "a", 1_000_000) as unread:
            assert b" 429 " in await unread.readline()
        assert (await system.call("POST /v1/tasks", tenant="duo", task="t"))[0] == 200
        assert (await system.as_worker("claim", claim="c"))[0] == 200
        assert (await system.as_worker("finish", task="t", attempt=1, result="x" * 60_000))[0] == 200
    await until(lambda: submission_gets(200))


async def test_a_callers_requests_that_have_not_named_their_tenant_are_bounded(system, monkeypatch):
    monkeypatch.setattr(flow_control, "ARRIVING_BYTES", 100_000)
    await system.restart_gateway()

    for _ in range(2):
        async with half_sent(system, "a", 1000, 0) as first, half_sent(system, "a", 1000, 0) as second:
            lines = [asyncio.create_task(each.readline()) for each in (first, second)]
            [refused], [waiting] = await asyncio.wait(lines, return_when=asyncio.FIRST_COMPLETED)
            assert b" 429 " in refused.result()
            assert (await system.call("POST /v1/tasks", tenant="a", task="t"))[0] == 200
            assert not waiting.done()
            waiting.cancel()
        await system.call("GET /healthz")


async def test_the_results_of_repeated_batches_are_bounded_and_given_back(system, monkeypatch):
    monkeypatch.setattr(flow_control, "RESULT_BYTES", 3000)
    monkeypatch.setattr(context, "LEDGER_WINDOW", 2)
    await system.restart_gateway()
    batch = tasks("a", 2)
    await system.call("POST /v1/tasks/batch", tasks=batch)
    for name in "01":
        await system.as_worker("claim", claim=name)
        await system.as_worker("finish", task=name, attempt=1, result="x" * 1000)

    for _ in range(3):
        status, refusal = await system.call("POST /v1/tasks/batch", tasks=batch)
        assert (status, "no room" in refusal["message"]) == (503, True)
        _, answer = await system.call("POST /v1/tasks/batch", tasks=batch[:1])
        assert answer["tasks"][0]["result"] == "x" * 1000


def test_the_budgets_add_up_to_the_stated_sum_and_hold_a_full_batch_of_results():
    others = flow_control.SMALL_WORK_BYTES + flow_control.RESULT_BYTES + flow_control.ARRIVING_BYTES
    assert sum(flow_control.MEMORY_BYTES.values()) + others == 704 * 2**20
    assert FlowControl().flow_of(None, "a", Traffic.SUBMISSIONS).result_memory.reserve(1000 * 64 * 1024)


async def test_a_caller_that_sends_its_whole_body_first_still_reads_its_refusal(system):
    def send():
        with closing(HTTPConnection("127.0.0.1", system.port)) as connection:
            connection.request("POST", "/v1/tasks", b" " * 2**24, HEADERS)
            return connection.getresponse().status

    assert await asyncio.to_thread(send) == 413


async def test_a_body_that_stops_is_refused(system, monkeypatch):
    monkeypatch.setattr(reading, "SILENCE_S", 0.01)
    async with half_sent(system, "a", 100_000) as reader:
        assert b" 408 " in await reader.readline()


async def test_long_polls_are_bounded_and_crowd_out_no_renewal_or_small_result(system, monkeypatch):
    monkeypatch.setitem(flow_control.MEMORY_BYTES, Traffic.QUERIES, 100_000)
    monkeypatch.setitem(flow_control.MEMORY_BYTES, Traffic.WORK, 0)
    await system.restart_gateway()
    await system.client.submit("a", task="t")
    polls = [asyncio.create_task(system.client.wait("a", "t")) for _ in range(2)]
    await until(lambda: len(system.asked(WatchTask)) == 2)

    assert (await system.call("GET /v1/tasks", tenant="a", task="t", wait=60))[0] == 429
    assert (await system.call("GET /v1/holds", tenant="duo"))[0] == 200
    await system.as_worker("claim", claim="c")
    assert (await system.as_worker("renew", task="t", attempt=1))[0] == 200
    assert (await system.as_worker("finish", task="t", attempt=1, result="done"))[0] == 200
    assert [status.result for status in await asyncio.gather(*polls)] == ["done", "done"]


async def test_a_tenants_claims_are_bounded_and_leave_room_for_other_tenants(system, monkeypatch):
    monkeypatch.setattr(flow_control, "SMALL_WORK_BYTES", 100_000)
    await system.restart_gateway()
    await system.as_worker("claim", claim="first", wait=0)
    claims = [asyncio.create_task(system.as_worker("claim", claim=f"c{n}", wait=60)) for n in range(3)]

    assert (await next(asyncio.as_completed(claims)))[0] == 429
    assert (await system.call("GET /v1/worker", "duo/duo-1"))[0] == 200
    for claim in claims:
        claim.cancel()
    await asyncio.wait(claims)


async def test_batches_of_large_tasks_are_served_one_after_another(system, monkeypatch):
    monkeypatch.setattr(flow_control, "BATCH_WINDOW", 20)
    monkeypatch.setattr(context, "LEDGER_WINDOW", 8)
    await system.client.submit("a", task="t")
    batches = [tasks("a", 6, prefix, payload="p" * 9000) for prefix in "xyz"]

    await asyncio.gather(*(system.call("POST /v1/tasks/batch", tasks=each) for each in batches))

    sent = dict.fromkeys(request.question.event.task for request in system.asked(PublishEvent))
    assert sorted(prefix for prefix, _ in groupby(name[0] for name in sent)) == ["t", "x", "y", "z"]


async def test_batches_reach_the_ledger_in_order_and_a_window_at_a_time(system, monkeypatch):
    monkeypatch.setattr(flow_control, "LEDGER_WINDOW", 8)
    monkeypatch.setattr(context, "LEDGER_WINDOW", 8)
    await system.stop("ledger")
    batches = [tasks("a", 20, "x"), tasks("a", 20, "y"), tasks("duo", 2) + tasks("host", 2)]
    calls = [asyncio.create_task(system.call("POST /v1/tasks/batch", tasks=each)) for each in batches]
    await until(lambda: {request.tenant for request in system.asked(PublishEvent)} == {"a", "duo", "host"})
    await system.call("GET /healthz")
    assert len({request.id for request in system.asked(PublishEvent) if request.tenant == "a"}) == 8

    system.start("ledger")
    for batch, (_, answer) in zip(batches, await asyncio.gather(*calls), strict=True):
        assert [status["task"] for status in answer["tasks"]] == [task["task"] for task in batch]
    sent = dict.fromkeys(request.question.event.task for request in system.asked(PublishEvent))
    assert [name for name in sent if name.startswith("x")] == [task["task"] for task in batches[0]]
    assert all(len({request.tenant for request in frame}) == 1 for frame in system.bus.frames)


@pytest.mark.parametrize(("silent_for_s", "status"), [(0, 429), (60, 503)])
async def test_a_batch_that_gets_no_turn_is_refused_whole(system, monkeypatch, silent_for_s, status):
    monkeypatch.setattr(flow_control, "BATCH_WINDOW", 2)
    monkeypatch.setattr(context, "_LONGEST_QUEUE_S", 0.01)
    monkeypatch.setattr(context.LedgerClient, "silent_for_s", lambda _: silent_for_s)
    await system.stop("ledger")
    first = asyncio.create_task(system.call("POST /v1/tasks/batch", tasks=tasks("a", 2)))
    await until(lambda: system.asked(PublishEvent))

    assert (await system.call("POST /v1/tasks/batch", tasks=tasks("a", 2, "late")))[0] == status
    system.start("ledger")
    assert (await first)[0] == 200
    assert {request.question.event.task for request in system.asked(PublishEvent)} == {"0", "1"}
    assert (await system.call("POST /v1/tasks/batch", tasks=tasks("a", 2, "late")))[0] == 200


async def test_a_repeated_batch_gets_its_results_and_its_payloads_stay_text(system):
    batch = tasks("a", 2, payload=[[1]])
    await system.call("POST /v1/tasks/batch", tasks=batch)
    await system.as_worker("claim", claim="c")
    await system.as_worker("finish", task="0", attempt=1, result={"a": [1]})

    _, answer = await system.call("POST /v1/tasks/batch", tasks=batch)

    assert [status.get("result") for status in answer["tasks"]] == [{"a": [1]}, None]
    assert {type(request.question.event.payload) for request in system.asked(PublishEvent)} == {RawJson}


async def test_a_task_that_a_busy_ledger_puts_off_is_not_called_refused(system, monkeypatch):
    monkeypatch.setattr(replies, "MOST_UNSENT_BYTES", 1)
    _, answer = await system.call("POST /v1/tasks/batch", tasks=tasks("a", 3))
    assert [status["state"] for status in answer["tasks"]] == ["waiting"] * 3
    assert len(system.asked(PublishEvent)) > 3


async def test_a_batch_that_is_not_valid_names_its_mistake_and_submits_nothing(system):
    good = tasks("a", 100)
    deep = json.loads("[" * 65 + "]" * 65)
    messages = {
        "tasks is missing.": {},
        "tasks should be a list": {"tasks": "all"},
        "tasks should have at most 1,000 items.": {"tasks": tasks("a", 1002)},
        "tasks[100] should be a mapping.": {"tasks": [*good, None]},
        "tasks[100].payload is 70,002 bytes": {"tasks": good + tasks("a", 1, payload="x" * 70_000)},
        'tasks[100]: "payload" is nested more than 64': {"tasks": good + tasks("a", 1, payload=deep)},
        "The body should be a JSON object": good,
    }
    for message, body in messages.items():
        assert (await post(system, "/v1/tasks/batch", json.dumps(body)))[1]["message"].startswith(message)
    assert (await post(system, "/v1/tasks/batch", '{"tasks": [{]}'))[1]["reason"] == "NotJson"
    assert await post(system, "/v1/tasks/batch", '\ufeff{"tasks": []}'.encode()) == (200, {"tasks": []})
    assert not system.asked(PublishEvent)


async def test_a_body_of_unknown_length_is_bounded_too(system):
    async def chunks():
        for _ in range(5):
            yield b" " * 2**20

    assert (await post(system, "/v1/tasks", chunks()))[0] == 413


def test_a_caller_cannot_reach_a_tenants_flow_by_naming_it():
    flows, portal, stranger = FlowControl(), Identity("office", "portal"), Identity("office", "stranger")
    flows.confirm(portal, "a")
    made_up = [flows.flow_of(stranger, name, Traffic.SUBMISSIONS) for name in ("a", *map(str, range(100)))]
    own = flows.flow_of(portal, "a", Traffic.SUBMISSIONS)
    assert len(set(map(id, made_up))) == 8
    assert all(flow is not own for flow in made_up)


def test_flooders_leave_room_for_the_next_tenant():
    flows = FlowControl()
    for name in map(str, range(6)):
        flows.confirm(None, name)
    *flooders, last = (flows.flow_of(None, str(n), Traffic.SUBMISSIONS) for n in range(6))
    held = [sum(flow.memory.reserve(2**20) for _ in range(100)) for flow in flooders]
    assert held == [48, 24, 12, 6, 3]
    assert last.memory.reserve(2**20)


async def test_a_window_serves_in_order_and_loses_nothing_to_a_waiter_that_leaves():
    window = WeightedSemaphore(4)
    await window.acquire(3)
    large, small, granted = (asyncio.create_task(window.acquire(weight)) for weight in (9, 1, 3))
    await asyncio.sleep(0)
    assert not small.done()
    large.cancel()
    await small
    window.release(3)
    granted.cancel()
    await asyncio.wait([granted])
    assert (window.try_acquire(3), window.try_acquire(1)) == (True, False)
