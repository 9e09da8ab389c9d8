"""Has a Deployment's new pods gated, by the webhook or by its template, and undoes that, without a rollout.

The webhook needs only a label. A gate in the template takes more care.
A Deployment rolls out when none of its ReplicaSets has its template. So the current ReplicaSet gets the
gate as well, and the Deployment is paused for as long as the two differ. Each step can tell from the
objects whether it has been done, so whoever comes after a crash just starts again.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.deployments.replica_sets import path_of, replica_sets_of
from sublet.adapters.cluster.kubernetes.deployments.strategy import safe_strategy
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.http.patches import pointer_to, setting_metadata
from sublet.adapters.cluster.kubernetes.http.paths import deployment_path
from sublet.adapters.cluster.kubernetes.names import GATE, GATED_BY, PAUSED_FOR_GATE, RELEASED, SUPERSEDED
from sublet.adapters.cluster.kubernetes.read.objects import TEMPLATE_HASH, has_gate, other_gates
from sublet.controllers.framework.cluster import ClusterError, InstallGate

_POLL_S = 0.05
_POLLS = 100


async def install_gate(connection: ApiConnection, call: InstallGate) -> None:
    path = deployment_path(call.namespace, call.name)
    deployment = await connection.get(path)
    _refuse_if_released(deployment)
    label = setting_metadata(deployment, "labels", {GATED_BY: "webhook"}) if call.by_webhook else []
    deployment = await _amend(connection, deployment, [*safe_strategy(deployment), *label])
    if _is_gated(deployment) != call.by_webhook and not _resumption(deployment):
        return
    if _is_gated(deployment) or deployment["metadata"].get("labels", {}).get(GATED_BY) == "webhook":
        await _set_gate_everywhere(connection, path, gated=not call.by_webhook)
    else:
        await _take_over(connection, path)


async def _take_over(connection: ApiConnection, path: str) -> None:
    """The first gate waits for the end of a rollout, since that was not begun on Sublet's terms."""
    deployment = await _observed(connection, path)
    replica_sets = await _with_its_template(connection, deployment)
    if not deployment["spec"].get("paused"):
        # If the ReplicaSet may not be changed, better to learn it before the Deployment is left paused.
        for replica_set in replica_sets[:1]:
            await connection.patch(path_of(replica_set), _gating(replica_set), dryRun="All")
        await _amend(connection, deployment, _pausing(deployment))
        deployment = await _observed(connection, path)
        replica_sets = await _with_its_template(connection, deployment)

    if replica_sets:
        await _supersede(connection, replica_sets[1:])
        await _change(connection, replica_sets[0], _gating(replica_sets[0]))
    await _amend(connection, deployment, [*_gating(deployment), *_resumption(deployment)])


async def remove_gate(connection: ApiConnection, namespace: str, name: str) -> None:
    await _set_gate_everywhere(connection, deployment_path(namespace, name), gated=False)


async def _set_gate_everywhere(connection: ApiConnection, path: str, *, gated: bool) -> None:
    """In older ReplicaSets too, so that a rollout under way can end, and a rollback changes no gate."""
    change = _gating if gated else _ungating
    deployment = await _observed(connection, path)
    if _is_gated(deployment) != gated and not deployment["spec"].get("paused"):
        for replica_set in (await replica_sets_of(connection, deployment))[:1]:
            await connection.patch(path_of(replica_set), change(replica_set), dryRun="All")
        await _amend(connection, deployment, _pausing(deployment))
        deployment = await _observed(connection, path)

    owned, template = await replica_sets_of(connection, deployment), _bare_template(deployment)
    await _supersede(connection, [each for each in owned if _bare_template(each) == template][1:])
    for replica_set in [each for each in owned if _is_gated(each) != gated]:
        await _change(connection, replica_set, change(replica_set))
    operations = change(deployment) if _is_gated(deployment) != gated else []
    await _amend(connection, deployment, [*operations, *_resumption(deployment)])


async def _supersede(connection: ApiConnection, twins: list[Json]) -> None:
    # Of several ReplicaSets with its template a Deployment takes the oldest. So one that has differed from
    # the current one only by the gate would be rolled back to.
    superseded = {"spec": {"template": {"metadata": {"annotations": {SUPERSEDED: "true"}}}}}
    for twin in twins:
        with _unless_pruned():
            await connection.patch(path_of(twin), superseded)


async def _change(connection: ApiConnection, replica_set: Json, operations: list[Json]) -> None:
    with _unless_pruned():
        await connection.patch(path_of(replica_set), operations)
        # The two controllers share one cache, so the Deployment's has then seen the change too.
        await _observed(connection, path_of(replica_set))


@contextmanager
def _unless_pruned() -> Iterator[None]:
    """A paused Deployment may delete an empty ReplicaSet at any moment, and then nothing is left to do."""
    try:
        yield
    except StatusError as error:
        if error.code != HTTPStatus.NOT_FOUND:
            raise


async def _with_its_template(connection: ApiConnection, deployment: Json) -> list[Json]:
    """Its ReplicaSets that differ from it by the gate at most, the current one first. Fails in a rollout."""
    _refuse_if_released(deployment)
    owned = sorted(await replica_sets_of(connection, deployment), key=_has_pods, reverse=True)
    template = _bare_template(deployment)
    if owned and (_bare_template(owned[0]) != template or any(map(_has_pods, owned[1:]))):
        await _amend(connection, deployment, _resumption(deployment))
        raise ClusterError("A rollout is under way.")
    return [each for each in owned if _bare_template(each) == template]


def _refuse_if_released(deployment: Json) -> None:
    if RELEASED in deployment["metadata"].get("labels", {}):
        raise ClusterError("It has been released.")


async def _observed(connection: ApiConnection, path: str) -> Json:
    """The object, once its controller has acted on its latest spec."""
    for _ in range(_POLLS):
        item = await connection.get(path)
        if item["status"].get("observedGeneration", 0) >= item["metadata"]["generation"]:
            return item
        await asyncio.sleep(_POLL_S)
    raise ClusterError(f"Kubernetes' controllers have not caught up with {item['metadata']['name']}.")


async def _amend(connection: ApiConnection, deployment: Json, operations: list[Json]) -> Json:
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


def _gating(owner: Json) -> list[Json]:
    gates = [*other_gates(owner["spec"]["template"]["spec"]), {"name": GATE}]
    return [{"op": "add", "path": "/spec/template/spec/schedulingGates", "value": gates}]


def _ungating(owner: Json) -> list[Json]:
    gates = other_gates(owner["spec"]["template"]["spec"])
    return [{"op": "add", "path": "/spec/template/spec/schedulingGates", "value": gates}]


def _is_gated(owner: Json) -> bool:
    return has_gate(owner["spec"]["template"]["spec"])


def _pausing(deployment: Json) -> list[Json]:
    marking = setting_metadata(deployment, "labels", {PAUSED_FOR_GATE: "true"})
    return [*marking, {"op": "add", "path": "/spec/paused", "value": True}]


def _resumption(deployment: Json) -> list[Json]:
    """Nothing, unless the pause is Sublet's own."""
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
