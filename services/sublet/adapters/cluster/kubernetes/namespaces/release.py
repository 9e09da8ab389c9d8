"""Lets a namespace's gated pods go without a seat, and hands the namespace back."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes import names
from sublet.adapters.cluster.kubernetes.deployments.replica_sets import ungate_pod
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import pods_path
from sublet.adapters.cluster.kubernetes.namespaces.marks import remove_mark, stop_gating
from sublet.adapters.cluster.kubernetes.namespaces.selection import Selection
from sublet.adapters.cluster.kubernetes.read.objects import has_gate
from sublet.adapters.cluster.kubernetes.watch.reflector import pages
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
        annotations = _cleanup(pod["metadata"].get("annotations", {})) if cleans else {}
        async with limit:
            if (annotations or has_gate(pod["spec"])) and chooses(pod):
                try:
                    is_done = await ungate_pod(connection, pod, annotations)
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


async def release_namespace(connection: ApiConnection, namespace: str, selection: Selection) -> int:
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


def _cleanup(present: Json) -> Json:
    ours = (names.SEAT, names.TRACEPARENT, names.LEAVING, names.DEADLINE, *protection_removal(present))
    return {name: None for name in ours if name in present}
