"""Calls the ledger on behalf of an authenticated caller, within the window of the request's flow."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from sublet.api import gateway
from sublet.api.events import AnyTaskEvent
from sublet.api.exact_json import size_of
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.messages import requests
from sublet.controllers.framework.messages.requests import ReplyBody, RequestBody
from sublet.servers.gateway.flow_control import LEDGER_WINDOW, Flow, FlowControl, Traffic, weight_of
from sublet.servers.gateway.ledger_client import LedgerClient, LongPoll, Question
from sublet.servers.gateway.refusals import RefusalError
from sublet.servers.gateway.semaphore import WeightedSemaphore

Expected = TypeVar("Expected")

_LONGEST_QUEUE_S = 7
"""With the time that the ledger may then take, this is less than the clients wait for an answer."""
_ASK_AGAIN_AFTER_S = 0.05
_SLICES_AT_ONCE = 2
"""The gateway reads the replies to one slice of a batch while the ledger works on the next."""


@dataclass(slots=True)
class RequestContext:
    ledger: LedgerClient
    flows: FlowControl
    flow: Flow
    caller: Identity | None
    traceparent: str | None
    sizes: Sequence[int] = (0,)
    """The bytes of the request's body, or of each task if it is a batch."""
    result_bytes: int = 0
    """What a batch has reserved of its flow's `result_memory`."""

    async def call(self, tenant: str, body: RequestBody, expected: type[Expected]) -> Expected:
        await self.enter(self.flow.at_ledger, weight := weight_of(self.sizes[0]))
        try:
            [answer] = await self._ask([Question(tenant, body, self.sizes[0])])
        finally:
            self.flow.at_ledger.release(weight)
        return unless_refused(answer, expected)

    async def publish(self, event: AnyTaskEvent) -> gateway.TaskStatus:
        request = requests.PublishEvent(event, self.traceparent)
        return await self.call(event.tenant, request, gateway.TaskStatus)

    async def publish_batch(self, events: Sequence[AnyTaskEvent]) -> list[ReplyBody]:
        """Send the events in order, a slice at a time. A batch that has begun no longer gets a 429."""
        questions = [
            Question(event.tenant, requests.PublishEvent(event, self.traceparent), size)
            for event, size in zip(events, self.sizes, strict=True)
        ]
        unsent, answers = slices_of(self.sizes), dict[int, list[ReplyBody]]()

        async def send_in_turn() -> None:
            for part, weight in unsent:
                await self.flow.at_ledger.acquire(weight)
                try:
                    answers[part.start] = self._keep(await self._ask_until_served(questions[part]))
                finally:
                    self.flow.at_ledger.release(weight)

        senders = [asyncio.create_task(send_in_turn()) for _ in range(_SLICES_AT_ONCE)]
        try:
            await asyncio.gather(*senders)
            return [answer for start in sorted(answers) for answer in answers[start]]
        finally:
            answers.clear()  # An error's traceback would keep the results until the next garbage collection.
            for sender in senders:
                sender.cancel()

    def _keep(self, answers: list[ReplyBody]) -> list[ReplyBody]:
        """Count the results that a repeated batch brings back. Without room, the caller must repeat it."""
        results = (each.result for each in answers if isinstance(each, gateway.TaskStatus))
        size_bytes = sum(size_of(result) for result in results if result is not None)
        if size_bytes and not self.flow.result_memory.reserve(size_bytes):
            answers.clear()
            message = (
                "The gateway has no room now for the results of this batch's ended tasks. Send it again."
            )
            raise RefusalError("Unavailable", message)
        self.result_bytes += size_bytes
        return answers

    async def long_poll(self, tenant: str, body: LongPoll, expected: type[Expected]) -> Expected | None:
        """A long poll takes no place in the window, since the ledger may never answer it."""
        if (answer := await self.ledger.long_poll(tenant, body, self.caller)) is None:
            return None
        self._confirm(tenant, answer)
        return unless_refused(answer, expected)

    async def watch(self, tenant: str, body: LongPoll, expected: type[Expected]) -> Expected:
        """Wait for a change, and else ask for the current state, which a timeout does not prove."""
        reply = await self.long_poll(tenant, body, expected) if body.wait_s else None
        return reply or await self.call(tenant, replace(body, wait_s=0), expected)

    async def enter(self, window: WeightedSemaphore, weight: int) -> None:
        """Wait for a place in the window. What a running task depends on is never refused here."""
        if not window.try_acquire(weight):
            try:
                async with asyncio.timeout(None if self.flow.traffic is Traffic.WORK else _LONGEST_QUEUE_S):
                    await window.acquire(weight)
            except TimeoutError:
                if self.ledger.silent_for_s() >= _LONGEST_QUEUE_S:
                    raise self.ledger.unavailable(_LONGEST_QUEUE_S) from None
                raise self.flow.refusal() from None

    async def _ask_until_served(self, questions: Sequence[Question]) -> list[ReplyBody]:
        """A ledger with too many unsent replies has not looked at the task, so that is no answer for it."""
        answers = await self._ask(questions)
        while put_off := [index for index, answer in enumerate(answers) if _is_put_off(answer)]:
            await asyncio.sleep(_ASK_AGAIN_AFTER_S)
            for index, answer in zip(put_off, await self._ask([questions[n] for n in put_off]), strict=True):
                answers[index] = answer
        return answers

    async def _ask(self, questions: Sequence[Question]) -> list[ReplyBody]:
        answers = await self.ledger.call_all(questions, self.caller)
        self._confirm(questions[0].tenant, answers[0])
        return answers

    def _confirm(self, tenant: str, answer: ReplyBody) -> None:
        if not isinstance(answer, gateway.Refusal):
            self.flows.confirm(self.caller, getattr(answer, "tenant", tenant))


def _is_put_off(answer: ReplyBody) -> bool:
    return isinstance(answer, gateway.Refusal) and answer.reason == "TooManyRequests"


def slices_of(sizes: Sequence[int]) -> Iterator[tuple[slice, int]]:
    """Divide the tasks of a batch into slices that are quick to handle, and give each slice's weight."""
    start = weight = 0
    for index, each in enumerate(map(weight_of, sizes)):
        if weight and weight + each > LEDGER_WINDOW // _SLICES_AT_ONCE:
            yield slice(start, index), weight
            start, weight = index, 0
        weight += each
    if weight:
        yield slice(start, len(sizes)), weight


def unless_refused(answer: ReplyBody, expected: type[Expected]) -> Expected:
    if isinstance(answer, gateway.Refusal):
        raise RefusalError(answer.reason, answer.message)
    assert isinstance(answer, expected)
    return answer
