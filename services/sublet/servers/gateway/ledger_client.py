"""Request and reply over the bus: sends requests to the ledger's shards, and matches the replies by id."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple
from uuid import uuid4

from sublet.api.gateway import LONGEST_WAIT_S, SHORTEST_WAIT_S
from sublet.controllers.framework.bus import Bus, BusError, ForbiddenError, Outgoing, Partition
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.messages import requests
from sublet.controllers.framework.messages.requests import Replies, ReplyBody, Request, RequestBody, Requests
from sublet.runtime.framing import Unpacker, pack
from sublet.runtime.topics import Topics
from sublet.runtime.wire import unwrap, wrap
from sublet.servers.gateway.refusals import RefusalError

LongPoll = requests.WatchTask | requests.ClaimTask | requests.RenewLease | requests.RenewHold

_POLL_S = 60
_RETRY_AFTER_S = 0.5
_FLUSH_S = 1
_TRANSIT_S = 0.25
"""How long after the end of a wait its reply may still be on the way."""
_READ_AT_ONCE_BYTES = 256 * 1024
_FRAME_REQUESTS = 100
_FRAME_BYTES = 32 * 1024
"""The ledger gives tenants turns frame by frame, so a frame is small and holds one tenant's requests."""

log = logging.getLogger("sublet.gateway")


class Question(NamedTuple):
    tenant: str
    body: RequestBody
    size_bytes: int = 0
    """About how large the body is as JSON, if that can be much."""


@dataclass(slots=True)
class _PendingRequest:
    request: Request
    shard: int
    size_bytes: int
    asked_at: float
    reply: asyncio.Future[ReplyBody]

    def as_of(self, now: float) -> Request:
        """A request that is sent late or again waits only for what is left of its time."""
        body = self.request.question
        if isinstance(body, LongPoll) and body.wait_s:
            left_s = max(body.wait_s - (now - self.asked_at), 0)
            return replace(self.request, question=replace(body, wait_s=left_s))
        return self.request


class LedgerClient:
    def __init__(self, bus: Bus, topics: Topics, *, patience_s: float = 12, resend_s: float = 2) -> None:
        """`patience_s` must exceed the ten seconds that a failover of the ledger takes."""
        self._bus = bus
        self._topics = topics
        self._patience_s = patience_s
        self._resend_s = resend_s
        self._name = uuid4().hex[:16]
        self._numbers = count(1)
        self._pending: dict[str, _PendingRequest] = {}
        self._unsent: dict[str, _PendingRequest] = {}
        self._has_unsent = asyncio.Event()
        self._all_sent = asyncio.Event()
        self._all_sent.set()
        self._long_polls: set[asyncio.Future[ReplyBody]] = set()
        self._is_stopping = False
        self._answered_at = -math.inf
        self.bus_error: str | None = "Not connected yet."
        """Why the bus cannot be used, or `None` if it can."""

    async def call(self, tenant: str, body: RequestBody, caller: Identity | None) -> ReplyBody:
        return (await self.call_all([Question(tenant, body)], caller))[0]

    async def call_all(self, questions: Sequence[Question], caller: Identity | None) -> list[ReplyBody]:
        """Send requests that the ledger answers at once, and resend them until then or for `patience_s`."""
        opened = [self._open(question, caller) for question in questions]
        replies, timeout_s = [pending.reply for pending in opened], min(self._resend_s, self._patience_s)
        try:
            while unanswered := (await asyncio.wait(replies, timeout=timeout_s))[1]:
                if _now() - opened[0].asked_at >= self._patience_s:
                    raise self.unavailable(self._patience_s)
                for pending in opened:
                    if pending.reply in unanswered:
                        self._enqueue(pending)
            return [reply.result() for reply in replies]
        finally:
            for pending in opened:
                self._close(pending)

    def silent_for_s(self) -> float:
        return _now() - self._answered_at

    def unavailable(self, waited_s: float) -> RefusalError:
        cause = self.bus_error or "Is it running?"
        return RefusalError("Unavailable", f"The ledger has not answered in {waited_s:g} s. {cause}")

    async def long_poll(self, tenant: str, body: LongPoll, caller: Identity | None) -> ReplyBody | None:
        """Send a request that the ledger holds until something changes. Return `None` on a timeout."""
        if self._is_stopping:
            return None
        body = replace(body, wait_s=min(body.wait_s, LONGEST_WAIT_S))
        pending = self._open(Question(tenant, body), caller)
        self._long_polls.add(reply := pending.reply)
        try:
            await asyncio.wait([reply], timeout=max(body.wait_s + _TRANSIT_S, SHORTEST_WAIT_S))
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
        """From now on, every long poll returns as if it had timed out."""
        self._is_stopping = True
        for reply in self._long_polls:
            reply.cancel()

    async def flush(self) -> None:
        """Give the last cancellations a moment to reach the bus."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._all_sent.wait(), _FLUSH_S)

    async def run(self) -> None:
        """Run until cancelled. After a bus error, reconnect and resend every pending request."""
        replies = Partition(self._topics.replies, 0)
        while True:
            try:
                # Read the end offset before sending, so that no reply can lie before that offset.
                end = (await self._bus.bounds([replies]))[replies].stop
                self._resend(range(self._topics.shards))
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._receive(replies, end))
                    tasks.create_task(self._send())
            except* ForbiddenError:
                raise
            except* BusError as errors:
                if self.bus_error != (bus_error := str(errors.exceptions[0])):
                    log.warning("The bus is unavailable: %s", bus_error)
                self.bus_error = bus_error
            await asyncio.sleep(_RETRY_AFTER_S)

    async def _send(self) -> None:
        """Requests that arrive during one send form the next batch, so batching needs no timer."""
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            await self._bus.send(list(self._take_unsent()))
            if not self._has_unsent.is_set():
                self._all_sent.set()

    def _take_unsent(self) -> Iterator[Outgoing]:
        unsent, self._unsent, now = self._unsent, {}, _now()
        by_tenant: defaultdict[str, list[_PendingRequest]] = defaultdict(list)
        for pending in unsent.values():
            by_tenant[pending.request.tenant].append(pending)
        for of_tenant in by_tenant.values():
            shard = of_tenant[0].shard
            for batch in _frames_of(of_tenant):
                message = Requests(shard, [pending.as_of(now) for pending in batch])
                frame = wrap(message, f"gateway/{self._name}", 0)
                yield from pack(Partition(self._topics.requests, shard), frame)

    async def _receive(self, partition: Partition, start: int) -> None:
        unpacker = Unpacker()
        async with self._bus.read({partition: start}) as reader:
            self.bus_error = None
            while True:
                read_bytes = 0
                for record in await reader.poll(_POLL_S):
                    if (frame := unpacker.add(record)) and isinstance(replies := unwrap(frame), Replies):
                        self._deliver(replies)
                    if (read_bytes := read_bytes + len(record.value)) >= _READ_AT_ONCE_BYTES:
                        read_bytes = 0
                        await asyncio.sleep(0)

    def _deliver(self, replies: Replies) -> None:
        for request_id, answer in replies.items:
            if (pending := self._pending.pop(request_id, None)) and not pending.reply.done():
                pending.reply.set_result(answer)
                self._answered_at = _now()
        if replies.restarted is not None:
            self._resend([replies.restarted])

    def _resend(self, shards: Container[int]) -> None:
        for pending in self._pending.values():
            if pending.shard in shards:
                self._enqueue(pending)

    def _open(self, question: Question, caller: Identity | None) -> _PendingRequest:
        tenant, body, size_bytes = question
        request = Request(f"{self._name}-{next(self._numbers)}", tenant, body, caller)
        reply = asyncio.get_running_loop().create_future()
        shard = Shard(of=self._topics.shards).number_for(tenant)
        pending = self._pending[request.id] = _PendingRequest(request, shard, size_bytes, _now(), reply)
        self._enqueue(pending)
        return pending

    def _enqueue(self, pending: _PendingRequest) -> None:
        self._unsent[pending.request.id] = pending
        self._has_unsent.set()
        self._all_sent.clear()

    def _withdraw(self, pending: _PendingRequest) -> None:
        self._close(pending)
        self._enqueue(replace(pending, request=replace(pending.request, question=requests.CancelRequest())))

    def _close(self, pending: _PendingRequest) -> None:
        self._pending.pop(pending.request.id, None)
        self._unsent.pop(pending.request.id, None)


def _frames_of(unsent: Iterable[_PendingRequest]) -> Iterator[list[_PendingRequest]]:
    frame: list[_PendingRequest] = []
    size_bytes = 0
    for pending in unsent:
        if frame and (len(frame) == _FRAME_REQUESTS or size_bytes + pending.size_bytes > _FRAME_BYTES):
            yield frame
            frame, size_bytes = [], 0
        frame.append(pending)
        size_bytes += pending.size_bytes
    yield frame


def _now() -> float:
    return asyncio.get_running_loop().time()
