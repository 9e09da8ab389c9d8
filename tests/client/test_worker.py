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
async def working(system, function, tenant="a", **options):
    await system.until_known(tenant)
    worker = Worker(function, **{"grace": 0} | options, **system.access(f"{tenant}/{tenant}-1"))
    serving = asyncio.create_task(worker.serve())
    try:
        yield serving
    finally:
        serving.cancelling() or serving.cancel()
        await asyncio.wait([serving])
    assert serving.cancelled()


async def outcome_of(system, payload, tenant="a"):
    task = await system.client.submit(tenant, payload=payload, max_attempts=1)
    return await system.client.wait(tenant, task.task, timeout=30)


def says(mark, text):
    return lambda: mark.exists() and text in mark.read_text()


@either_way
@pytest.mark.parametrize("function", [chore, async_chore])
async def test_what_the_function_does_is_the_tasks_outcome(system, function, isolated):
    async with working(system, function, isolated=isolated):
        raised, exhausted, unspeakable, verbose, echoed = [
            await outcome_of(system, payload)
            for payload in ("raise", "exhaust", "unspeakable", "verbose", [1])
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


async def test_a_killed_process_is_out_of_memory_and_the_worker_goes_on(system):
    async with working(system, chore):
        assert [(await outcome_of(system, each)).outcome for each in ("die", 1)] == ["oom", "succeeded"]


@either_way
async def test_each_task_has_its_own_peak(system, isolated):
    async with working(system, chore, isolated=isolated):
        for size in (200 * MIB, 0):
            await outcome_of(system, {"allocate": size})
    large, small = {
        each.question.task: each.question.peak_memory for each in system.asked(FinishAttempt)
    }.values()
    assert 150 * MIB < large - small < 250 * MIB


async def test_tasks_that_share_a_process_run_together_and_report_no_peak(system):
    both = asyncio.Barrier(2)

    async def meet(task):
        return await both.wait()

    async with working(system, meet, "duo", isolated=False):
        ended = await asyncio.gather(outcome_of(system, 1, "duo"), outcome_of(system, 2, "duo"))
    assert {status.result for status in ended} == {0, 1}
    assert {each.question.peak_memory for each in system.asked(FinishAttempt)} == {None}


@either_way
async def test_a_task_learns_that_it_is_cancelled_across_a_restart_of_the_gateway(system, tmp_path, isolated):
    mark = tmp_path / "mark"
    async with working(system, chore, isolated=isolated):
        await system.client.submit("a", task="t", payload={"until": "cancelled", "mark": str(mark)})
        await until(lambda: system.asked(RenewLease))
        await system.restart_gateway()
        await system.client.cancel("a", "t")
        await until(says(mark, "cancelled"))
        assert (await outcome_of(system, 1)).outcome == "succeeded"


@either_way
async def test_a_task_under_notice_can_hand_itself_back(system, tmp_path, isolated):
    mark = tmp_path / "mark"
    await system.client.submit(
        "guest", task="t", payload={"until": "notice", "mark": str(mark)}, max_attempts=1
    )
    async with working(system, chore, "guest", isolated=isolated):
        await until(says(mark, "running"))
        await system.client.submit("host")
        await system.until_known("host")
    assert "+00:00" in mark.read_text()
    assert (await system.client.status("guest", "t")).state == "waiting"


@pytest.mark.parametrize(("waits_for", "grace"), [("notice", 600), ("cancelled", 0)])
async def test_a_worker_that_stops_gives_notice_and_hands_its_task_back(system, tmp_path, waits_for, grace):
    mark = tmp_path / "mark"
    async with working(system, chore, grace=grace):
        await system.client.submit(
            "a", task="t", payload={"until": waits_for, "mark": str(mark)}, max_attempts=1
        )
        await until(says(mark, "running"))
    assert {each.question.outcome for each in system.asked(FinishAttempt)} == {"evicted"}
    assert (await system.client.status("a", "t")).state == "waiting"


async def test_a_claim_that_was_cut_off_is_made_again_under_its_id(system):
    async with working(system, chore, isolated=False):
        await until(lambda: system.asked(ClaimTask))
        await system.restart_gateway()
        first, *_, last = await until(lambda: system.asked(ClaimTask)[1:] and system.asked(ClaimTask))
    assert first.question.claim == last.question.claim


async def test_a_worker_with_a_wrong_token_gives_up(system):
    with pytest.raises(RefusedError, match="Unauthenticated"):
        await Worker(chore, **system.access("wrong")).serve()


def test_a_function_that_no_other_process_can_import_is_refused_at_once():
    with pytest.raises(TypeError, match="isolated=False"):
        Worker(lambda task: None)
