"""Carries out each call of the port. Every write is conditional on the state that it was decided from."""

from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.deployments.gate import install_gate
from sublet.adapters.cluster.kubernetes.deployments.release import hand_back
from sublet.adapters.cluster.kubernetes.deployments.replica_sets import drop_outdated, retry_pods
from sublet.adapters.cluster.kubernetes.http import paths
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.names import FIELD_MANAGER, LEAVING
from sublet.adapters.cluster.kubernetes.read.failures import ENDED_PHASES
from sublet.adapters.cluster.kubernetes.read.objects import has_gate
from sublet.adapters.cluster.kubernetes.write import node_protection, placeholders
from sublet.adapters.cluster.kubernetes.write.admission import admission_patch
from sublet.adapters.cluster.kubernetes.write.eviction import (
    BudgetRefusalError,
    deadline_patch,
    evict,
    evict_own_pod,
)
from sublet.adapters.cluster.kubernetes.write.jobs import job_manifest
from sublet.adapters.cluster.kubernetes.write.statuses_and_events import report
from sublet.adapters.cluster.kubernetes.write.taints import taint_node
from sublet.controllers.framework.cluster import Call, CallResult, ClusterError, calls

CONFLICT_RETRIES = 3
_PLAIN_POD: Json = {"metadata": {}, "spec": {}}


class _DeclinedError(Exception):
    """The arguments are the outcome and the detail of a call that was not carried out."""


async def perform(
    connection: ApiConnection,
    call: Call,
    settings: placeholders.PlaceholderSettings = placeholders.DEFAULT_PLACEHOLDERS,
    retries: int = CONFLICT_RETRIES,
) -> CallResult:
    try:
        await _dispatch(connection, call, settings, first_try=retries == CONFLICT_RETRIES)
    except _DeclinedError as error:
        return CallResult(call, *error.args)
    except BudgetRefusalError as error:
        return CallResult(call, "refused", str(error))
    except StatusError as error:
        if error.code == HTTPStatus.CONFLICT and retries:
            return await perform(connection, call, settings, retries - 1)
        return CallResult(call, "gone" if error.code == HTTPStatus.NOT_FOUND else "failed", str(error))
    except ClusterError as error:
        return CallResult(call, "failed", str(error))
    return CallResult(call, "done")


async def _dispatch(
    connection: ApiConnection, call: Call, settings: placeholders.PlaceholderSettings, *, first_try: bool
) -> None:
    match call:
        case calls.Scale():
            await _scale(connection, call)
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
            await _create_job(connection, call)
        case calls.DeleteJob():
            # By default, a Job's pods are left running.
            options = {"propagationPolicy": "Background"}
            await connection.request("DELETE", paths.job_path(call.namespace, call.name), options)
        case calls.WriteStatus() | calls.PostEvent():
            await report(connection, call)
        case _:
            await _change_pod(connection, call, first_try=first_try)


async def _scale(connection: ApiConnection, call: calls.Scale) -> None:
    path = f"{paths.deployment_path(call.namespace, call.name)}/scale"
    spec = (await connection.get(path))["spec"]
    replicas = spec.get("replicas", 0)
    if replicas != call.replicas:
        if replicas != call.previous and call.replicas < max(replicas, call.previous):
            raise ClusterError(f"The Deployment has {replicas} replicas, not {call.previous}.")
        # A resource version would not do as the condition: it changes whenever a pod becomes ready.
        unchanged = {"op": "test", "path": "/spec", "value": spec}
        scaling = {"op": "add", "path": "/spec/replicas", "value": call.replicas}
        await connection.patch(path, [unchanged, scaling], fieldManager=FIELD_MANAGER)


async def _create_job(connection: ApiConnection, call: calls.CreateJob | calls.CreateProbe) -> None:
    template = await connection.get(paths.template_path(call.namespace, call.template))
    manifest = job_manifest(call, template["template"])
    try:
        await connection.request("POST", paths.jobs_path(call.namespace), manifest)
    except StatusError as error:
        # A quota that is being updated answers with a conflict too.
        if error.reason != "AlreadyExists":
            raise


async def _change_pod(connection: ApiConnection, call: calls.PodCall, *, first_try: bool) -> None:
    # The first try skips the read of the pod where possible, since admissions and evictions come in bursts.
    match call:
        case calls.Admit(plain_version=str(version), tolerations=()) if first_try:
            return await _patch_pod(connection, call, admission_patch(call, _PLAIN_POD), version)
        case calls.Evict(of_deployment=True, deadline=None) if first_try:
            return await evict(connection, call)
    # Check the UID first: an eviction that fails on its own precondition has already used up the budget.
    pod = await connection.get(paths.pod_path(call.namespace, call.name))
    metadata = pod["metadata"]
    if metadata["uid"] != call.uid or pod["status"].get("phase") in ENDED_PHASES:
        raise _DeclinedError("gone", f"There is no pod {call.namespace}/{call.name} with that UID.")
    match call:
        case calls.Evict() if "deletionTimestamp" in metadata:
            # A shorter grace period would change the pod object, but the kubelet would keep to the first one.
            return None
        case calls.Evict():
            is_own_pod = call.deadline is not None
            return await (evict_own_pod(connection, call, pod) if is_own_pod else evict(connection, call))
        case calls.SetDeadline():
            patch = deadline_patch(pod, call.deadline)
        case calls.Admit() if not has_gate(pod["spec"]):
            raise _DeclinedError("gone", f"Pod {call.namespace}/{call.name} has no gate.")
        case calls.Admit():
            patch = admission_patch(call, pod)
        case calls.MarkDraining():
            patch = {"metadata": {"annotations": {LEAVING: "true"}}}
        case calls.ProtectNode():
            patch = {"metadata": {"annotations": node_protection.protection_patch(pod, call.protects_node)}}
    return await _patch_pod(connection, call, patch, metadata["resourceVersion"])


async def _patch_pod(connection: ApiConnection, call: calls.PodCall, patch: Json, version: str) -> None:
    # No other pod of this name, and no other state of this pod, has the same version.
    patch["metadata"]["resourceVersion"] = version
    await connection.patch(paths.pod_path(call.namespace, call.name), patch)
