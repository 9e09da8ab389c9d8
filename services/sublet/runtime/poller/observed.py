"""Runs the poller in the observer's leader, whose reports have the policy and every pool's pods."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, nullcontext

from sublet.adapters.sources.secrets_cache import SourceSecrets
from sublet.api.policy import Policy, key_of
from sublet.controllers.framework.controller import Output
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.runtime.context import RuntimeContext
from sublet.runtime.poller.engine import Poller
from sublet.runtime.poller.pools import PolledPool


class ObservedPools:
    def __init__(self, poller: Poller) -> None:
        self._poller = poller
        self._pods: dict[str, dict[str, str | None]] = {}
        """For each pool that is polled, the addresses of its pods by their names."""
        self._workers: dict[str, WorkerPod] = {}
        """The same pods, by their keys in a report."""

    def on_outputs(self, outputs: Iterable[Output]) -> None:
        for report in outputs:
            if isinstance(report, ClusterReport):
                self._on_report(report)

    def _on_report(self, report: ClusterReport) -> None:
        changed = set[str]()
        # Only a full report has the policy, and it has every pod too.
        if report.policy is not None:
            pools = list(polled_by_sublet(report.policy))
            self._poller.set_pools(pools)
            self._pods = {key_of(pool.tenant, pool.name): {} for pool in pools}
            self._workers = {}
            changed.update(self._pods)
        for key, worker in report.worker_pods.items() if self._pods else ():
            if old := self._workers.pop(key, None):
                del self._pods[old.pool][old.pod.name]
                changed.add(old.pool)
            if worker and worker.pool in self._pods:
                self._workers[key] = worker
                self._pods[worker.pool][worker.pod.name] = worker.pod.address
                changed.add(worker.pool)
        for pool in changed:
            self._poller.set_pods(pool, self._pods[pool])


def polled_by_sublet(policy: Policy) -> Iterator[PolledPool]:
    for pool in policy.pools:
        tenant = pool.spec.tenant
        if pool.spec.sources and pool.spec.sources_read_by == "sublet" and tenant in policy.grid_of:
            yield PolledPool(
                tenant,
                pool.name,
                pool.metadata.namespace,
                pool.spec.sources,
                policy.tenant_named[tenant].spec.own_topic,
                policy.grid_of[tenant].spec.sources_use_own_identity,
            )


@asynccontextmanager
async def polling(context: RuntimeContext) -> AsyncIterator[ObservedPools]:
    assert context.cluster is not None
    async with Poller(
        context.bus, context.topics, SourceSecrets(context.cluster).values, clock=context.clock
    ) as poller:
        with context.registry.reporting(poller.samples) if context.registry else nullcontext():
            yield ObservedPools(poller)
