"""Carries requests to the ledger over the bus, and brings each reply to whoever waits for it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from uuid import uuid4

from sublet.api.gateway import SHORTEST_WAIT_S
from sublet.controllers.framework.bus import Bus, BusError, ForbiddenError, Outgoing, Partition
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.messages.requests import (
    CancelRequest,
    ClaimTask,
    RenewHold,
    RenewLease,
    Replies,
    ReplyBody,
    Request,
    RequestBody,
    Requests,
    WatchTask,
)
from sublet.runtime.framing import Unpacker, pack
from sublet.runtime.topics import Topics
from sublet.runtime.wire import unwrap, wrap
from sublet.servers.gateway.refusals import RefusedError

LongPoll = WatchTask | ClaimTask | RenewLease | RenewHold

_POLL_S = 60
_RETRY_AFTER_S = 0.5
_FLUSH_S = 1
_TRANSIT_S = 0.25
"""How long after the end of a wait its reply may still be on the way."""

log = logging.getLogger("sublet.gateway")


@dataclass(slots=True)
class _Pending:
    request: Request
    shard: int
    asked_at: float
    reply: asyncio.Future[ReplyBody]

    def as_of(self, now: float) -> Request:
        """A request that is sent late or again waits only for what is left of its time."""
        question = self.request.question
        if isinstance(question, LongPoll) and question.wait_s:
            left_s = max(question.wait_s - (now - self.asked_at), 0)
            return replace(self.request, question=replace(question, wait_s=left_s))
        return self.request


class Exchange:
    def __init__(self, bus: Bus, topics: Topics, *, patience_s: float = 12, resend_s: float = 2) -> None:
        """The patience outlasts the ten seconds in which a dead ledger's shards get a new leader."""
        self._bus, self._topics, self._shards = bus, topics, Shard(of=topics.shards)
        self._patience_s, self._resend_s = patience_s, resend_s
        self._name = uuid4().hex[:16]
        self._numbers = count(1)
        self._pending: dict[str, _Pending] = {}
        self._unsent: dict[str, _Pending] = {}
        self._has_unsent = asyncio.Event()
        self._all_sent = asyncio.Event()
        self._all_sent.set()
        self._long_polls: set[asyncio.Future[ReplyBody]] = set()
        self._is_stopping = False
        self.trouble: str | None = "Not connected yet."
        """Why the bus is of no use just now."""

    async def ask(self, tenant: str, question: RequestBody, caller: Identity | None) -> ReplyBody:
        """A question that the ledger answers at once. It is repeated until it does, or patience ends."""
        pending = self._open(tenant, question, caller)
        try:
            while not await _is_done_within(pending.reply, min(self._resend_s, self._patience_s)):
                if _now() - pending.asked_at >= self._patience_s:
                    cause = self.trouble or "Is it running?"
                    message = f"The ledger has not answered in {self._patience_s:g} s. {cause}"
                    raise RefusedError("Unavailable", message)
                self._post(pending)
            return pending.reply.result()
        finally:
            self._close(pending)

    async def wait(self, tenant: str, question: LongPoll, caller: Identity | None) -> ReplyBody | None:
        """A question that the ledger keeps until it has something to say. `None` if it has not."""
        if self._is_stopping:
            return None
        pending = self._open(tenant, question, caller)
        self._long_polls.add(reply := pending.reply)
        try:
            await asyncio.wait([reply], timeout=max(question.wait_s + _TRANSIT_S, SHORTEST_WAIT_S))
        except asyncio.CancelledError:
            self._withdraw(pending)
            raise
        finally:
            self._long_polls.remove(reply)
        if reply.cancelled():
            self._withdraw(pending)
            return None
        self._close(pending)
        return reply.result() if reply.done() else None

    def end_long_polls(self) -> None:
        """From now on, every `wait` returns as if its time were over."""
        self._is_stopping = True
        for reply in self._long_polls:
            reply.cancel()

    async def flush(self) -> None:
        """Gives the last withdrawals a moment to reach the bus."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_S):
                await self._all_sent.wait()

    async def run(self) -> None:
        """Until cancelled. After any fault of the bus, it starts afresh and sends all that waits again."""
        replies = Partition(self._topics.replies, 0)
        while True:
            try:
                # The end is found first, so that no reply to what is sent can lie before it.
                end = (await self._bus.bounds([replies]))[replies].stop
                self._resend(range(self._topics.shards))
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._receive(replies, end))
                    tasks.create_task(self._send())
            except* ForbiddenError:
                raise
            except* BusError as errors:
                if self.trouble != (trouble := str(errors.exceptions[0])):
                    log.warning("The bus is away: %s", trouble)
                self.trouble = trouble
            await asyncio.sleep(_RETRY_AFTER_S)

    async def _send(self) -> None:
        """What comes during one send makes the next, so batches grow with the load and need no timer."""
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            await self._bus.send(list(self._take_unsent()))
            if not self._has_unsent.is_set():
                self._all_sent.set()

    def _take_unsent(self) -> Iterator[Outgoing]:
        unsent, self._unsent, now = self._unsent, {}, _now()
        by_shard: defaultdict[int, list[Request]] = defaultdict(list)
        for pending in unsent.values():
            by_shard[pending.shard].append(pending.as_of(now))
        for shard, requests in by_shard.items():
            frame = wrap(Requests(shard, requests), f"gateway/{self._name}", 0)
            yield from pack(Partition(self._topics.requests, shard), frame)

    async def _receive(self, partition: Partition, start: int) -> None:
        unpacker = Unpacker()
        async with self._bus.read({partition: start}) as reader:
            self.trouble = None
            while True:
                for record in await reader.poll(_POLL_S):
                    if (frame := unpacker.add(record)) and isinstance(replies := unwrap(frame), Replies):
                        self._deliver(replies)

    def _deliver(self, replies: Replies) -> None:
        for request_id, answer in replies.items:
            if (pending := self._pending.pop(request_id, None)) and not pending.reply.done():
                pending.reply.set_result(answer)
        if replies.restarted is not None:
            self._resend(range(replies.restarted, replies.restarted + 1))

    def _resend(self, shards: range) -> None:
        for pending in self._pending.values():
            if pending.shard in shards:
                self._post(pending)

    def _open(self, tenant: str, question: RequestBody, caller: Identity | None) -> _Pending:
        request = Request(f"{self._name}-{next(self._numbers)}", tenant, question, caller)
        reply = asyncio.get_running_loop().create_future()
        pending = self._pending[request.id] = _Pending(
            request, self._shards.number_for(tenant), _now(), reply
        )
        self._post(pending)
        return pending

    def _post(self, pending: _Pending) -> None:
        self._unsent[pending.request.id] = pending
        self._has_unsent.set()
        self._all_sent.clear()

    def _withdraw(self, pending: _Pending) -> None:
        self._close(pending)
        self._post(replace(pending, request=replace(pending.request, question=CancelRequest())))

    def _close(self, pending: _Pending) -> None:
        self._pending.pop(pending.request.id, None)
        self._unsent.pop(pending.request.id, None)


async def _is_done_within(reply: asyncio.Future[ReplyBody], timeout_s: float) -> bool:
    await asyncio.wait([reply], timeout=timeout_s)
    return reply.done()


def _now() -> float:
    return asyncio.get_running_loop().time()
