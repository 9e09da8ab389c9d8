"""Keeps the Secrets that sources use, so that frequent readings do not each ask the API server.

A Secret is fetched again when it is asked for and is no longer fresh. While the API server is away the last
answer stands, but an answer that withdraws the Secret, its label or the Role takes effect like any other.
"""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from sublet.adapters.sources import SourceError
from sublet.controllers.framework.cluster import Cluster, ClusterError, NotGrantedError

FRESH_S = 25
RETRY_S = 10
"""In place of `FRESH_S` for a Secret that cannot be used, since someone may be waiting to see it mended."""
UNUSED_S = 3600
"""A Secret that nobody has asked for in this long is dropped from memory."""
_PATIENCE_S = 0.25
"""How long after a fetch begins a reading still waits for it, if there is an earlier answer to go on with."""
_MOST_AT_ONCE = 4


@dataclass(slots=True)
class _KeptSecret:
    values: Mapping[str, bytes] | None = field(default=None, repr=False)
    problem: str | None = None
    """Why there are no values."""
    fetch: asyncio.Task[None] | None = None
    fetched_at: float = -math.inf
    """When the latest fetch began."""


class SourceSecrets:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kept: dict[tuple[str, str], _KeptSecret] = {}
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)
        self._swept_at = -math.inf

    async def values(self, namespace: str, name: str) -> Mapping[str, bytes]:
        """Return the same object for as long as the values stay the same, or raise `SourceError`.

        Call it outside an `AddressGuard`, since Sublet's login to Kubernetes may need a link-local address.
        """
        now = asyncio.get_running_loop().time()
        if (kept := self._kept.get((namespace, name))) is None:
            kept = self._kept[namespace, name] = _KeptSecret()
        if kept.fetch is None and now - kept.fetched_at >= (RETRY_S if kept.values is None else FRESH_S):
            kept.fetch, kept.fetched_at = asyncio.create_task(self._fetch(kept, namespace, name)), now
            self._sweep(now)
        if kept.fetch is not None:
            if kept.values is None and kept.problem is None:
                await asyncio.shield(kept.fetch)
            elif (patience_s := kept.fetched_at + _PATIENCE_S - now) > 0:
                await asyncio.wait([kept.fetch], timeout=patience_s)
        if kept.values is None:
            raise SourceError("SecretUnusable", kept.problem or "")
        return kept.values

    async def _fetch(self, kept: _KeptSecret, namespace: str, name: str) -> None:
        try:
            async with self._slots:
                values = await self._cluster.source_secret(namespace, name)
        except NotGrantedError as error:
            kept.values, kept.problem = None, f"{error}: grant that with a Role in the namespace {namespace}"
        except ClusterError:
            kept.problem = kept.problem or f"Kubernetes does not answer a request for the Secret {name}"
        else:
            if values != kept.values:
                kept.values = values
            kept.problem = no_such_secret(namespace, name) if values is None else None
        finally:
            kept.fetch = None

    def _sweep(self, now: float) -> None:
        if now - self._swept_at >= FRESH_S:
            self._swept_at = now
            self._kept = {key: kept for key, kept in self._kept.items() if now - kept.fetched_at < UNUSED_S}


def no_such_secret(namespace: str, name: str) -> str:
    """A missing Secret and an unlabelled one get one message, so it does not tell which Secrets exist."""
    return f"the namespace {namespace} has no Secret {name} with the label sublet.dev/source"
