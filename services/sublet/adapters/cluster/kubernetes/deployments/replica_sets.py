"""Finds a Deployment's ReplicaSets, their pods and the current revision, and writes to them directly."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes.http import paths
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, ignoring
from sublet.adapters.cluster.kubernetes.names import RETRIED_AT
from sublet.adapters.cluster.kubernetes.read import objects
from sublet.adapters.cluster.kubernetes.read.failures import ENDED_PHASES
from sublet.controllers.framework.cluster import Deployment, DropOutdated
from sublet.controllers.framework.replication import apply_delta


async def replica_sets_of(connection: ApiConnection, deployment: Json) -> list[Json]:
    """Sorted with the latest revision first."""
    owned = await _owned_by(
        connection, deployment, paths.replica_sets_path(deployment["metadata"]["namespace"])
    )
    return sorted(owned, key=revision_number, reverse=True)


async def pods_of(connection: ApiConnection, replica_sets: Sequence[Json]) -> list[Json]:
    """Return their pods that have not ended."""
    return [
        pod
        for each in replica_sets
        for pod in await _owned_by(connection, each, paths.pods_path(each["metadata"]["namespace"]))
        if pod["status"].get("phase") not in ENDED_PHASES
    ]


async def ungate_pod(connection: ApiConnection, pod: Json, annotations: Json) -> bool:
    """Remove Sublet's gate and merge in the annotations. Return false if the pod has changed or gone."""
    metadata = pod["metadata"]
    patch = {
        "metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": annotations},
        "spec": {"schedulingGates": objects.other_gates(pod["spec"]) or None},
    }
    with ignoring(HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
        await connection.patch(paths.pod_path(metadata["namespace"], metadata["name"]), patch)
        return True
    return False


async def retry_pods(connection: ApiConnection, namespace: str, name: str) -> None:
    """A ReplicaSet's backoff grows to 1,000 s, but its controller syncs it at once on any change."""
    deployment = await connection.get(paths.deployment_path(namespace, name))
    for replica_set in await replica_sets_of(connection, deployment):
        if objects.condition(replica_set.get("status", {}), "ReplicaFailure"):
            annotations = {RETRIED_AT: datetime.now(UTC).isoformat()}
            await connection.patch(path_of(replica_set), {"metadata": {"annotations": annotations}})


def revision_number(replica_set: Json) -> int:
    number = replica_set["metadata"].get("annotations", {}).get("deployment.kubernetes.io/revision", "")
    return int(number) if number.isdecimal() else 0


def path_of(replica_set: Json) -> str:
    metadata = replica_set["metadata"]
    return f"{paths.replica_sets_path(metadata['namespace'])}/{metadata['name']}"


async def _owned_by(connection: ApiConnection, owner: Json, path: str) -> list[Json]:
    labels = owner["spec"]["selector"].get("matchLabels", {})
    listed = await connection.get(path, labelSelector=",".join(f"{k}={v}" for k, v in labels.items()))
    uid = owner["metadata"]["uid"]
    return [each for each in listed["items"] if objects.controller_of(each["metadata"]).get("uid") == uid]


class Revision(NamedTuple):
    number: int
    hash: str
    deployment: str


def read_revision(replica_set: Json) -> Revision | None:
    metadata = replica_set["metadata"]
    owner, template_hash = (
        objects.controller_of(metadata),
        metadata.get("labels", {}).get(objects.TEMPLATE_HASH),
    )
    if owner.get("kind") != "Deployment" or template_hash is None:
        return None
    return Revision(revision_number(replica_set), template_hash, f"{metadata['namespace']}/{owner['name']}")


class Revisions:
    """Finds each Deployment's current `pod-template-hash`, which only its ReplicaSets show."""

    def __init__(self) -> None:
        self._known: dict[str, Revision] = {}
        self._owned: defaultdict[str, dict[str, Revision]] = defaultdict(dict)

    def join(
        self,
        changed: Mapping[str, Deployment | None],
        revisions: Mapping[str, Revision | None],
        deployments: Mapping[str, Deployment],
        *,
        full: bool,
    ) -> dict[str, Deployment | None]:
        """Return the Deployments that changed, or whose ReplicaSets did, each with its current revision."""
        if full:
            self._known.clear()
            self._owned.clear()
        owners = set()
        for key, old in apply_delta(self._known, revisions).items():
            if old:
                owners.add(old.deployment)
                del self._owned[old.deployment][key]
                if not self._owned[old.deployment]:
                    del self._owned[old.deployment]
            if new := revisions[key]:
                owners.add(new.deployment)
                self._owned[new.deployment][key] = new
        affected = {key: deployments[key] for key in owners & deployments.keys()} | dict(changed)
        return {key: each and replace(each, revision=self._current(key)) for key, each in affected.items()}

    def _current(self, deployment: str) -> str | None:
        return max(self._owned[deployment].values()).hash if deployment in self._owned else None


async def drop_outdated(connection: ApiConnection, call: DropOutdated) -> None:
    """Scale the old ReplicaSets directly. Scaling the Deployment would affect them all, and running pods."""
    deployment = await connection.get(paths.deployment_path(call.namespace, call.name))
    for replica_set in (await replica_sets_of(connection, deployment))[1:]:
        if not (replicas := replica_set["spec"]["replicas"]):
            continue
        owned = await pods_of(connection, [replica_set])
        pods = [pod for pod in owned if "deletionTimestamp" not in pod["metadata"]]
        dropped = sum(objects.has_gate(pod["spec"]) and pod["metadata"]["name"] in call.pods for pod in pods)
        if (fewer := max(len(pods), replicas) - dropped) < replicas:
            unchanged = {"op": "test", "path": "/spec/replicas", "value": replicas}
            lowering = {"op": "replace", "path": "/spec/replicas", "value": fewer}
            # The Deployment's controller may have got there first, most likely to drop the same pods.
            with ignoring(HTTPStatus.UNPROCESSABLE_ENTITY):
                await connection.patch(path_of(replica_set), [unchanged, lowering])
