"""Sends the replies to the gateways, a bounded number of bytes in each step.

A small request can ask for a large payload or result, so the size of a step's input does not bound its
replies. Each tenant's replies leave in order, and the tenants share a step equally. Replies that are lost
with the leader are asked for again.
"""

from collections import Counter, deque

from sublet.api import exact_json
from sublet.api.gateway import HoldList, Lease, Refusal, TaskStatus
from sublet.controllers.framework.messages.requests import Finished, ReplyBody

BYTES_PER_STEP = 2**20
MOST_UNSENT_BYTES = 4 * BYTES_PER_STEP
"""While a tenant has more than this, it gets no leases, and its requests for more are refused."""
_BYTES_PER_REPLY = 1000
"""Encoding a reply takes about as long as passing on this many bytes of a payload."""


class ReplyQueue:
    def __init__(self) -> None:
        self._unsent: dict[str, deque[tuple[str, ReplyBody, int]]] = {}
        self._bytes: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._unsent)

    def add(self, tenant: str, request: str, body: ReplyBody) -> None:
        self._unsent.setdefault(tenant, deque()).append((request, body, size := _size_of(body)))
        self._bytes[tenant] += size

    def is_full(self, tenant: str) -> bool:
        return self._bytes[tenant] > MOST_UNSENT_BYTES

    def take(self) -> list[tuple[str, ReplyBody]]:
        """Each tenant gets at least one reply, whatever its size."""
        taken, share = [], BYTES_PER_STEP / (len(self._unsent) or 1)
        for tenant, replies in list(self._unsent.items()):
            until = self._bytes[tenant] - share
            while replies and self._bytes[tenant] > until:
                request, body, size = replies.popleft()
                self._bytes[tenant] -= size
                taken.append((request, body))
            if not replies:
                del self._unsent[tenant], self._bytes[tenant]
        return taken


def too_many_requests(tenant: str) -> Refusal:
    message = f"Tenant {tenant} asks for more than the ledger can send at once. Ask again in a moment."
    return Refusal(reason="TooManyRequests", message=message)


def _size_of(body: ReplyBody) -> int:
    match body:
        case Lease(payload=value) | Finished(next=Lease(payload=value)) | TaskStatus(result=value):
            return _BYTES_PER_REPLY + (0 if value is None else exact_json.size_of(value))
        case HoldList():
            return _BYTES_PER_REPLY * (1 + len(body.holds))
    return _BYTES_PER_REPLY
