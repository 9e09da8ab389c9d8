"""Implements the `Cluster` port with an API connection, a watch and the calls."""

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
from sublet.adapters.cluster.kubernetes.source_secrets import source_secret
from sublet.adapters.cluster.kubernetes.token_review import identify
from sublet.adapters.cluster.kubernetes.watch.deltas import watch
from sublet.adapters.cluster.kubernetes.write.calls import perform
from sublet.adapters.cluster.kubernetes.write.limiter import CallLimiter
from sublet.adapters.cluster.kubernetes.write.placeholders import DEFAULT_PLACEHOLDERS, PlaceholderSettings
from sublet.controllers.framework.cluster import Call, CallResult, ClusterDelta, Identity, Usage

CALL_TIMEOUT_S = 30
"""Includes the time that the call waits in the `CallLimiter`."""
PING_TIMEOUT_S = 3


class KubernetesCluster:
    """Use it in `async with`. With no kubeconfig it uses the service account, never a default file."""

    connection: ApiConnection
    """The failsafe and the webhook use it directly, since they work only on Kubernetes."""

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
        self.namespace = namespace or ""
        """The namespace in which Sublet runs. The default is filled in on entry."""
        self._placeholder_image = placeholder_image or DEFAULT_PLACEHOLDERS.image
        self._kubeconfig = kubeconfig
        self._watch_policy = watch_policy
        self._limiter = CallLimiter()
        self._hurry = asyncio.Event()

    async def __aenter__(self) -> Self:
        self.connection = await ApiConnection.open(self._kubeconfig)
        self.namespace = self.namespace or own_namespace(self._kubeconfig) or DEFAULT_PLACEHOLDERS.namespace
        self._placeholders = PlaceholderSettings(self.namespace, self._placeholder_image)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.connection.close()

    def watch(self) -> AbstractAsyncContextManager[AsyncIterator[ClusterDelta]]:
        return watch(
            self.connection, self.namespace, system=self._system, policy=self._watch_policy, hurry=self._hurry
        )

    async def reach(self) -> None:
        """Like `ping`, for a service that has no right to list nodes."""
        await self.connection.get("/version", PING_TIMEOUT_S)

    async def ping(self) -> None:
        # The caller is about to advance its watermark, so no watch or delta may still be held back.
        await self.connection.throttle.lifted.wait()
        self._hurry.set()
        # This read goes to etcd. Without etcd, the API server still answers `/version` while watches stall.
        await self.connection.get_through_throttling(NODES_PATH, PING_TIMEOUT_S, limit="1")

    async def usage(self, *, pods: bool) -> Usage:
        return await usage(self.connection, pods=pods)

    async def identify(self, token: str) -> Identity | None:
        return await identify(self.connection, token)

    async def source_secret(self, namespace: str, name: str) -> dict[str, bytes] | None:
        return await source_secret(self.connection, namespace, name)

    async def call(self, call: Call) -> CallResult:
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S), self._limiter.slot_for(call):
                return await perform(self.connection, call, self._placeholders)
        except TimeoutError:
            return CallResult(call, "failed", f"Kubernetes did not complete the call in {CALL_TIMEOUT_S} s.")
