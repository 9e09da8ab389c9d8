"""Turns the changes in the cluster's objects into sights, one for each time the reader asks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from itertools import chain
from typing import Any, NoReturn

from sublet.cluster.kubernetes.connection import Connection, Json, StatusError
from sublet.cluster.kubernetes.mirror import Mirror, follow
from sublet.cluster.kubernetes.paths import DEPLOYMENTS_PATH, NODES_PATH, resources_path
from sublet.cluster.kubernetes.placeholders import DEFAULT_HOME, read_placeholders
from sublet.cluster.kubernetes.reading import (
    read_deployment,
    read_node,
    read_pod,
    read_rejection,
    read_resource,
    read_template,
)
from sublet.cluster.kubernetes.rollout import Revisions, read_revision
from sublet.cluster.port import ClusterError, Deployment, Placeholders, Resource, Sight

_POLICY_KINDS = ("Grid", "Tenant", "Pool", "Headroom")
GATHER_FOR_EACH_POD_S, LONGEST_GATHER_S = 0.02, 0.5
"""Pods change in bursts, and each sight wakes every service. So after many, others gather for longer."""


@asynccontextmanager
async def watch(
    connection: Connection,
    home: str = DEFAULT_HOME.namespace,
    *,
    policy: bool = False,
    hurry: asyncio.Event | None = None,
) -> AsyncIterator[AsyncIterator[Sight]]:
    """`home` is the namespace of the placeholders. `hurry` ends a gathering, as news of all but pods does."""

    def read_workload(deployment: Json) -> Deployment | None:
        return None if read_placeholders(deployment, home) else read_deployment(deployment)

    nodes, templates = Mirror(read_node), Mirror(read_template)
    pods, rejections = Mirror(lambda pod: read_pod(pod, home)), Mirror(read_rejection)
    deployments, replica_sets, revisions = Mirror(read_workload), Mirror(read_revision), Revisions()
    placeholders = Mirror[Placeholders](lambda each: read_placeholders(each, home), lambda each: each.name)
    resources = {kind: Mirror(read_resource) for kind in _POLICY_KINDS if policy}
    watches: dict[str, tuple[Mirror[Any], ...]] = {
        NODES_PATH: (nodes,),
        # Ended pods too. In a watch of their own, a Job's pod could seem gone before its outcome was seen.
        "/api/v1/pods": (pods, rejections),
        DEPLOYMENTS_PATH: (deployments, placeholders),
        "/apis/apps/v1/replicasets": (replica_sets,),
        "/api/v1/podtemplates": (templates,),
        **{resources_path(kind): (each,) for kind, each in resources.items()},
    }
    mirrors = [*chain.from_iterable(watches.values())]
    news, haste = asyncio.Event(), hurry or asyncio.Event()

    def tell_at_once() -> None:
        news.set()
        haste.set()

    tasks = [
        follow(connection, path, sharing, news.set if pods in sharing else tell_at_once)
        for path, sharing in watches.items()
    ]

    async def sights() -> AsyncIterator[Sight]:
        while True:
            await news.wait()
            news.clear()
            haste.clear()
            for task in tasks:
                if task.done():
                    _raise_cause(task)
            if all(mirror.objects is not None for mirror in mirrors):
                full = any(mirror.relisted for mirror in mirrors)
                sight = Sight(
                    full,
                    nodes.take(full),
                    pods.take(full),
                    revisions.join(
                        deployments.take(full), replica_sets.take(full), deployments.objects or {}, full=full
                    ),
                    templates.take(full),
                    _take_resources(resources, full),
                    placeholders.take(full),
                    rejections.take(full),
                )
                yield sight
                if sight.pods and not full:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(
                            min(GATHER_FOR_EACH_POD_S * len(sight.pods), LONGEST_GATHER_S)
                        ):
                            await haste.wait()

    try:
        yield sights()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _take_resources(mirrors: dict[str, Mirror[Resource]], full: bool) -> dict[str, Resource | None] | None:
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
