"""Carries out each call of the port. Every write is conditional on the state that it was decided from."""

import math
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.deployments.gate import install_gate
from sublet.adapters.cluster.kubernetes.deployments.release import hand_back
from sublet.adapters.cluster.kubernetes.deployments.replica_sets import retry_pods
from sublet.adapters.cluster.kubernetes.deployments.rollout import drop_outdated
from sublet.adapters.cluster.kubernetes.http import paths
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.names import FIELD_MANAGER, LEAVING
from sublet.adapters.cluster.kubernetes.read.exits import ENDED_PHASES
from sublet.adapters.cluster.kubernetes.read.objects import has_gate
from sublet.adapters.cluster.kubernetes.write import node_protection, placeholders
from sublet.adapters.cluster.kubernetes.write.admission import admission_patch
from sublet.adapters.cluster.kubernetes.write.jobs import job_manifest
from sublet.adapters.cluster.kubernetes.write.statuses_and_events import report
from sublet.adapters.cluster.kubernetes.write.taints import taint_node
from sublet.controllers.framework.cluster import Call, CallResult, ClusterError, calls

CONFLICT_RETRIES = 3
_PLAIN_POD: Json = {"metadata": {}, "spec": {}}


async def perform(
    connection: ApiConnection,
    call: Call,
    settings: placeholders.PlaceholderSettings = placeholders.DEFAULT_PLACEHOLDERS,
    retries: int = CONFLICT_RETRIES,
) -> CallResult:
    try:
        return await _dispatch(connection, call, settings, first_try=retries == CONFLICT_RETRIES)
    except StatusError as error:
        if error.code == HTTPStatus.CONFLICT and retries:
            return await perform(connection, call, settings, retries - 1)
        return CallResult(call, "gone" if error.code == HTTPStatus.NOT_FOUND else "failed", str(error))
    except ClusterError as error:
        return CallResult(call, "failed", str(error))


async def _dispatch(
    connection: ApiConnection, call: Call, settings: placeholders.PlaceholderSettings, *, first_try: bool
) -> CallResult:
    match call:
        case calls.Scale():
            return await _scale(connection, call)
        case calls.InstallGate():
            await install_gate(connection, call)
        case calls.ReleaseDeployment():
            await hand_back(connection, call.namespace, call.name)
        case calls.DropOutdated():
            await drop_outdated(connection, call)
        case calls.RetryPods():
            await retry_pods(connection, call.namespace, call.name)
        case calls.Lock() | calls.TaintFull():
            await taint_node(connection, call)
        case calls.KeepPlaceholders():
            await placeholders.keep_placeholders(connection, call, settings)
        case calls.CreateJob() | calls.CreateProbe():
            return await _create_job(connection, call)
        case calls.DeleteJob():
            # By default, a Job's pods are left running.
            options = {"propagationPolicy": "Background"}
            await connection.request("DELETE", paths.job_path(call.namespace, call.name), options)
        case calls.WriteStatus() | calls.PostEvent():
            await report(connection, call)
        case _:
            change = _change_pod_as_seen if first_try else _change_pod
            return await change(connection, call)
    return CallResult(call, "done")


async def _scale(connection: ApiConnection, call: calls.Scale) -> CallResult:
    path = f"{paths.deployment_path(call.namespace, call.name)}/scale"
    spec = (await connection.get(path))["spec"]
    replicas = spec.get("replicas", 0)
    if replicas != call.replicas:
        if replicas != call.previous and call.replicas < max(replicas, call.previous):
            return CallResult(call, "failed", f"The Deployment has {replicas} replicas, not {call.previous}.")
        # A resource version would not do as the condition: it changes whenever a pod becomes ready.
        unchanged = {"op": "test", "path": "/spec", "value": spec}
        scaling = {"op": "add", "path": "/spec/replicas", "value": call.replicas}
        await connection.patch(path, [unchanged, scaling], fieldManager=FIELD_MANAGER)
    return CallResult(call, "done")


async def _create_job(connection: ApiConnection, call: calls.CreateJob | calls.CreateProbe) -> CallResult:
    template = await connection.get(paths.template_path(call.namespace, call.template))
    try:
        await connection.request(
            "POST", paths.jobs_path(call.namespace), job_manifest(call, template["template"])
        )
    except StatusError as error:
        # A quota that is being updated answers with a conflict too.
        if error.reason != "AlreadyExists":
            raise
    return CallResult(call, "done")


async def _change_pod_as_seen(
    connection: ApiConnection, call: calls.Admit | calls.ProtectNode | calls.MarkDraining | calls.Evict
) -> CallResult:
    """Skip the read of the pod where possible, since admissions and evictions come in bursts."""
    match call:
        case calls.Admit(plain_version=str(version), tolerations=()):
            await _patch_pod(connection, call, admission_patch(call, _PLAIN_POD), version)
            return CallResult(call, "done")
        case calls.Evict(is_replica=True):
            return await _evict(connection, call)
    return await _change_pod(connection, call)


async def _change_pod(
    connection: ApiConnection, call: calls.Admit | calls.ProtectNode | calls.MarkDraining | calls.Evict
) -> CallResult:
    # Check the UID first: an eviction that fails on its own precondition has already used up the budget.
    pod = await connection.get(paths.pod_path(call.namespace, call.name))
    metadata = pod["metadata"]
    if metadata["uid"] != call.uid or pod["status"].get("phase") in ENDED_PHASES:
        return CallResult(call, "gone", f"There is no pod {call.namespace}/{call.name} with that UID.")
    match call:
        case calls.Evict() if "deletionTimestamp" in metadata:
            # A shorter grace period would change the pod object, but the kubelet would keep to the first one.
            return CallResult(call, "done")
        case calls.Evict():
            return await _evict(connection, call)
        case calls.Admit() if not has_gate(pod["spec"]):
            return CallResult(call, "gone", f"Pod {call.namespace}/{call.name} has no gate.")
        case calls.Admit():
            patch = admission_patch(call, pod)
        case calls.MarkDraining():
            patch = {"metadata": {"annotations": {LEAVING: "true"}}}
        case calls.ProtectNode():
            change = (
                node_protection.protection_annotations
                if call.protects_node
                else node_protection.protection_removal
            )
            patch = {"metadata": {"annotations": change(metadata.get("annotations", {}))}}
    await _patch_pod(connection, call, patch, metadata["resourceVersion"])
    return CallResult(call, "done")


async def _patch_pod(
    connection: ApiConnection,
    call: calls.Admit | calls.ProtectNode | calls.MarkDraining,
    patch: Json,
    version: str,
) -> None:
    # No other pod of this name, and no other state of this pod, has the same version.
    patch["metadata"]["resourceVersion"] = version
    await connection.patch(paths.pod_path(call.namespace, call.name), patch)


async def _evict(connection: ApiConnection, call: calls.Evict) -> CallResult:
    # With a grace period of 0, the pod object is deleted at once, while its processes still use the node.
    grace_s = max(1, math.ceil(call.grace_s))
    options = {"gracePeriodSeconds": grace_s, "preconditions": {"uid": call.uid}}
    eviction: Json = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": call.namespace, "name": call.name},
        "deleteOptions": options,
    }
    try:
        await connection.request("POST", f"{paths.pod_path(call.namespace, call.name)}/eviction", eviction)
    except StatusError as error:
        if not _by_budget(error):
            raise
        if not call.overrides_budget:
            return CallResult(call, "refused", str(error))
        await connection.request("DELETE", paths.pod_path(call.namespace, call.name), options)
    return CallResult(call, "done")


def _by_budget(error: StatusError) -> bool:
    """Throttling answers 429 too, and any fault 500, so the code alone does not tell."""
    if error.code == HTTPStatus.TOO_MANY_REQUESTS:
        return bool(error.budget_causes)
    return error.code == HTTPStatus.INTERNAL_SERVER_ERROR and "PodDisruptionBudget" in str(error)
