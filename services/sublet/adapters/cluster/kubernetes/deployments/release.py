"""Hands a Deployment back: no gate, no waiting pod, its own strategy, and none of Sublet's marks."""

from collections.abc import Mapping
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.deployments.gate import remove_gate
from sublet.adapters.cluster.kubernetes.deployments.replica_sets import pods_of, replica_sets_of
from sublet.adapters.cluster.kubernetes.deployments.strategy import original_strategy
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.http.paths import (
    DEPLOYMENTS_PATH,
    deployment_path,
    pod_path,
    resources_path,
)
from sublet.adapters.cluster.kubernetes.names import (
    DELETION_COST,
    GATED_BY,
    LEAVING,
    ORIGINAL_STRATEGY,
    OWNERS_LABELS,
    PAUSED_FOR_GATE,
    RELEASED,
    SEAT,
    TRACEPARENT,
)
from sublet.adapters.cluster.kubernetes.read.objects import has_gate, other_gates
from sublet.adapters.cluster.kubernetes.write.node_protection import protection_removal
from sublet.controllers.framework.cluster import ClusterError

_SWEEPS = 10


async def release(connection: ApiConnection, namespace: str, name: str) -> int:
    """Like `hand_back`, with a label that keeps Sublet from taking the Deployment over again."""
    # First, so that a running Sublet has let go by the time that it sees the gate gone.
    await connection.patch(deployment_path(namespace, name), {"metadata": {"labels": {RELEASED: "true"}}})
    return await hand_back(connection, namespace, name)


async def hand_back(connection: ApiConnection, namespace: str, name: str) -> int:
    """Return the replicas that it is left with. Whoever comes after a crash just starts again."""
    path = deployment_path(namespace, name)
    # This stops the webhook, and leaves a trace by which an interrupted hand-back is found.
    await connection.patch(path, {"metadata": {"labels": {GATED_BY: "none"}}})
    try:
        await remove_gate(connection, namespace, name)
    except StatusError as error:
        if error.code != HTTPStatus.UNPROCESSABLE_ENTITY:
            raise
        # The Deployment has changed between two steps, as when Sublet's last `Scale` was on its way.
        await remove_gate(connection, namespace, name)
    deployment = await connection.get(path)
    # A pod may change under a sweep, and a running Sublet may have had one more call on its way.
    for _ in range(_SWEEPS):
        if not await _sweep(connection, deployment):
            await _restore(connection, path, original_strategy(deployment))
            return int(deployment["spec"]["replicas"])
    raise ClusterError("Its pods keep changing. Try again.")


async def taken_over(connection: ApiConnection) -> list[tuple[str, str]]:
    """The namespace and name of each Deployment that shows a trace of Sublet."""
    return [
        (each["metadata"]["namespace"], each["metadata"]["name"])
        for each in (await connection.get(DEPLOYMENTS_PATH))["items"]
        if has_gate(each["spec"]["template"]["spec"])
        or each["metadata"].get("labels", {}).keys() & {*OWNERS_LABELS, PAUSED_FOR_GATE, RELEASED}
    ]


async def deployment_of(connection: ApiConnection, pool: str) -> tuple[str, str]:
    """Of the Pool object called `NAME` or `NAMESPACE/NAME`."""
    namespace, _, name = pool.rpartition("/")
    try:
        pools = (await connection.get(resources_path("Pool")))["items"]
    except StatusError as error:
        if error.code != HTTPStatus.NOT_FOUND:
            raise
        pools = []
    named = {each["metadata"]["namespace"]: each for each in pools if each["metadata"]["name"] == name}
    if not (homes := [home for home in named if namespace in ("", home)]):
        raise ClusterError(f"The cluster has no Pool {pool}. For a policy file's, use --deployment.")
    if len(homes) > 1:
        raise ClusterError(f"Say which Pool is meant: {' or '.join(f'{home}/{name}' for home in homes)}.")
    if (target := named[homes[0]]["spec"].get("targetRef")) is None:
        raise ClusterError(f"Pool {pool} runs Jobs, so it has no Deployment to hand back.")
    return homes[0], target["name"]


async def _restore(connection: ApiConnection, path: str, spec: Json) -> None:
    marks = {"labels": dict.fromkeys(OWNERS_LABELS), "annotations": {ORIGINAL_STRATEGY: None}}
    try:
        await connection.patch(path, {"metadata": marks, "spec": spec})
    except StatusError as error:
        # The annotation has been edited into something that is no strategy.
        if error.code != HTTPStatus.UNPROCESSABLE_ENTITY:
            raise
        await connection.patch(path, {"metadata": marks})


async def _sweep(connection: ApiConnection, deployment: Json) -> bool:
    """Return whether any pod had a trace of Sublet."""
    found = False
    for replica_set in await replica_sets_of(connection, deployment):
        born_with = replica_set["spec"]["template"]["metadata"].get("annotations", {})
        for pod in await pods_of(connection, [replica_set]):
            if patch := _undoing(pod, born_with):
                found = True
                try:
                    await connection.patch(
                        pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"]), patch
                    )
                except StatusError as error:
                    if error.code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                        raise
    return found


def _undoing(pod: Json, born_with: Mapping[str, str]) -> Json | None:
    """A pod that waits is let in. Lowering the replicas instead could take a running one."""
    metadata, spec = pod["metadata"], pod["spec"]
    present = metadata.get("annotations", {})
    annotations: Json = {
        name: None for name in (SEAT, TRACEPARENT, LEAVING, *protection_removal(present)) if name in present
    }
    if SEAT in present:
        annotations[DELETION_COST] = born_with.get(DELETION_COST)
    if not annotations and not has_gate(spec):
        return None
    return {
        "metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": annotations},
        "spec": {"schedulingGates": other_gates(spec) or None},
    }
