"""Lets a route's handler call the ledger on behalf of the authenticated caller."""

from dataclasses import dataclass
from typing import TypeVar

from sublet.api import gateway
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.messages.requests import ReplyBody, RequestBody
from sublet.servers.gateway.ledger_client import LedgerClient, LongPoll
from sublet.servers.gateway.refusals import RefusalError

Expected = TypeVar("Expected")


@dataclass(frozen=True, slots=True)
class RequestContext:
    ledger: LedgerClient
    caller: Identity | None
    traceparent: str | None

    async def call(self, tenant: str, body: RequestBody, expected: type[Expected]) -> Expected:
        return unless_refused(await self.ledger.call(tenant, body, self.caller), expected)

    async def long_poll(self, tenant: str, body: LongPoll, expected: type[Expected]) -> Expected | None:
        answer = await self.ledger.long_poll(tenant, body, self.caller)
        return None if answer is None else unless_refused(answer, expected)


def unless_refused(answer: ReplyBody, expected: type[Expected]) -> Expected:
    if isinstance(answer, gateway.Refusal):
        raise RefusalError(answer.reason, answer.message)
    assert isinstance(answer, expected)
    return answer


def capped_wait(wait_s: float) -> float:
    return min(wait_s, gateway.LONGEST_WAIT_S)
