import asyncio
from contextlib import asynccontextmanager

import pytest

from loadtest.stack.waiting import until
from sublet.client import RefusedError, Worker
from sublet.controllers.framework.messages.requests import ClaimTask, FinishAttempt, RenewLease
from tests.client.chores import async_chore, chore

MIB = 2**20

either_way = pytest.mark.parametrize("isolated", [True, False], ids=["isolated", "shared"])


@asynccontextmanager
async def working(site, function, tenant="a", **options):
    await site.until_known(tenant)
    worker = Worker(function, **{"grace": 0} | options, **site.access(f"{tenant}/{tenant}-1"))
    serving = asyncio.create_task(worker.serve())
    try:
        yield serving
    finally:
        serving.cancelling() or serving.cancel()
        await asyncio.wait([serving])
    assert serving.cancelled()


async def outcome_of(site, payload, tenant="a"):
    task = await site.client.submit(tenant, payload=payload, max_attempts=1)
    return await site.client.wait(tenant, task.task, timeout=30)


def says(mark, text):
    return lambda: mark.exists() and text in mark.read_text()


@either_way
@pytest.mark.parametrize("function", [chore, async_chore])
async def test_what_the_function_does_is_the_tasks_outcome(site, function, isolated):
    async with working(site, function, isolated=isolated):
        raised, exhausted, unspeakable, verbose, echoed = [
            await outcome_of(site, payload) for payload in ("raise", "exhaust", "unspeakable", "verbose", [1])
        ]
    assert (raised.outcome, exhausted.outcome, echoed.outcome, echoed.result) == (
        "failed",
        "oom",
        "succeeded",
        [1],
    )
    assert "KeyError: 'lost'" in raised.message
    assert "JSON" in unspeakable.message
    assert "65,536" in verbose.message


async def test_a_killed_process_is_out_of_memory_and_the_worker_goes_on(site):
    async with working(site, chore):
        assert [(await outcome_of(site, each)).outcome for each in ("die", 1)] == ["oom", "succeeded"]


@either_way
async def test_each_task_has_its_own_peak(site, isolated):
    async with working(site, chore, isolated=isolated):
        for size in (200 * MIB, 0):
            await outcome_of(site, {"allocate": size})
    large, small = {
        each.question.task: each.question.peak_memory for each in site.asked(FinishAttempt)
    }.values()
    assert 150 * MIB < large - small < 250 * MIB


async def test_tasks_that_share_a_process_run_together_and_report_no_peak(site):
    both = asyncio.Barrier(2)

    async def meet(task):
        return await both.wait()

    async with working(site, meet, "duo", isolated=False):
        ended = await asyncio.gather(outcome_of(site, 1, "duo"), outcome_of(site, 2, "duo"))
    assert {status.result for status in ended} == {0, 1}
    assert {each.question.peak_memory for each in site.asked(FinishAttempt)} == {None}


@either_way
async def test_a_task_learns_that_it_is_cancelled_across_a_restart_of_the_gateway(site, tmp_path, isolated):
    mark = tmp_path / "mark"
    async with working(site, chore, isolated=isolated):
        await site.client.submit("a", task="t", payload={"until": "cancelled", "mark": str(mark)})
        await until(lambda: site.asked(RenewLease))
        await site.restart_gateway()
        await site.client.cancel("a", "t")
        await until(says(mark, "cancelled"))
        assert (await outcome_of(site, 1)).outcome == "succeeded"


@either_way
async def test_a_task_under_notice_can_hand_itself_back(site, tmp_path, isolated):
    mark = tmp_path / "mark"
    await site.client.submit(
        "guest", task="t", payload={"until": "notice", "mark": str(mark)}, max_attempts=1
    )
    async with working(site, chore, "guest", isolated=isolated):
        await until(says(mark, "running"))
        await site.client.submit("host")
        await site.until_known("host")
    assert "+00:00" in mark.read_text()
    assert (await site.client.status("guest", "t")).state == "waiting"


@pytest.mark.parametrize(("waits_for", "grace"), [("notice", 600), ("cancelled", 0)])
async def test_a_worker_that_stops_gives_notice_and_hands_its_task_back(site, tmp_path, waits_for, grace):
    mark = tmp_path / "mark"
    async with working(site, chore, grace=grace):
        await site.client.submit(
            "a", task="t", payload={"until": waits_for, "mark": str(mark)}, max_attempts=1
        )
        await until(says(mark, "running"))
    assert {each.question.outcome for each in site.asked(FinishAttempt)} == {"evicted"}
    assert (await site.client.status("a", "t")).state == "waiting"


async def test_a_claim_that_was_cut_off_is_made_again_under_its_id(site):
    async with working(site, chore, isolated=False):
        await until(lambda: site.asked(ClaimTask))
        await site.restart_gateway()
        first, *_, last = await until(lambda: site.asked(ClaimTask)[1:] and site.asked(ClaimTask))
    assert first.question.claim == last.question.claim


async def test_a_worker_with_a_wrong_token_gives_up(site):
    with pytest.raises(RefusedError, match="Unauthenticated"):
        await Worker(chore, **site.access("wrong")).serve()


def test_a_function_that_no_other_process_can_import_is_refused_at_once():
    with pytest.raises(TypeError, match="isolated=False"):
        Worker(lambda task: None)
