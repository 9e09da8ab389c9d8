"""Identifies a caller by its bearer token. A local run has no tokens, and only shuts out web pages."""

import asyncio
import hashlib
import ipaddress
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from sublet.controllers.framework.cluster import ClusterError, Identity
from sublet.servers.gateway.refusals import RefusalError

Authenticator = Callable[[Mapping[str, str]], Awaitable[Identity | None]]
"""Returns the caller for a request's headers, or raises. A caller of `None` is trusted with everything."""

_CACHE_S = 30
_MOST_REMEMBERED = 10_000


@dataclass
class TokenReviewer:
    """Checks tokens with a Kubernetes TokenReview, and caches the accepted ones briefly."""

    identify: Callable[[str], Coroutine[Any, Any, Identity | None]]
    clock: Callable[[], float] = time.monotonic
    _reviews: dict[bytes, tuple[float, asyncio.Task[Identity | None]]] = field(default_factory=dict)
    """By the token's digest, oldest first, with the time at which each lapses."""

    async def authenticate(self, headers: Mapping[str, str]) -> Identity:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()) or not token.isascii():
            raise RefusalError("Unauthenticated", "Send a service account's token as Authorization: Bearer.")
        review = self._review(token)
        try:
            # Others may wait for the same review, so a caller that hangs up must not cancel it.
            identity = await asyncio.shield(review)
        except ClusterError as error:
            raise RefusalError("Unavailable", f"The token cannot be checked just now. {error}") from None
        if identity is None:
            raise RefusalError("Unauthenticated", "The cluster does not accept this token. Has it expired?")
        return identity

    def _review(self, token: str) -> asyncio.Task[Identity | None]:
        digest, now = hashlib.sha256(token.encode()).digest(), self.clock()
        if (known := self._reviews.get(digest)) and now < known[0]:
            return known[1]

        def forget_unless_accepted(review: asyncio.Task[Identity | None]) -> None:
            """Otherwise a flood of wrong tokens would push the valid ones out of the cache."""
            if review.cancelled() or review.exception() or review.result() is None:
                self._reviews.pop(digest, None)

        self._reviews.pop(digest, None)
        if len(self._reviews) >= _MOST_REMEMBERED:
            del self._reviews[next(iter(self._reviews))]
        review = asyncio.create_task(self.identify(token))
        review.add_done_callback(forget_unless_accepted)
        self._reviews[digest] = (now + _CACHE_S, review)
        return review


async def require_loopback_host(headers: Mapping[str, str]) -> None:
    if not has_loopback_host(headers):
        raise RefusalError("Forbidden", "This gateway has no tokens, so it answers only to a loopback name.")


def has_loopback_host(headers: Mapping[str, str]) -> bool:
    """Stops DNS rebinding: a web page can point its name at loopback, but `Host` still shows that name."""
    try:
        return is_loopback(urlsplit(f"//{headers.get('Host', '')}").hostname or "")
    except ValueError:
        return False


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
