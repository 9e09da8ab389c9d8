"""Turns the changes in the cluster's objects into sights, one for each time the reader asks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any, NoReturn

from sublet.adapters.cluster.kubernetes.deployments.rollout import Revisions, read_revision
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.http.paths import DEPLOYMENTS_PATH, NODES_PATH, resources_path
from sublet.adapters.cluster.kubernetes.names import SYSTEM_NAMESPACES
from sublet.adapters.cluster.kubernetes.read.dependencies import read_budget
from sublet.adapters.cluster.kubernetes.read.events import (
    EVENTS_PATH,
    WARNINGS_ONLY,
    read_storage_eviction,
    read_warning,
)
from sublet.adapters.cluster.kubernetes.read.objects import (
    read_deployment,
    read_node,
    read_pod,
    read_rejection,
    read_resource,
    read_template,
)
from sublet.adapters.cluster.kubernetes.read.volumes import join_claims, read_claim, read_volume
from sublet.adapters.cluster.kubernetes.watch.caches import EventCache, ObjectCache, fill_caches
from sublet.adapters.cluster.kubernetes.write.placeholders import DEFAULT_PLACEHOLDERS, read_placeholders
from sublet.controllers.framework.cluster import (
    ClusterDelta,
    ClusterError,
    Deployment,
    Failure,
    Placeholders,
    PolicyObject,
)

_PODS_PATH = "/api/v1/pods"
_POLICY_KINDS = ("Grid", "Tenant", "Pool", "Headroom")
GATHER_FOR_EACH_POD_S, LONGEST_GATHER_S = 0.02, 0.5
"""Pods change in bursts, and each sight wakes every service. So after many, others gather for longer."""


class _Mirrors:
    """One mirror for each thing that is kept of the cluster."""

    def __init__(self, home: str, system: frozenset[str], *, policy: bool) -> None:
        def read_workload(deployment: Json) -> Deployment | None:
            return None if read_placeholders(deployment, home) else read_deployment(deployment)

        self.nodes = ObjectCache(read_node)
        self.pods = ObjectCache(lambda pod: read_pod(pod, home, self._storage_eviction_of, system))
        self.rejections = ObjectCache(read_rejection)
        self.deployments = ObjectCache(read_workload)
        self.placeholders = ObjectCache[Placeholders](
            lambda each: read_placeholders(each, home), lambda p: p.name
        )
        self.replica_sets = ObjectCache(read_revision)
        self.templates = ObjectCache(read_template)
        self.claims = ObjectCache(read_claim)
        self.volumes = ObjectCache(read_volume)
        self.budgets = ObjectCache(read_budget)
        self.warnings = EventCache(read_warning)
        self.evictions = EventCache(read_storage_eviction)
        self.resources = {
            kind: ObjectCache(lambda each: read_resource(each, system)) for kind in _POLICY_KINDS if policy
        }
        self.by_path: dict[str, tuple[ObjectCache[Any], ...]] = {
            NODES_PATH: (self.nodes,),
            # Ended pods too. In a watch of their own, a Job's pod could seem gone before its outcome came.
            _PODS_PATH: (self.pods, self.rejections),
            DEPLOYMENTS_PATH: (self.deployments, self.placeholders),
            "/apis/apps/v1/replicasets": (self.replica_sets,),
            "/api/v1/podtemplates": (self.templates,),
            "/api/v1/persistentvolumeclaims": (self.claims,),
            "/api/v1/persistentvolumes": (self.volumes,),
            "/apis/policy/v1/poddisruptionbudgets": (self.budgets,),
            EVENTS_PATH: (self.warnings, self.evictions),
            **{resources_path(kind): (each,) for kind, each in self.resources.items()},
        }
        self._all = [mirror for sharing in self.by_path.values() for mirror in sharing]
        self._revisions = Revisions()

    def take(self) -> ClusterDelta | None:
        """What is new, once every kind has been listed."""
        if any(mirror.objects is None for mirror in self._all):
            return None
        full = any(mirror.relisted for mirror in self._all)
        self.evictions.take(False)
        return ClusterDelta(
            full,
            nodes=self.nodes.take(full),
            pods=self.pods.take(full),
            deployments=self._revisions.join(
                self.deployments.take(full),
                self.replica_sets.take(full),
                self.deployments.objects or {},
                full=full,
            ),
            templates=self.templates.take(full),
            resources=_take_resources(self.resources, full),
            placeholders=self.placeholders.take(full),
            rejections=self.rejections.take(full),
            claims=join_claims(
                self.claims.take(full),
                self.volumes.take(full),
                self.claims.objects or {},
                self.volumes.objects or {},
            ),
            budgets=self.budgets.take(full),
            warnings=self.warnings.take(full),
        )

    def _storage_eviction_of(self, metadata: Json) -> Failure | None:
        for event in (self.evictions.objects or {}).values():
            if event.uid == metadata["uid"] and event.namespace == metadata["namespace"]:
                return event.failure
        return None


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

    `hurry` ends a gathering, as does news of anything but pods and Events.
    """
    mirrors = _Mirrors(home, system, policy=policy)
    news, haste = asyncio.Event(), hurry or asyncio.Event()

    def tell_at_once() -> None:
        news.set()
        haste.set()

    async def follow_path(path: str) -> NoReturn:
        if path == _PODS_PATH:
            # How a pod ended may be known only from an Event.
            await mirrors.evictions.listed.wait()
        tell = news.set if path in (_PODS_PATH, EVENTS_PATH) else tell_at_once
        selector = WARNINGS_ONLY if path == EVENTS_PATH else ""
        await fill_caches(connection, path, mirrors.by_path[path], tell, selector)

    tasks = [asyncio.create_task(follow_path(path)) for path in mirrors.by_path]
    for task in tasks:
        task.add_done_callback(lambda _: tell_at_once())

    async def deltas() -> AsyncIterator[ClusterDelta]:
        while True:
            await news.wait()
            news.clear()
            haste.clear()
            for task in tasks:
                if task.done():
                    _raise_cause(task)
            if (delta := mirrors.take()) is None:
                continue
            yield delta
            if (changes := len(delta.pods) + len(delta.warnings)) and not delta.full:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(GATHER_FOR_EACH_POD_S * changes, LONGEST_GATHER_S)):
                        await haste.wait()

    try:
        yield deltas()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _take_resources(
    mirrors: dict[str, ObjectCache[PolicyObject]], full: bool
) -> dict[str, PolicyObject | None] | None:
    changes = {
        f"{kind}/{key}" if "/" in key else f"{kind}//{key}": resource
        for kind, mirror in mirrors.items()
        for key, resource in mirror.take(full).items()
    }
    return changes if changes or (full and mirrors) else None


def _raise_cause(follower: asyncio.Task[NoReturn]) -> None:
    try:
        follower.result()
    except StatusError as error:
        # Every other kind is built in.
        if error.code == HTTPStatus.NOT_FOUND:
            raise ClusterError(
                "The cluster lacks Sublet's CRDs: apply k8s/chart/crds, or name a file with --policy."
            ) from error
        raise
