"""A simulated API server that holds the policy objects and can be down, and a process's connection to it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from loadtest.faults.simulated.process import Process
from loadtest.stack.virtual_time import clock
from sublet.adapters.cluster.embedded import EmbeddedCluster
from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.api.policy import Grid, Policy, Pool, Tenant
from sublet.controllers.framework.cluster import (
    Admit,
    Call,
    CallResult,
    ClusterDelta,
    ClusterError,
    Evict,
    Identity,
    PolicyObject,
    Scale,
    Usage,
)

_DEADLINE_S, _RELIST_S = 5, 1
_AWAY = "The API server did not answer."


class ApiServer(EmbeddedCluster):
    def __init__(self, simulated: SimulatedCluster) -> None:
        super().__init__(simulated, clock)
        self.resources: dict[str, PolicyObject | None] = {}
        self.is_away = False
        self.compactions = self.refusals = self._generation = 0
        self.on_answer: Callable[[CallResult], None] = lambda answer: None

    def apply_policy(self, policy: Policy) -> None:
        self._generation += 1
        documents: list[Grid | Tenant | Pool] = [*policy.grids, *policy.tenants, *policy.pools]
        for document in documents:
            namespace = "default" if document.kind == "Pool" else ""
            key = f"{document.kind}/{namespace}/{document.name}"
            spec = document.spec.model_dump(mode="json", by_alias=True, exclude_unset=True)
            self.resources[key] = PolicyObject(
                document.kind, namespace, document.name, key, self._generation, spec
            )
        self._show(ClusterDelta(resources=dict(self.resources)))

    def expire_watches(self) -> None:
        self.compactions += 1
        self._show(ClusterDelta())

    async def call(self, call: Call) -> CallResult:
        self.on_answer(answer := await super().call(call))
        self.refusals += answer.outcome == "refused"
        return answer


class ApiServerConnection:
    def __init__(self, plane: ApiServer, process: Process) -> None:
        self._plane = plane
        self._process = process

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[ClusterDelta]]:
        async with aclosing(self._deltas()) as deltas:
            yield deltas

    async def _deltas(self) -> AsyncGenerator[ClusterDelta, None]:
        plane = self._plane
        while True:
            await self.ping()
            compactions = plane.compactions
            async with plane.watch() as deltas:
                async for delta in deltas:
                    await self._process.proceed()
                    if plane.is_away or plane.compactions != compactions:
                        break
                    yield replace(delta, resources=dict(plane.resources)) if delta.full else delta
            await asyncio.sleep(_RELIST_S)

    async def ping(self) -> None:
        await self._process.proceed()
        if self._plane.is_away:
            await asyncio.sleep(_DEADLINE_S)
            raise ClusterError(_AWAY)

    async def usage(self, *, pods: bool) -> Usage:
        await self.ping()
        return await self._plane.usage(pods=pods)

    async def identify(self, token: str) -> Identity | None:
        await self.ping()
        return await self._plane.identify(token)

    async def source_secret(self, namespace: str, name: str) -> dict[str, bytes] | None:
        await self.ping()
        return await self._plane.source_secret(namespace, name)

    async def call(self, call: Call) -> CallResult:
        decisive = isinstance(call, Admit | Evict | Scale)
        try:
            await self._process.reach("before", "call", decisive=decisive)
            await self.ping()
            answer = await self._plane.call(call)
            await self._process.reach("after", "call", decisive=decisive)
            await self.ping()
        except ClusterError as error:
            return CallResult(call, "failed", str(error))
        return answer
