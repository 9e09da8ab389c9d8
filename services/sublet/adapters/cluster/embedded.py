"""Runs the simulated cluster in real time, and implements the `Cluster` port on it."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from sublet.adapters.cluster.simulated import SimulatedCluster
from sublet.controllers.framework.cluster import (
    Call,
    CallResult,
    ClusterDelta,
    ClusterError,
    Identity,
    Pod,
    Usage,
    UsageSample,
)


class EmbeddedCluster:
    def __init__(self, simulated: SimulatedCluster, clock: Callable[[], float] = time.time) -> None:
        self.simulated = simulated
        self.meter: Callable[[Pod], dict[str, float]] | None = None
        """Returns a pod's usage in cores and bytes. With `None`, the cluster has no metrics API."""
        self._clock = clock
        self._watchers: list[asyncio.Queue[ClusterDelta]] = []
        self._identities: dict[str, Identity] = {}
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def changing(self) -> Iterator[float]:
        """Yield the current time, and then publish the block's changes to `simulated` to the watchers."""
        now = self._clock()
        self.simulated.advance(now)
        try:
            yield now
        finally:
            self._publish(now)

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[ClusterDelta]]:
        queue: asyncio.Queue[ClusterDelta] = asyncio.Queue()

        async def deltas() -> AsyncIterator[ClusterDelta]:
            while True:
                yield await queue.get()

        self._catch_up()
        queue.put_nowait(self.simulated.everything())
        self._watchers.append(queue)
        try:
            yield deltas()
        finally:
            self._watchers.remove(queue)

    async def ping(self) -> None:
        """A cluster in the same process is always reachable."""

    async def usage(self, *, pods: bool) -> Usage:
        if self.meter is None:
            raise ClusterError("The cluster has no metrics API.")
        now, of_pods = self._clock(), {}
        of_nodes = {name: UsageSample(now, {"cpu": 0, "memory": 0}) for name in self.simulated.nodes}
        for key, pod in self.simulated.pods.items():
            if pod.node in of_nodes and pod.ended is None and pod.placeholder is None:
                of_pods[key] = UsageSample(now, self.meter(pod))
                for name, amount in of_pods[key].used.items():
                    of_nodes[pod.node].used[name] += amount
        return Usage(of_nodes, of_pods if pods else None)

    def issue_token(self, identity: Identity) -> str:
        """As in Kubernetes, a token that is bound to a pod is good for as long as that pod exists."""
        self._identities = {token: known for token, known in self._identities.items() if self._exists(known)}
        token = secrets.token_urlsafe()
        self._identities[token] = identity
        return token

    async def identify(self, token: str) -> Identity | None:
        identity = self._identities.get(token)
        return identity if identity and self._exists(identity) else None

    async def call(self, call: Call) -> CallResult:
        with self.changing() as now:
            return self.simulated.apply(call, now)

    def _exists(self, identity: Identity) -> bool:
        if identity.pod is None:
            return True
        pod = self.simulated.pods.get(f"{identity.namespace}/{identity.pod}")
        return pod is not None and identity.pod_uid in (None, pod.uid)

    def _catch_up(self) -> None:
        now = self._clock()
        self.simulated.advance(now)
        self._publish(now)

    def _show(self, delta: ClusterDelta) -> None:
        for queue in self._watchers:
            queue.put_nowait(delta)

    def _publish(self, now: float) -> None:
        while delta := self.simulated.changes():
            self._show(delta)
        if self._timer:
            self._timer.cancel()
        if (deadline := self.simulated.next_deadline()) is not None:
            self._timer = asyncio.get_running_loop().call_later(deadline - now, self._catch_up)
