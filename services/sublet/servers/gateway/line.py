"""What a route has for asking the ledger."""

from dataclasses import dataclass
from typing import TypeVar

from sublet.api import gateway
from sublet.controllers.framework.cluster import Identity
from sublet.controllers.framework.messages.requests import ReplyBody, RequestBody
from sublet.servers.gateway.exchange import Exchange, LongPoll
from sublet.servers.gateway.refusals import RefusedError

Expected = TypeVar("Expected")


@dataclass(frozen=True, slots=True)
class Line:
    """One caller's line to the ledger."""

    exchange: Exchange
    caller: Identity | None
    traceparent: str | None

    async def ask(self, tenant: str, question: RequestBody, expected: type[Expected]) -> Expected:
        return unless_refused(await self.exchange.ask(tenant, question, self.caller), expected)

    async def wait(self, tenant: str, question: LongPoll, expected: type[Expected]) -> Expected | None:
        answer = await self.exchange.wait(tenant, question, self.caller)
        return None if answer is None else unless_refused(answer, expected)


def unless_refused(answer: ReplyBody, expected: type[Expected]) -> Expected:
    if isinstance(answer, gateway.Refusal):
        raise RefusedError(answer.reason, answer.message)
    assert isinstance(answer, expected)
    return answer


def cut(wait_s: float) -> float:
    return min(wait_s, gateway.LONGEST_WAIT_S)
