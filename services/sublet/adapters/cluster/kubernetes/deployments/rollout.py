"""Tracks which ReplicaSet of a Deployment is the current one, and scales down the others' gated pods."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes.deployments import replica_sets
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, ignoring
from sublet.adapters.cluster.kubernetes.http.paths import deployment_path
from sublet.adapters.cluster.kubernetes.read.objects import TEMPLATE_HASH, controller_of, has_gate
from sublet.controllers.framework.cluster import Deployment, DropOutdated


class Revision(NamedTuple):
    number: int
    hash: str
    deployment: str


def read_revision(replica_set: Json) -> Revision | None:
    metadata = replica_set["metadata"]
    owner, template_hash = controller_of(metadata), metadata.get("labels", {}).get(TEMPLATE_HASH)
    if owner.get("kind") != "Deployment" or template_hash is None:
        return None
    return Revision(
        replica_sets.revision_number(replica_set), template_hash, f"{metadata['namespace']}/{owner['name']}"
    )


class Revisions:
    """Finds each Deployment's current `pod-template-hash`, which only its ReplicaSets show."""

    def __init__(self) -> None:
        self._owner_of: dict[str, str] = {}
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
            self._owner_of.clear()
            self._owned.clear()
        owners = {owner for key, revision in revisions.items() for owner in self._update(key, revision)}
        affected = {key: deployments[key] for key in owners & deployments.keys()} | dict(changed)
        return {key: each and replace(each, revision=self._current(key)) for key, each in affected.items()}

    def _update(self, key: str, revision: Revision | None) -> list[str]:
        owners = []
        if (owner := self._owner_of.pop(key, None)) is not None:
            owners.append(owner)
            del self._owned[owner][key]
            if not self._owned[owner]:
                del self._owned[owner]
        if revision is not None:
            owners.append(revision.deployment)
            self._owner_of[key] = revision.deployment
            self._owned[revision.deployment][key] = revision
        return owners

    def _current(self, deployment: str) -> str | None:
        return max(self._owned[deployment].values()).hash if deployment in self._owned else None


async def drop_outdated(connection: ApiConnection, call: DropOutdated) -> None:
    """Scale the old ReplicaSets directly. Scaling the Deployment would affect them all, and running pods."""
    deployment = await connection.get(deployment_path(call.namespace, call.name))
    for replica_set in (await replica_sets.replica_sets_of(connection, deployment))[1:]:
        if not (replicas := replica_set["spec"]["replicas"]):
            continue
        owned = await replica_sets.pods_of(connection, [replica_set])
        pods = [pod for pod in owned if "deletionTimestamp" not in pod["metadata"]]
        dropped = sum(has_gate(pod["spec"]) and pod["metadata"]["name"] in call.pods for pod in pods)
        if (fewer := max(len(pods), replicas) - dropped) < replicas:
            unchanged = {"op": "test", "path": "/spec/replicas", "value": replicas}
            lowering = {"op": "replace", "path": "/spec/replicas", "value": fewer}
            # The Deployment's controller may have got there first, most likely to drop the same pods.
            with ignoring(HTTPStatus.UNPROCESSABLE_ENTITY):
                await connection.patch(replica_sets.path_of(replica_set), [unchanged, lowering])
