"""Adds or removes the scheduling gate for a Deployment's new pods, without causing a rollout.

Gating by the webhook needs only a label. A gate in the pod template takes more care, because a Deployment
rolls out when none of its ReplicaSets has its template. So the current ReplicaSet gets the gate as well, and
the Deployment is paused while the two differ. Every step is idempotent, so after a crash the next caller
simply starts again.
"""

import asyncio
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.deployments.replica_sets import path_of, replica_sets_of
from sublet.adapters.cluster.kubernetes.deployments.strategy import safe_strategy
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, ignoring
from sublet.adapters.cluster.kubernetes.http.patches import pointer_to, setting_metadata
from sublet.adapters.cluster.kubernetes.http.paths import deployment_path
from sublet.adapters.cluster.kubernetes.names import GATED_BY, PAUSED_FOR_GATE, RELEASED, SUPERSEDED
from sublet.adapters.cluster.kubernetes.read.objects import (
    TEMPLATE_HASH,
    gates_with_own,
    has_gate,
    other_gates,
)
from sublet.controllers.framework.cluster import ClusterError, InstallGate

_POLL_S = 0.05
_POLLS = 100
_PRUNED = HTTPStatus.NOT_FOUND
"""A paused Deployment may delete an empty ReplicaSet at any moment, and then nothing is left to do."""


async def install_gate(connection: ApiConnection, call: InstallGate) -> None:
    path = deployment_path(call.namespace, call.name)
    deployment = await connection.get(path)
    _refuse_if_released(deployment)
    label = setting_metadata(deployment, "labels", {GATED_BY: "webhook"}) if call.by_webhook else []
    deployment = await _patch_if_unchanged(connection, deployment, [*safe_strategy(deployment), *label])
    if _is_gated(deployment) != call.by_webhook and not _unpausing(deployment):
        return
    if _is_gated(deployment) or deployment["metadata"].get("labels", {}).get(GATED_BY) == "webhook":
        await _set_gate_everywhere(connection, path, gated=not call.by_webhook)
    else:
        await _take_over(connection, path)


async def _take_over(connection: ApiConnection, path: str) -> None:
    """Add the gate for the first time. This fails during a rollout, which Sublet did not control."""
    deployment = await _when_observed(connection, path)
    replica_sets = await _with_its_template(connection, deployment)
    if not deployment["spec"].get("paused"):
        deployment = await _pause(connection, path, deployment, replica_sets, gated=True)
        replica_sets = await _with_its_template(connection, deployment)

    if replica_sets:
        await _supersede(connection, replica_sets[1:])
        await _patch_replica_set(connection, replica_sets[0], gate_patch(replica_sets[0], gated=True))
    operations = gate_patch(deployment, gated=True)
    await _patch_if_unchanged(connection, deployment, [*operations, *_unpausing(deployment)])


async def remove_gate(connection: ApiConnection, namespace: str, name: str) -> None:
    await _set_gate_everywhere(connection, deployment_path(namespace, name), gated=False)


async def _set_gate_everywhere(connection: ApiConnection, path: str, *, gated: bool) -> None:
    """Change older ReplicaSets too, so that a rollout under way can end and a rollback changes no gate."""
    deployment = await _when_observed(connection, path)
    if _is_gated(deployment) != gated and not deployment["spec"].get("paused"):
        owned = await replica_sets_of(connection, deployment)
        deployment = await _pause(connection, path, deployment, owned, gated=gated)

    owned, template = await replica_sets_of(connection, deployment), _bare_template(deployment)
    await _supersede(connection, [each for each in owned if _bare_template(each) == template][1:])
    for replica_set in [each for each in owned if _is_gated(each) != gated]:
        await _patch_replica_set(connection, replica_set, gate_patch(replica_set, gated=gated))
    operations = gate_patch(deployment, gated=gated) if _is_gated(deployment) != gated else []
    await _patch_if_unchanged(connection, deployment, [*operations, *_unpausing(deployment)])


async def _pause(
    connection: ApiConnection, path: str, deployment: Json, owned: list[Json], *, gated: bool
) -> Json:
    # A dry run finds out whether the ReplicaSet may be changed, before the Deployment is left paused.
    for replica_set in owned[:1]:
        await connection.patch(path_of(replica_set), gate_patch(replica_set, gated=gated), dryRun="All")
    marking = setting_metadata(deployment, "labels", {PAUSED_FOR_GATE: "true"})
    pausing = {"op": "add", "path": "/spec/paused", "value": True}
    await _patch_if_unchanged(connection, deployment, [*marking, pausing])
    return await _when_observed(connection, path)


async def _supersede(connection: ApiConnection, duplicates: list[Json]) -> None:
    # When several ReplicaSets have its template, a Deployment picks the oldest. So it would roll back to one
    # that has differed from the current ReplicaSet only by the gate.
    superseded = {"spec": {"template": {"metadata": {"annotations": {SUPERSEDED: "true"}}}}}
    for duplicate in duplicates:
        with ignoring(_PRUNED):
            await connection.patch(path_of(duplicate), superseded)


async def _patch_replica_set(connection: ApiConnection, replica_set: Json, operations: list[Json]) -> None:
    with ignoring(_PRUNED):
        await connection.patch(path_of(replica_set), operations)
        # The ReplicaSet and Deployment controllers share one cache, so both have then seen the change.
        await _when_observed(connection, path_of(replica_set))


async def _with_its_template(connection: ApiConnection, deployment: Json) -> list[Json]:
    """Return the ReplicaSets with its template, ignoring the gate, current one first. Fails in a rollout."""
    _refuse_if_released(deployment)
    owned = sorted(await replica_sets_of(connection, deployment), key=_has_pods, reverse=True)
    template = _bare_template(deployment)
    if owned and (_bare_template(owned[0]) != template or any(map(_has_pods, owned[1:]))):
        await _patch_if_unchanged(connection, deployment, _unpausing(deployment))
        raise ClusterError("A rollout is under way.")
    return [each for each in owned if _bare_template(each) == template]


def _refuse_if_released(deployment: Json) -> None:
    if RELEASED in deployment["metadata"].get("labels", {}):
        raise ClusterError("The Deployment has been released from Sublet.")


async def _when_observed(connection: ApiConnection, path: str) -> Json:
    """Return the object once its controller has observed the latest generation."""
    for _ in range(_POLLS):
        item = await connection.get(path)
        if item["status"].get("observedGeneration", 0) >= item["metadata"]["generation"]:
            return item
        await asyncio.sleep(_POLL_S)
    raise ClusterError(f"Kubernetes' controllers have not caught up with {item['metadata']['name']}.")


async def _patch_if_unchanged(connection: ApiConnection, deployment: Json, operations: list[Json]) -> Json:
    if not operations:
        return deployment
    metadata = deployment["metadata"]
    unchanged = [
        {"op": "test", "path": f"/metadata/{field}", "value": metadata[field]}
        for field in ("uid", "generation")
    ]
    return await connection.patch(
        deployment_path(metadata["namespace"], metadata["name"]), unchanged + operations
    )


def gate_patch(owner: Json, *, gated: bool) -> list[Json]:
    """Return the JSON patch that puts Sublet's gate in the owner's pod template, or takes it out."""
    gates = (gates_with_own if gated else other_gates)(owner["spec"]["template"]["spec"])
    return [{"op": "add", "path": "/spec/template/spec/schedulingGates", "value": gates}]


def _is_gated(owner: Json) -> bool:
    return has_gate(owner["spec"]["template"]["spec"])


def _unpausing(deployment: Json) -> list[Json]:
    """Return the patch that unpauses the Deployment. It is empty unless Sublet did the pausing."""
    if PAUSED_FOR_GATE not in deployment["metadata"].get("labels", {}):
        return []
    mark = pointer_to("labels", PAUSED_FOR_GATE)
    return [{"op": "remove", "path": mark}, {"op": "add", "path": "/spec/paused", "value": False}]


def _bare_template(owner: Json) -> Json:
    metadata, spec = (owner["spec"]["template"][part] for part in ("metadata", "spec"))
    return {
        "metadata": metadata | {"labels": metadata.get("labels", {}) | {TEMPLATE_HASH: ""}},
        "spec": spec | {"schedulingGates": other_gates(spec)},
    }


def _has_pods(replica_set: Json) -> bool:
    return bool(replica_set["spec"]["replicas"] or replica_set["status"].get("replicas"))
