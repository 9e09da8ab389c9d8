"""Reloads the credentials when they expire, or when the API server rejects them."""

import asyncio
import time
from pathlib import Path
from typing import NamedTuple

from kubernetes_asyncio.client.rest import RESTClientObject

from sublet.adapters.cluster.kubernetes.http.credentials import Credentials, load_credentials
from sublet.controllers.framework.cluster import ClusterError

TOKEN_LIFE_S = 60
"""How often to reload a token that has no stated expiry. The kubelet rotates its tokens well in advance."""
_SHORTEST_LIFE_S = 1
"""Without this minimum, an exec plugin whose clock is behind would run for every request."""


class Session(NamedTuple):
    client: RESTClientObject
    credentials: Credentials


class Login:
    def __init__(self, kubeconfig: Path | None, credentials: Credentials) -> None:
        self._kubeconfig = kubeconfig
        self._clients = [self._client_for(credentials)]
        self._loading: asyncio.Task[ClusterError | None] | None = None
        self._begin(credentials)

    async def close(self) -> None:
        if self._loading:
            self._loading.cancel()
            await asyncio.wait([self._loading])
        for client in self._clients:
            await client.close()

    async def session(self) -> Session:
        if time.time() >= self._renew_at:
            # If this fails, the old token may still work. Otherwise `renewed` raises the cause.
            await self._load()
        return self._session

    async def renewed(self, rejected: Session) -> Session | None:
        """Return the session to retry with after a 401, or `None` if the credentials have not changed."""
        if self._session.credentials == rejected.credentials and (error := await self._load()):
            raise error
        return None if self._session.credentials == rejected.credentials else self._session

    async def _load(self) -> ClusterError | None:
        """Requests that need new credentials at the same time share one run of the plugin."""
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._load_once())
        return await asyncio.shield(self._loading)

    async def _load_once(self) -> ClusterError | None:
        before = self._session.credentials
        try:
            credentials = await load_credentials(self._kubeconfig, before.context)
            if credentials.certificate != before.certificate:
                # The previous client stays open for the requests that it still has in flight.
                self._clients.append(self._client_for(credentials))
        except ClusterError as error:
            self._renew_at = time.time() + TOKEN_LIFE_S
            return error
        self._begin(credentials)
        while len(self._clients) > 2:
            await self._clients.pop(0).close()
        return None

    def _begin(self, credentials: Credentials) -> None:
        self._session = Session(self._clients[-1], credentials)
        now = time.time()
        if credentials.expires_at is not None:
            self._renew_at = max(credentials.expires_at, now + _SHORTEST_LIFE_S)
        else:
            self._renew_at = now + TOKEN_LIFE_S if credentials.token else float("inf")

    def _client_for(self, credentials: Credentials) -> RESTClientObject:
        try:
            return RESTClientObject(credentials.configuration)
        except OSError as error:
            source = f"the kubeconfig {self._kubeconfig}" if self._kubeconfig else "the service account"
            raise ClusterError(f"Cannot use the certificates of {source}: {error}") from error
