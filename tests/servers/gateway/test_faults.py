import asyncio

from loadtest.stack.waiting import until
from sublet.controllers.framework.messages.requests import CancelRequest, ClaimTask, PublishEvent


async def test_a_claim_whose_caller_hangs_up_gets_no_task(system):
    claiming = asyncio.create_task(system.as_worker("claim", claim="c", wait=60))
    [take] = await until(lambda: system.asked(ClaimTask))

    claiming.cancel()
    [withdrawal] = await until(lambda: system.asked(CancelRequest))
    await system.client.submit("a", task="t")

    assert withdrawal.id == take.id
    assert (await system.client.status("a", "t")).state == "waiting"


async def test_a_lease_whose_answer_was_lost_comes_again_through_another_gateway(system):
    await system.client.submit_many("a", [{}, {}])
    first = await system.as_worker("claim", claim="c")
    await system.restart_gateway()
    await system.client.submit("a")
    assert await system.as_worker("claim", claim="c") == first


async def test_a_waiting_claim_outlasts_its_ledger(system):
    claiming = asyncio.create_task(system.as_worker("claim", claim="c", wait=60))
    await until(lambda: system.asked(ClaimTask))

    await system.stop("ledger")
    system.start("ledger")
    await system.client.submit("a", task="t")

    assert (await claiming)[1]["task"] == "t"


async def test_a_request_that_is_lost_is_sent_again(system):
    await system.restart_gateway(resend_s=0.05)
    system.bus.to_lose = 2
    assert (await system.client.submit("a")).state == "waiting"
    assert system.bus.to_lose == 0


async def test_an_outage_gives_503_with_its_cause_and_then_passes(system):
    await system.restart_gateway(patience_s=0.2, resend_s=0.05)
    await system.client.submit("a", task="before")
    system.bus.is_away = True

    status, refusal = await system.call("POST /v1/tasks", tenant="a", task="during")
    health = await system.call("GET /healthz", token=None)
    system.bus.is_away = False
    await system.client.submit("a", task="after")

    assert (status, refusal["reason"], health) == (503, "Unavailable", (200, {"bus": False}))
    assert "The broker is away" in refusal["message"]
    assert {request.question.event.task for request in system.asked(PublishEvent)} == {"before", "after"}
