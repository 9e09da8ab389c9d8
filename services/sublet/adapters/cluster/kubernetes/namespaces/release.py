"""Lets a namespace's gated pods go without a seat, and hands the namespace back."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes import names
from sublet.adapters.cluster.kubernetes.deployments.replica_sets import ungate_pod
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, ignoring
from sublet.adapters.cluster.kubernetes.http.paths import pod_path, pods_path
from sublet.adapters.cluster.kubernetes.namespaces.marks import remove_mark, stop_gating
from sublet.adapters.cluster.kubernetes.namespaces.selection import NamespaceSelection
from sublet.adapters.cluster.kubernetes.read.objects import has_gate
from sublet.adapters.cluster.kubernetes.watch.reflector import pages
from sublet.adapters.cluster.kubernetes.write.eviction import deadline_patch
from sublet.adapters.cluster.kubernetes.write.node_protection import protection_removal
from sublet.controllers.framework.cluster import ClusterError

_PATCHES_AT_ONCE = 16
_SWEEPS = 10

PodFilter = Callable[[Json], bool]


class Sweep(NamedTuple):
    let_go: int
    """How many pods have lost the gate."""
    missed: int
    """How many pods changed or went before they could be patched."""


async def sweep(
    connection: ApiConnection, namespace: str, chooses: PodFilter, *, cleans: bool = False
) -> Sweep:
    """Lift the gates of the chosen pods. With `cleans`, chosen pods that run lose Sublet's annotations.

    A pod is chosen just before its patch, so that a long sweep can be called off. A pod whose patch is
    refused keeps no other pod waiting: the error is raised at the end.
    """
    limit, let_go, missed = asyncio.Semaphore(_PATCHES_AT_ONCE), 0, 0
    errors: list[ClusterError] = []

    async def patch(pod: Json) -> None:
        nonlocal let_go, missed
        async with limit:
            if ((cleans and _cleanup(pod)) or has_gate(pod["spec"])) and chooses(pod):
                try:
                    is_done = await (_clean(connection, pod) if cleans else ungate_pod(connection, pod, {}))
                except ClusterError as error:
                    errors.append(error)
                else:
                    let_go += is_done and has_gate(pod["spec"])
                    missed += not is_done

    unbound = "" if cleans else "spec.nodeName="
    async for page in pages(connection.get, pods_path(namespace), fieldSelector=unbound):
        await asyncio.gather(*map(patch, page["items"] or ()))
    if errors:
        raise errors[0]
    return Sweep(let_go, missed)


async def release_namespace(connection: ApiConnection, namespace: str, selection: NamespaceSelection) -> int:
    """Return how many pods were let go. A label keeps a running Sublet from gating more."""
    await stop_gating(connection, namespace, released=True)
    return await _sweep_until_done(connection, namespace, selection.may_have, cleans=False)


async def hand_back_namespace(connection: ApiConnection, namespace: str, chooses: PodFilter) -> int:
    """Return how many pods were let go. The mark goes last, so that this is repeated after a crash."""
    await stop_gating(connection, namespace)
    let_go = await _sweep_until_done(connection, namespace, chooses, cleans=True)
    await remove_mark(connection, namespace)
    return let_go


async def _sweep_until_done(
    connection: ApiConnection, namespace: str, chooses: PodFilter, *, cleans: bool
) -> int:
    """The API server takes a moment to notice the label, so only a sweep that finds nothing is the last."""
    let_go = 0
    for number in range(_SWEEPS):
        swept = await sweep(connection, namespace, chooses, cleans=cleans)
        let_go += swept.let_go
        if number and not any(swept):
            return let_go
    raise ClusterError("Gated pods keep coming. Take the gate out of their templates, and try again.")


async def _clean(connection: ApiConnection, pod: Json) -> bool:
    """Sublet may have stopped in the middle of an eviction, and the pod's Job must then count it again."""
    metadata = pod["metadata"]
    with ignoring(HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
        if names.UNTRACKED in metadata.get("annotations", {}):
            path = pod_path(metadata["namespace"], metadata["name"])
            pod = await connection.patch(path, deadline_patch(pod, None))
        return await ungate_pod(connection, pod, _cleanup(pod))
    return False


def _cleanup(pod: Json) -> Json:
    present = pod["metadata"].get("annotations", {})
    ours = (names.SEAT, names.TRACEPARENT, names.LEAVING, names.DEADLINE, *protection_removal(present))
    return {name: None for name in ours if name in present}
