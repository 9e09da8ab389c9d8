"""A wrapper that reads a real cluster, and logs each call instead of making it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from sublet.controllers.framework.cluster import Call, CallResult, Cluster, ClusterDelta, Deployment, calls

log = logging.getLogger("sublet.dry-run")


class DryRunCluster:
    """Fakes only the effect of `InstallGate`, because the actuator does nothing else until it sees one."""

    def __init__(self, real: Cluster) -> None:
        self._real = real
        self.ping = real.ping
        self.usage = real.usage
        self.identify = real.identify
        self.source_secret = real.source_secret
        self._logged: dict[tuple[type, str], str] = {}
        self._deployments: dict[str, Deployment | None] = {}
        self._gated: set[str] = set()
        self._deltas: asyncio.Queue[ClusterDelta] = asyncio.Queue()

    @asynccontextmanager
    async def watch(self) -> AsyncIterator[AsyncIterator[ClusterDelta]]:
        queue = self._deltas = asyncio.Queue()

        async def follow() -> None:
            async with self._real.watch() as real_deltas:
                async for delta in real_deltas:
                    self._deployments = ({} if delta.full else self._deployments) | delta.deployments
                    self._show(delta)
                    await queue.join()

        async def deltas() -> AsyncIterator[ClusterDelta]:
            while True:
                yield await queue.get()
                queue.task_done()

        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(follow())
            yield deltas()
            following.cancel()

    async def call(self, call: Call) -> CallResult:
        key = f"{call.namespace}/{call.name}".removeprefix("/")
        # The actuator repeats a call until it sees the effect, so log each call only once.
        if self._logged.get((type(call), key)) != (action := _in_words(call, key)):
            self._logged[type(call), key] = action
            log.info("Would %s.", action)
        if isinstance(call, calls.InstallGate) and key in self._deployments:
            self._gated.add(key)
            self._show(ClusterDelta(deployments={key: self._deployments[key]}))
        return CallResult(call, "skipped")

    def _show(self, delta: ClusterDelta) -> None:
        deployments = {
            key: replace(each, gated=True, gated_by="template", rolls_safely=True)
            if each and key in self._gated
            else each
            for key, each in delta.deployments.items()
        }
        self._deltas.put_nowait(replace(delta, deployments=deployments))


def _in_words(call: Call, key: str) -> str:  # noqa: C901 (one case for each call)
    match call:
        case calls.CreateJob():
            return f"create Job {key} from PodTemplate {call.template}"
        case calls.CreateProbe():
            return f"create Job {key}, whose pod never runs, to see the pods of PodTemplate {call.template}"
        case calls.DeleteJob():
            return f"delete Job {key}"
        case calls.Lock():
            return f"lock node {key} for hold {call.hold}" if call.hold else f"unlock node {key}"
        case calls.TaintFull():
            return f"taint node {key} as full" if call.full else f"remove the full taint from node {key}"
        case calls.KeepPlaceholders():
            return f"keep {call.wanted.replicas if call.wanted else 'no'} placeholders for {key}"
        case calls.WriteStatus():
            return f"keep the status of {call.kind} {key} current"
        case calls.PostEvent():
            return f"post an Event on {call.kind} {key}: {call.message.removesuffix('.')}"
        case calls.InstallGate():
            return f"gate the new pods of Deployment {key} and set its maxUnavailable to 0, with no rollout"
        case calls.ReleaseDeployment():
            return f"hand Deployment {key} back"
        case calls.Scale():
            return f"scale Deployment {key} from {call.previous} to {call.replicas}"
        case calls.DropOutdated():
            return f"drop the waiting pods of older templates from Deployment {key}"
        case calls.RetryPods():
            return f"have Deployment {key} try again to create its pods"
        case calls.Admit():
            return f"let pod {key} run on {call.node or 'any node'}"
        case calls.MarkDraining():
            return f"tell pod {key} to take no new task"
        case calls.Evict():
            despite = ", whatever its disruption budget" if call.overrides_budget else ""
            return f"evict pod {key}, with {call.grace_s:g} s to exit{despite}"
        case calls.SetDeadline():
            return f"{'remove' if call.deadline is None else 'set'} the deadline of pod {key}"
        case calls.ProtectNode():
            return (
                f"{'keep node autoscalers off' if call.protects_node else 'let go of'} the node of pod {key}"
            )
