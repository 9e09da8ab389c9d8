"""Elects leaders through Kafka consumer groups, and keeps a term running for each shard that is assigned.

A service's group subscribes to its journal topic, which has one partition for each shard. The group only says
who should lead. The journal's fence is what makes two leaders at once harmless.
"""

import asyncio
import re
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
_STEADY_AFTER_S = 15
"""A term that has led for this long has recovered. It outlasts the deadline of a call to the bus."""
_NUMBER = re.compile(r"(?<= )\d+\b")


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


class _TermLog:
    """Logs how a shard's terms begin and fail. What the retries only repeat is logged once."""

    def __init__(self, service: Service, shard: Shard) -> None:
        self._log = log_of(service)
        self._leading = f"Leading shard {shard.number}." if service.sharded else "Leading."
        self._failures: set[str] = set()
        """The failures since the last steady term."""
        self._is_flapping = False
        self._steady_timer: asyncio.TimerHandle | None = None

    def on_lead(self) -> None:
        if not self._is_flapping:
            self._log.info(self._leading)
        self._steady_timer = asyncio.get_running_loop().call_later(_STEADY_AFTER_S, self._on_steady)

    def on_failure(self, line: str) -> None:
        # Offsets and counts move on between two attempts, while the cause stays the same.
        cause = _NUMBER.sub("", line)
        if cause not in self._failures:
            self._log.warning("%s", line)
        self._is_flapping = cause in self._failures and (self._is_flapping or self._steady_timer is not None)
        self._failures.add(cause)

    def on_end(self) -> None:
        if self._steady_timer is not None:
            self._steady_timer.cancel()
            self._steady_timer = None

    def _on_steady(self) -> None:
        if self._is_flapping:
            self._log.info(self._leading)
        self._is_flapping = False
        self._failures.clear()


async def _keep_leading(context: RuntimeContext, service: Service, shard: Shard) -> None:
    log = _TermLog(service, shard)
    while True:
        pause_s = _RETRY_AFTER_S
        try:
            await _surely_cancellable(
                lead(context, service, shard, log.on_lead), context.hand_over_s + _RETRY_AFTER_S
            )
        except* DeposedError as errors:
            pause_s = _DEPOSED_FOR_S
            log.on_failure(str(first_of(errors)))
        except* ForbiddenError:
            raise
        except* (BusError, ClusterError) as errors:
            log.on_failure(STALE % first_of(errors))
        finally:
            log.on_end()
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
