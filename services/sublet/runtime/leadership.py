"""Runs services: each joins a consumer group, and leads the shards that the group deals to this process."""

import asyncio
from collections.abc import Coroutine, Iterable

from sublet.controllers.framework.bus import BusError, ForbiddenError, Partition
from sublet.controllers.framework.cluster import ClusterError
from sublet.controllers.framework.controller import Shard
from sublet.controllers.wiring import Service
from sublet.runtime.commentary import STALE, log_of
from sublet.runtime.journal import DeposedError
from sublet.runtime.setting import Setting
from sublet.runtime.term import lead

_RETRY_AFTER_S = 1
_DEPOSED_FOR_S = 10
"""Long enough to hear from the group that the shard has moved, rather than fight for it."""


async def run(setting: Setting, services: Iterable[Service]) -> None:
    """Until cancelled."""
    async with asyncio.TaskGroup() as tasks:
        for service in services:
            tasks.create_task(_stand_for(setting, service))


async def _stand_for(setting: Setting, service: Service) -> None:
    topics, terms = setting.topics, dict[int, asyncio.Task[None]]()
    if setting.board:
        setting.board.stand_for(service.name, topics.shards_of(service))
    async with (
        setting.bus.share(topics.group(service.name), topics.journal(service.name)) as deals,
        asyncio.TaskGroup() as tasks,
    ):
        async for numbers in deals:
            for number in terms.keys() - numbers:
                terms.pop(number).cancel()
            for number in numbers - terms.keys():
                shard = Shard(number, topics.shards_of(service))
                terms[number] = tasks.create_task(_keep_leading(setting, service, shard))
            if not numbers:
                tasks.create_task(_say_why_idle(setting, service))


async def _say_why_idle(setting: Setting, service: Service) -> None:
    """A member that is cut off holds nothing too, and its terms end before any of their calls has failed."""
    try:
        await setting.bus.bounds([Partition(setting.topics.journal(service.name), 0)])
    except BusError as error:
        log_of(service).warning(STALE, error)
    else:
        log_of(service).info("Standing by.")


async def _keep_leading(setting: Setting, service: Service, shard: Shard) -> None:
    log, trouble = log_of(service), ""

    def on_lead() -> None:
        nonlocal trouble
        trouble = ""
        log.info("Leading%s.", f" shard {shard.number}" if service.sharded else "")

    while True:
        pause_s = _RETRY_AFTER_S
        try:
            await _surely_cancellable(
                lead(setting, service, shard, on_lead), setting.hand_over_s + _RETRY_AFTER_S
            )
        except* DeposedError as errors:
            pause_s = _DEPOSED_FOR_S
            log.warning("%s", first_of(errors))
        except* ForbiddenError:
            raise
        except* (BusError, ClusterError) as errors:
            if trouble != (trouble := str(first_of(errors))):
                log.warning(STALE, trouble)
        await asyncio.sleep(pause_s)


async def _surely_cancellable(work: Coroutine[None, None, None], patience_s: float) -> None:
    """A term that fails just as it is cancelled raises only the failure, and a client can swallow a
    cancellation. Either would leave a leader that fights its successor for as long as the process lives.
    """
    term = asyncio.create_task(work)
    try:
        await asyncio.wait([term])
    except asyncio.CancelledError:
        # How it ends no longer matters.
        ended = asyncio.gather(term, return_exceptions=True)
        while term.cancel():
            await asyncio.wait([ended], timeout=patience_s)
        raise
    term.result()


def first_of(error: BaseException) -> BaseException:
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
