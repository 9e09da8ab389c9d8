"""Finds a Deployment's ReplicaSets and their pods, and makes a ReplicaSet retry creating pods."""

from collections.abc import Sequence
from datetime import UTC, datetime

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import deployment_path, pods_path, replica_sets_path
from sublet.adapters.cluster.kubernetes.names import RETRIED_AT
from sublet.adapters.cluster.kubernetes.read.exits import ENDED_PHASES
from sublet.adapters.cluster.kubernetes.read.objects import condition, controller_of


async def replica_sets_of(connection: ApiConnection, deployment: Json) -> list[Json]:
    """Sorted with the latest revision first."""
    owned = await _owned_by(connection, deployment, replica_sets_path(deployment["metadata"]["namespace"]))
    return sorted(owned, key=revision_number, reverse=True)


async def pods_of(connection: ApiConnection, replica_sets: Sequence[Json]) -> list[Json]:
    """Return their pods that have not ended."""
    return [
        pod
        for each in replica_sets
        for pod in await _owned_by(connection, each, pods_path(each["metadata"]["namespace"]))
        if pod["status"].get("phase") not in ENDED_PHASES
    ]


async def retry_pods(connection: ApiConnection, namespace: str, name: str) -> None:
    """A ReplicaSet's backoff grows to 1,000 s, but its controller syncs it at once on any change."""
    deployment = await connection.get(deployment_path(namespace, name))
    for replica_set in await replica_sets_of(connection, deployment):
        if condition(replica_set.get("status", {}), "ReplicaFailure"):
            annotations = {RETRIED_AT: datetime.now(UTC).isoformat()}
            await connection.patch(path_of(replica_set), {"metadata": {"annotations": annotations}})


def revision_number(replica_set: Json) -> int:
    number = replica_set["metadata"].get("annotations", {}).get("deployment.kubernetes.io/revision", "")
    return int(number) if number.isdecimal() else 0


def path_of(replica_set: Json) -> str:
    metadata = replica_set["metadata"]
    return f"{replica_sets_path(metadata['namespace'])}/{metadata['name']}"


async def _owned_by(connection: ApiConnection, owner: Json, path: str) -> list[Json]:
    labels = owner["spec"]["selector"].get("matchLabels", {})
    listed = await connection.get(path, labelSelector=",".join(f"{k}={v}" for k, v in labels.items()))
    uid = owner["metadata"]["uid"]
    return [each for each in listed["items"] if controller_of(each["metadata"]).get("uid") == uid]
