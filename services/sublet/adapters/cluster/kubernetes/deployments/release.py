"""Hands a Deployment back: removes Sublet's gate, labels and annotations, and restores its strategy."""

from collections.abc import Mapping
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes import names
from sublet.adapters.cluster.kubernetes.deployments.gate import remove_gate
from sublet.adapters.cluster.kubernetes.deployments.replica_sets import pods_of, replica_sets_of, ungate_pod
from sublet.adapters.cluster.kubernetes.deployments.strategy import original_strategy
from sublet.adapters.cluster.kubernetes.http import paths
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError, ignoring
from sublet.adapters.cluster.kubernetes.read.objects import has_gate
from sublet.adapters.cluster.kubernetes.write.node_protection import protection_removal
from sublet.controllers.framework.cluster import ClusterError

_SWEEPS = 10


async def release(connection: ApiConnection, namespace: str, name: str) -> int:
    """Like `hand_back`, with a label that keeps Sublet from taking the Deployment over again."""
    # The label comes first, so that a running Sublet does not put the gate back when it sees it gone.
    labels = {names.RELEASED: "true"}
    await connection.patch(paths.deployment_path(namespace, name), {"metadata": {"labels": labels}})
    return await hand_back(connection, namespace, name)


async def hand_back(connection: ApiConnection, namespace: str, name: str) -> int:
    """Return the Deployment's replicas. Every step is idempotent, so this can be repeated after a crash."""
    path = paths.deployment_path(namespace, name)
    # This label stops the webhook, and lets `taken_over` find a hand-back that was interrupted.
    await connection.patch(path, {"metadata": {"labels": {names.GATED_BY: "none"}}})
    try:
        await remove_gate(connection, namespace, name)
    except StatusError as error:
        if error.code != HTTPStatus.UNPROCESSABLE_ENTITY:
            raise
        # The Deployment changed between two steps, as when Sublet's last `Scale` was still in flight.
        await remove_gate(connection, namespace, name)
    deployment = await connection.get(path)
    # A pod may change during a sweep, and a running Sublet may still have had a call in flight.
    for _ in range(_SWEEPS):
        if not await _sweep(connection, deployment):
            await _restore(connection, path, original_strategy(deployment))
            return int(deployment["spec"]["replicas"])
    raise ClusterError("The Deployment's pods keep changing. Try again.")


async def taken_over(connection: ApiConnection) -> list[tuple[str, str]]:
    """The namespace and name of each Deployment that has Sublet's gate or one of its labels."""
    return [
        (each["metadata"]["namespace"], each["metadata"]["name"])
        for each in (await connection.get(paths.DEPLOYMENTS_PATH))["items"]
        if has_gate(each["spec"]["template"]["spec"])
        or each["metadata"].get("labels", {}).keys()
        & {*names.OWNERS_LABELS, names.PAUSED_FOR_GATE, names.RELEASED}
    ]


async def pool_called(connection: ApiConnection, pool: str) -> Json:
    """Return the Pool called `NAME` or `NAMESPACE/NAME`, which has a Deployment or a selector."""
    namespace, _, name = pool.rpartition("/")
    listed = await connection.if_found("GET", paths.resources_path("Pool"))
    pools = listed["items"] if listed else []
    named = {each["metadata"]["namespace"]: each for each in pools if each["metadata"]["name"] == name}
    if not (namespaces := [each for each in named if namespace in ("", each)]):
        raise ClusterError(
            f"The cluster has no Pool {pool}. For a policy file's, use --deployment or --pods-in."
        )
    if len(namespaces) > 1:
        raise ClusterError(f"Say which Pool is meant: {' or '.join(f'{ns}/{name}' for ns in namespaces)}.")
    found: Json = named[namespaces[0]]
    if "templateRef" in found["spec"]:
        raise ClusterError(f"Pool {pool} runs Jobs, so it has no Deployment to hand back.")
    return found


async def _restore(connection: ApiConnection, path: str, spec: Json) -> None:
    metadata = {"labels": dict.fromkeys(names.OWNERS_LABELS), "annotations": {names.ORIGINAL_STRATEGY: None}}
    # The patch is refused if someone has edited the annotation into an invalid strategy.
    with ignoring(HTTPStatus.UNPROCESSABLE_ENTITY):
        await connection.patch(path, {"metadata": metadata, "spec": spec})
        return
    await connection.patch(path, {"metadata": metadata})


async def _sweep(connection: ApiConnection, deployment: Json) -> bool:
    """Remove Sublet's gate and annotations from the pods, and return whether any pod had some."""
    found = False
    for replica_set in await replica_sets_of(connection, deployment):
        from_template = replica_set["spec"]["template"]["metadata"].get("annotations", {})
        for pod in await pods_of(connection, [replica_set]):
            # A gated pod is allowed to run, because lowering the replicas instead could delete a running one.
            if (annotations := _annotation_cleanup(pod, from_template)) or has_gate(pod["spec"]):
                found = True
                await ungate_pod(connection, pod, annotations)
    return found


def _annotation_cleanup(pod: Json, from_template: Mapping[str, str]) -> Json:
    present = pod["metadata"].get("annotations", {})
    annotations: Json = {
        name: None
        for name in (names.SEAT, names.TRACEPARENT, names.LEAVING, *protection_removal(present))
        if name in present
    }
    if names.SEAT in present:
        annotations[names.DELETION_COST] = from_template.get(names.DELETION_COST)
    return annotations
