"""The cluster port, put together from a connection, a watch and the calls."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Self

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection
from sublet.adapters.cluster.kubernetes.http.credentials import own_namespace
from sublet.adapters.cluster.kubernetes.http.paths import NODES_PATH
from sublet.adapters.cluster.kubernetes.metrics import usage
from sublet.adapters.cluster.kubernetes.names import SYSTEM_NAMESPACES
from sublet.adapters.cluster.kubernetes.token_review import identify
from sublet.adapters.cluster.kubernetes.watch.deltas import watch
from sublet.adapters.cluster.kubernetes.write.calls import perform
from sublet.adapters.cluster.kubernetes.write.limiter import CallLimiter
from sublet.adapters.cluster.kubernetes.write.placeholders import DEFAULT_PLACEHOLDERS, PlaceholderSettings
from sublet.controllers.framework.cluster import Call, CallResult, ClusterDelta, Identity, Usage

CALL_TIMEOUT_S = 30
"""With the wait for its turn."""
PING_TIMEOUT_S = 3


class KubernetesCluster:
    """Use it in `async with`. No kubeconfig means the pod's service account, and never a default file."""

    _connection: ApiConnection
    _home: PlaceholderSettings

    def __init__(
        self,
        kubeconfig: Path | None,
        *,
        watch_policy: bool = False,
        namespace: str | None = None,
        placeholder_image: str | None = None,
        more_system_namespaces: Iterable[str] = (),
    ) -> None:
        self._system = SYSTEM_NAMESPACES.union(more_system_namespaces)
        self._namespace, self._placeholder_image = namespace, placeholder_image
        self._kubeconfig = kubeconfig
        self._watch_policy = watch_policy
        self._turns, self._hurry = CallLimiter(), asyncio.Event()

    async def __aenter__(self) -> Self:
        self._connection = await ApiConnection.open(self._kubeconfig)
        self._home = PlaceholderSettings(
            self._namespace or own_namespace(self._kubeconfig) or DEFAULT_PLACEHOLDERS.namespace,
            self._placeholder_image or DEFAULT_PLACEHOLDERS.image,
        )
        return self

    @property
    def connection(self) -> ApiConnection:
        """For the failsafe and the webhook, which have no use for a cluster but Kubernetes."""
        return self._connection

    @property
    def namespace(self) -> str:
        """Sublet's own."""
        return self._home.namespace

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    def watch(self) -> AbstractAsyncContextManager[AsyncIterator[ClusterDelta]]:
        return watch(
            self._connection,
            self._home.namespace,
            system=self._system,
            policy=self._watch_policy,
            hurry=self._hurry,
        )

    async def reach(self) -> None:
        """Like `ping`, for a service that has no right to list nodes."""
        await self._connection.get("/version", PING_TIMEOUT_S)

    async def ping(self) -> None:
        # The caller is about to say that it has seen all until now, so no watch or sight may be held back.
        await self._connection.throttle.lifted()
        self._hurry.set()
        # A read that goes to etcd: without it, the API server still answers `/version` while watches starve.
        await self._connection.get_patiently(NODES_PATH, PING_TIMEOUT_S, limit="1")

    async def usage(self, *, pods: bool) -> Usage:
        return await usage(self._connection, pods=pods)

    async def identify(self, token: str) -> Identity | None:
        return await identify(self._connection, token)

    async def call(self, call: Call) -> CallResult:
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S), self._turns.of(call):
                return await perform(self._connection, call, self._home)
        except TimeoutError:
            return CallResult(call, "failed", f"Kubernetes did not get it done in {CALL_TIMEOUT_S} s.")
