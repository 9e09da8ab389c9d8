"""Who is calling: the owner of a bearer token, or on a laptop anyone but a web page."""

import asyncio
import hashlib
import ipaddress
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from sublet.controllers.framework.cluster import ClusterError, Identity
from sublet.servers.gateway.refusals import RefusedError

Admission = Callable[[Mapping[str, str]], Awaitable[Identity | None]]
"""Given a request's headers, names the caller or raises `RefusedError`. `None` is trusted with everything."""

_REMEMBER_S = 30
_MOST_REMEMBERED = 10_000


class Tokens:
    """Asks the cluster about each token once in a while, however many requests carry it."""

    def __init__(
        self,
        identify: Callable[[str], Coroutine[Any, Any, Identity | None]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._identify, self._clock = identify, clock
        self._reviews: dict[bytes, tuple[float, asyncio.Task[Identity | None]]] = {}
        """By the token's digest, oldest first, with the time at which each lapses."""

    async def admit(self, headers: Mapping[str, str]) -> Identity:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()) or not token.isascii():
            raise RefusedError("Unauthenticated", "Send a service account's token as Authorization: Bearer.")
        review = self._review(token)
        try:
            # Others may wait for the same review, so a caller that hangs up must not cancel it.
            identity = await asyncio.shield(review)
        except ClusterError as error:
            raise RefusedError("Unavailable", f"The token cannot be checked just now. {error}") from None
        if identity is None:
            raise RefusedError("Unauthenticated", "The cluster does not accept this token. Has it expired?")
        return identity

    def _review(self, token: str) -> asyncio.Task[Identity | None]:
        digest, now = hashlib.sha256(token.encode()).digest(), self._clock()
        if (known := self._reviews.get(digest)) and now < known[0]:
            return known[1]

        def forget_unless_accepted(review: asyncio.Task[Identity | None]) -> None:
            """Or a flood of wrong tokens would push out the right ones."""
            if review.cancelled() or review.exception() or review.result() is None:
                self._reviews.pop(digest, None)

        self._reviews.pop(digest, None)
        if len(self._reviews) >= _MOST_REMEMBERED:
            del self._reviews[next(iter(self._reviews))]
        review = asyncio.create_task(self._identify(token))
        review.add_done_callback(forget_unless_accepted)
        self._reviews[digest] = (now + _REMEMBER_S, review)
        return review


async def admit_local(headers: Mapping[str, str]) -> None:
    """A web page can have its own name resolve to loopback, but cannot hide that name from `Host`."""
    try:
        host = urlsplit(f"//{headers.get('Host', '')}").hostname
    except ValueError:
        host = None
    if not host or not is_loopback(host):
        raise RefusedError("Forbidden", "This gateway has no tokens, so it answers only to a loopback name.")


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
