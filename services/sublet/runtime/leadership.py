"""Elects leaders through Kafka consumer groups, and keeps a term running for each shard that is assigned.

A service's group subscribes to its journal topic, which has one partition for each shard. The group only says
who should lead. The journal's fence is what makes two leaders at once harmless.
"""

import asyncio
from collections.abc import Coroutine, Iterable

from sublet.controllers.framework.bus import BusError, ForbiddenError, Partition
from sublet.controllers.framework.cluster import ClusterError
from sublet.controllers.framework.controller import Shard
from sublet.controllers.wiring import Service
from sublet.runtime.context import RuntimeContext
from sublet.runtime.journal import DeposedError
from sublet.runtime.term.decision_log import STALE, log_of
from sublet.runtime.term.startup import lead

_RETRY_AFTER_S = 1
_DEPOSED_FOR_S = 10
"""A deposed leader waits this long for the group to revoke the shard, rather than fight for it."""


async def run(context: RuntimeContext, services: Iterable[Service]) -> None:
    """Run the services until cancelled."""
    async with asyncio.TaskGroup() as tasks:
        for service in services:
            tasks.create_task(_run_service(context, service))


async def _run_service(context: RuntimeContext, service: Service) -> None:
    topics, terms = context.topics, dict[int, asyncio.Task[None]]()
    if context.registry:
        context.registry.add_service(service.name, topics.shards_of(service))
    async with (
        context.bus.join_group(topics.group(service.name), topics.journal(service.name)) as assignments,
        asyncio.TaskGroup() as tasks,
    ):
        async for numbers in assignments:
            for number in terms.keys() - numbers:
                terms.pop(number).cancel()
            for number in numbers - terms.keys():
                shard = Shard(number, topics.shards_of(service))
                terms[number] = tasks.create_task(_keep_leading(context, service, shard))
            if not numbers:
                tasks.create_task(_log_why_idle(context, service))


async def _log_why_idle(context: RuntimeContext, service: Service) -> None:
    """An empty assignment means standby or a lost connection. The terms end before any call shows which."""
    try:
        await context.bus.bounds([Partition(context.topics.journal(service.name), 0)])
    except BusError as error:
        log_of(service).warning(STALE, error)
    else:
        log_of(service).info("Standing by.")


async def _keep_leading(context: RuntimeContext, service: Service, shard: Shard) -> None:
    log, last_error = log_of(service), ""

    def on_lead() -> None:
        nonlocal last_error
        last_error = ""
        log.info("Leading%s.", f" shard {shard.number}" if service.sharded else "")

    while True:
        pause_s = _RETRY_AFTER_S
        try:
            await _surely_cancellable(
                lead(context, service, shard, on_lead), context.hand_over_s + _RETRY_AFTER_S
            )
        except* DeposedError as errors:
            pause_s = _DEPOSED_FOR_S
            log.warning("%s", first_of(errors))
        except* ForbiddenError:
            raise
        except* (BusError, ClusterError) as errors:
            if last_error != (last_error := str(first_of(errors))):
                log.warning(STALE, last_error)
        await asyncio.sleep(pause_s)


async def _surely_cancellable(work: Coroutine[None, None, None], timeout_s: float) -> None:
    """Run a term, and make sure that a cancellation ends it.

    A term that fails just as it is cancelled raises only the failure, and a client library can swallow a
    cancellation. Either would leave a leader that fights its successor for as long as the process lives.
    """
    term = asyncio.create_task(work)
    try:
        await asyncio.wait([term])
    except asyncio.CancelledError:
        # The term's own result or error no longer matters.
        ended = asyncio.gather(term, return_exceptions=True)
        while term.cancel():
            await asyncio.wait([ended], timeout=timeout_s)
        raise
    term.result()


def first_of(error: BaseException) -> BaseException:
    """Return the first real exception in a nest of exception groups."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
