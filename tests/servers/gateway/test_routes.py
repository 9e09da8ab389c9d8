import asyncio
import json

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from loadtest.stack.waiting import until
from sublet.api.events import LARGEST_PAYLOAD_BYTES
from sublet.controllers.framework.messages.requests import ClaimTask, WatchTask
from tests.repository import ROOT

TRACE = f"00-{'1' * 32}-{'2' * 16}-01"
AT_THE_LIMIT = "x" * (LARGEST_PAYLOAD_BYTES - len('""'))


@pytest.mark.parametrize("name", ["t", "..", "a/../b?c=%2F#d +é\n"])
async def test_a_task_of_any_name_goes_from_submitter_to_worker_and_back(system, name):
    await system.call(
        "POST /v1/tasks", headers={"traceparent": TRACE}, tenant="a", task=name, payload=[1, None]
    )
    waiting = asyncio.create_task(system.call("GET /v1/tasks", tenant="a", task=name, wait="1m"))
    await until(lambda: system.asked(WatchTask))

    _, lease = await system.as_worker("claim", claim="c")
    await system.as_worker("finish", task=name, attempt=lease["attempt"], result={"none": None})

    assert (lease["task"], lease["payload"], lease["traceparent"]) == (name, [1, None], TRACE)
    assert (await waiting)[1].items() >= {"outcome": "succeeded", "result": {"none": None}}.items()


async def test_a_wait_that_is_over_answers_with_how_things_stand(system):
    await system.call("POST /v1/tasks", tenant="a", task="t")
    _, lease = await system.as_worker("claim", claim="c")

    status, renewal, claim = await asyncio.gather(
        system.call("GET /v1/tasks", tenant="a", task="t", wait=0.1),
        system.as_worker("renew", task="t", attempt=lease["attempt"], wait=0.1),
        system.as_worker("claim", claim="another", wait=0.1),
    )

    assert (status[1]["state"], renewal, claim) == ("running", (200, {"lease": 30}), (204, None))


async def test_finishing_can_claim_the_next_task_and_can_be_repeated(system):
    await system.call("POST /v1/tasks/batch", tasks=[{"tenant": "a", "task": name} for name in "123"])
    await system.as_worker("claim", claim="first")

    receipts = [
        await system.as_worker("finish", task="1", attempt=1, next={"claim": "second"}) for _ in range(2)
    ]

    assert [receipt["next"]["task"] for _, receipt in receipts] == ["2", "2"]


async def test_a_waiting_claim_gets_a_task_that_comes_later(system):
    claiming = asyncio.create_task(system.as_worker("claim", claim="c", wait=60))
    await until(lambda: system.asked(ClaimTask))
    await system.call("POST /v1/tasks", tenant="a", task="t", payload=AT_THE_LIMIT)
    assert (await claiming)[1]["payload"] == AT_THE_LIMIT


async def test_a_cancelled_job_loses_its_leases(system):
    await system.call("POST /v1/tasks/batch", tasks=[{"tenant": "a", "task": n, "job": "j"} for n in "12"])
    await system.as_worker("claim", claim="c")

    assert await system.call("POST /v1/tasks/cancel", tenant="a", job="j") == (200, {"tasks": 2})
    status, refusal = await system.as_worker("renew", task="1", attempt=1, wait=60)
    assert (status, refusal["reason"]) == (409, "LeaseLost")


@pytest.mark.parametrize(
    ("change", "status", "reason", "words"),
    [
        ({"token": None}, 401, "Unauthenticated", "Bearer"),
        ({"token": "wrong"}, 401, "Unauthenticated", "does not accept"),
        ({"token": "stranger"}, 403, "Forbidden", "office/stranger"),
        ({"token": "duo/duo-1"}, 403, "Forbidden", "Tenant a"),
        ({"tenant": "nobody"}, 404, "UnknownTenant", "nobody"),
        ({"payload": AT_THE_LIMIT + "x"}, 413, "PayloadTooLarge", "65,536"),
        ({"payload": AT_THE_LIMIT * 70}, 413, "BodyTooLarge", "4,194,304"),
        ({"pool": "nowhere"}, 422, "UnknownPool", "nowhere"),
        ({"requests": {"cpu": 64}}, 422, "TooLarge", "64 cpu"),
        ({"requests": {"cpu": "lots"}}, 422, "InvalidData", "requests.cpu"),
        ({"task": None}, 422, "InvalidData", "task is missing"),
        ({"payload": float("nan")}, 422, "NotJson", "payload"),
        ({"headers": {"Content-Type": "text/plain"}}, 415, "WrongContentType", "application/json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_refusal_says_why(system, change, status, reason, words):
    answer, refusal = await system.call("POST /v1/tasks", **{"tenant": "a", "task": "t"} | change)
    assert (answer, refusal["reason"]) == (status, reason)
    assert words in refusal["message"]


async def test_a_worker_cannot_claim_as_another(system):
    status, refusal = await system.as_worker("claim", tenant="duo", worker="duo-1", claim="c")
    assert (status, refusal["reason"]) == (403, "Forbidden")


async def test_a_result_over_the_limit_is_refused(system):
    status, refusal = await system.as_worker("finish", task="t", attempt=1, result=AT_THE_LIMIT + "x")
    assert (status, refusal["reason"]) == (413, "ResultTooLarge")


async def test_a_batch_answers_for_each_task_unless_one_is_not_valid(system):
    tasks = [{"tenant": "a", "task": "1"}, {"tenant": "nobody", "task": "2"}]

    _, refusal = await system.call("POST /v1/tasks/batch", tasks=[*tasks, {"tenant": "a"}])
    unknown, _ = await system.call("GET /v1/tasks", tenant="a", task="1")
    _, batch = await system.call("POST /v1/tasks/batch", tasks=tasks)

    assert (refusal["message"], unknown) == ("tasks[2].task is missing.", 404)
    assert [(each["state"], each.get("reason")) for each in batch["tasks"]] == [
        ("waiting", None),
        ("ended", "UnknownTenant"),
    ]


async def test_a_wrong_route_is_refused_in_json(system):
    answers = [await system.call(route) for route in ("GET /v2/tasks", "GET /v1/leases/claim")]
    assert [(status, body["reason"]) for status, body in answers] == [
        (404, "UnknownRoute"),
        (405, "WrongMethod"),
    ]


async def test_the_served_description_is_valid_and_is_the_one_in_schemas(system):
    _, served = await system.call("GET /v1/openapi.json", token=None)
    stored = await asyncio.to_thread((ROOT / "schemas/openapi.json").read_text)
    assert list(OpenAPIV31SpecValidator(served).iter_errors()) == []
    assert served == json.loads(stored), "Run make schemas."
