import asyncio

from loadtest.stack.waiting import until
from sublet.controllers.framework.messages.requests import CancelRequest, ClaimTask, PublishEvent


async def test_a_claim_whose_caller_hangs_up_gets_no_task(site):
    claiming = asyncio.create_task(site.as_worker("claim", claim="c", wait=60))
    [take] = await until(lambda: site.asked(ClaimTask))

    claiming.cancel()
    [withdrawal] = await until(lambda: site.asked(CancelRequest))
    await site.client.submit("a", task="t")

    assert withdrawal.id == take.id
    assert (await site.client.status("a", "t")).state == "waiting"


async def test_a_lease_whose_answer_was_lost_comes_again_through_another_gateway(site):
    await site.client.submit_many("a", [{}, {}])
    first = await site.as_worker("claim", claim="c")
    await site.restart_gateway()
    await site.client.submit("a")
    assert await site.as_worker("claim", claim="c") == first


async def test_a_waiting_claim_outlasts_its_ledger(site):
    claiming = asyncio.create_task(site.as_worker("claim", claim="c", wait=60))
    await until(lambda: site.asked(ClaimTask))

    await site.stop("ledger")
    site.start("ledger")
    await site.client.submit("a", task="t")

    assert (await claiming)[1]["task"] == "t"


async def test_a_request_that_is_lost_is_sent_again(site):
    await site.restart_gateway(resend_s=0.05)
    site.bus.to_lose = 2
    assert (await site.client.submit("a")).state == "waiting"
    assert site.bus.to_lose == 0


async def test_an_outage_gives_503_with_its_cause_and_then_passes(site):
    await site.restart_gateway(patience_s=0.2, resend_s=0.05)
    await site.client.submit("a", task="before")
    site.bus.is_away = True

    status, refusal = await site.call("POST /v1/tasks", tenant="a", task="during")
    health = await site.call("GET /healthz", token=None)
    site.bus.is_away = False
    await site.client.submit("a", task="after")

    assert (status, refusal["reason"], health) == (503, "Unavailable", (200, {"bus": False}))
    assert "The broker is away" in refusal["message"]
    assert {request.question.event.task for request in site.asked(PublishEvent)} == {"before", "after"}
