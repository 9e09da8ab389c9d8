"""Watches every resource that Sublet needs, and yields the accumulated changes as `ClusterDelta`s."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn

from sublet.adapters.cluster.kubernetes.deployments.replica_sets import Revisions, read_revision
from sublet.adapters.cluster.kubernetes.http import paths
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, ignoring
from sublet.adapters.cluster.kubernetes.names import SYSTEM_NAMESPACES
from sublet.adapters.cluster.kubernetes.read import events, failures, objects
from sublet.adapters.cluster.kubernetes.read.volumes import join_claims, read_claim, read_volume
from sublet.adapters.cluster.kubernetes.watch.caches import (
    EventCache,
    ObjectCache,
    OutcomeCache,
    PodCache,
    fill_caches,
)
from sublet.adapters.cluster.kubernetes.write.placeholders import DEFAULT_PLACEHOLDERS, read_placeholders
from sublet.controllers.framework.cluster import ClusterDelta, ClusterError, Deployment, Failure, Placeholders
from sublet.controllers.framework.replication import ReplicatedTable

_PODS_PATH = "/api/v1/pods"
_NO_CRDS = "The cluster lacks Sublet's CRDs: apply k8s/chart/crds, or name a file with --policy."
GATHER_FOR_EACH_POD_S = 0.02
LONGEST_GATHER_S = 0.5
"""Pods change in bursts, and each delta wakes every service. So a larger delta brings a longer wait."""


class _Caches:
    """The caches of all watched resources."""

    def __init__(self, home: str, system: frozenset[str], *, policy: bool) -> None:
        def read_workload(deployment: Json) -> Deployment | None:
            return None if read_placeholders(deployment, home) else objects.read_deployment(deployment)

        self.nodes = ObjectCache(objects.read_node)
        self.pods = PodCache(lambda pod: objects.read_pod(pod, home, self._storage_eviction_of, system))
        self.outcomes = OutcomeCache(lambda pod: failures.read_outcome(pod, self._storage_eviction_of))
        self.rejections = ObjectCache(objects.read_rejection)
        self.deployments = ObjectCache(read_workload)
        self.placeholders = ObjectCache(lambda each: read_placeholders(each, home))
        self._placeholders_by_name = ReplicatedTable[Placeholders]()
        self.replica_sets = ObjectCache(read_revision)
        self.templates = ObjectCache(objects.read_template)
        self.claims = ObjectCache(read_claim)
        self.volumes = ObjectCache(read_volume)
        self.budgets = ObjectCache(objects.read_budget)
        self.warnings = EventCache(events.read_warning)
        self.evictions = EventCache(events.read_storage_eviction)
        self.resources = {
            kind: ObjectCache(lambda each: objects.read_resource(each, system))
            for kind in paths.POLICY_KINDS
            if policy
        }
        self.by_path: dict[str, tuple[ObjectCache[Any], ...]] = {
            paths.NODES_PATH: (self.nodes,),
            # Ended pods share this watch, or a Job's pod could seem deleted before its outcome came.
            _PODS_PATH: (self.pods, self.outcomes, self.rejections),
            paths.DEPLOYMENTS_PATH: (self.deployments, self.placeholders),
            "/apis/apps/v1/replicasets": (self.replica_sets,),
            "/api/v1/podtemplates": (self.templates,),
            "/api/v1/persistentvolumeclaims": (self.claims,),
            "/api/v1/persistentvolumes": (self.volumes,),
            "/apis/policy/v1/poddisruptionbudgets": (self.budgets,),
            events.EVENTS_PATH: (self.warnings, self.evictions),
            **{paths.resources_path(kind): (each,) for kind, each in self.resources.items()},
        }
        self._all = [cache for sharing in self.by_path.values() for cache in sharing]
        self._revisions = Revisions()

    def take(self) -> ClusterDelta | None:
        """Return the changes since the last call, or `None` until every resource has been listed."""
        if not all(cache.listed.is_set() for cache in self._all):
            return None
        full = any(cache.relisted for cache in self._all)
        self.evictions.take(False)
        self.placeholders.take(False)
        self._placeholders_by_name.replace({each.name: each for each in self.placeholders.rows.values()})
        resources = {
            f"{kind}/{key}" if "/" in key else f"{kind}//{key}": resource
            for kind, cache in self.resources.items()
            for key, resource in cache.take(full).items()
        }
        return ClusterDelta(
            full,
            nodes=self.nodes.take(full),
            pods=self.pods.take(full),
            deployments=self._revisions.join(
                self.deployments.take(full), self.replica_sets.take(full), self.deployments.rows, full=full
            ),
            templates=self.templates.take(full),
            resources=resources if resources or (full and self.resources) else None,
            placeholders=self._placeholders_by_name.take_delta(full=full),
            rejections=self.rejections.take(full),
            claims=join_claims(
                self.claims.take(full), self.volumes.take(full), self.claims.rows, self.volumes.rows
            ),
            budgets=self.budgets.take(full),
            warnings=self.warnings.take(full),
            outcomes=self.outcomes.take_by_uid(full),
        )

    def _storage_eviction_of(self, metadata: Json) -> Failure | None:
        for event in self.evictions.rows.values():
            if event.uid == metadata["uid"] and event.namespace == metadata["namespace"]:
                return event.failure
        return None


async def _gather_after(delta: ClusterDelta, urgent: asyncio.Event) -> None:
    if (changes := len(delta.pods) + len(delta.warnings)) and not delta.full:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(GATHER_FOR_EACH_POD_S * changes, LONGEST_GATHER_S)):
                await urgent.wait()


@asynccontextmanager
async def watch(
    connection: ApiConnection,
    home: str = DEFAULT_PLACEHOLDERS.namespace,
    *,
    system: frozenset[str] = SYSTEM_NAMESPACES,
    policy: bool = False,
    hurry: asyncio.Event | None = None,
) -> AsyncIterator[AsyncIterator[ClusterDelta]]:
    """`home` is the namespace of the placeholders.

    Setting `hurry` ends the wait between two deltas, as does a change to anything but pods and Events, and
    a gated pod if the last delta had none.
    """
    caches = _Caches(home, system, policy=policy)
    changed = asyncio.Event()
    urgent = hurry or asyncio.Event()

    def notify(*, at_once: bool) -> None:
        changed.set()
        if at_once or caches.pods.is_urgent:
            urgent.set()

    async def follow_path(path: str) -> NoReturn:
        if path == _PODS_PATH:
            # How a pod ended may be known only from an Event.
            await caches.evictions.listed.wait()
        on_change = partial(notify, at_once=path not in (_PODS_PATH, events.EVENTS_PATH))
        selector = events.WARNINGS_ONLY if path == events.EVENTS_PATH else ""
        with ignoring(HTTPStatus.NOT_FOUND):
            await fill_caches(connection, path, caches.by_path[path], on_change, selector)
        # Only the custom resources can be missing, since every other kind is built in.
        raise ClusterError(_NO_CRDS)

    tasks = [asyncio.create_task(follow_path(path)) for path in caches.by_path]
    for task in tasks:
        task.add_done_callback(lambda _: notify(at_once=True))

    async def deltas() -> AsyncIterator[ClusterDelta]:
        while True:
            await changed.wait()
            changed.clear()
            urgent.clear()
            for task in tasks:
                if task.done():
                    task.result()  # A reflector ends only with an error, which this raises.
            if (delta := caches.take()) is None:
                continue
            yield delta
            await _gather_after(delta, urgent)

    try:
        yield deltas()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
