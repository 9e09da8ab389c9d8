"""Evicts pods, and keeps the annotation that tells a tenant's own pod when that will be."""

import logging
import math
from http import HTTPStatus

from sublet.adapters.cluster.kubernetes.http import paths
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError
from sublet.adapters.cluster.kubernetes.names import DEADLINE
from sublet.adapters.cluster.kubernetes.read.own_pods import read_deadline
from sublet.adapters.cluster.kubernetes.write import job_tracking
from sublet.api.units import to_datetime
from sublet.controllers.framework.cluster import Evict

log = logging.getLogger("sublet.cluster")

_REJECTED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class BudgetRefusalError(Exception):
    """A disruption budget does not allow the eviction."""


async def evict(connection: ApiConnection, call: Evict, *, dry_run: bool = False) -> None:
    # With a grace period of 0, the pod object is deleted at once, while its processes still use the node.
    options = {"gracePeriodSeconds": max(1, math.ceil(call.grace_s)), "preconditions": {"uid": call.uid}}
    if dry_run:
        options["dryRun"] = ["All"]
    eviction: Json = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": call.namespace, "name": call.name},
        "deleteOptions": options,
    }
    path = paths.pod_path(call.namespace, call.name)
    try:
        await connection.request("POST", f"{path}/eviction", eviction)
    except StatusError as error:
        if not _by_budget(error):
            raise
        if not call.overrides_budget:
            raise BudgetRefusalError(str(error)) from error
        await connection.request("DELETE", path, options)


async def evict_own_pod(connection: ApiConnection, call: Evict, pod: Json) -> None:
    """One patch gives the pod its deadline and hides it from its Job.

    If the eviction then fails, the call is repeated. If it is called off instead, even after a crash, the
    pod has a deadline and no notice, and `deadline_patch` undoes both.
    """
    path, metadata = paths.pod_path(call.namespace, call.name), pod["metadata"]
    patch: Json = {}
    if name := job_tracking.tracking_job(pod):
        if not call.overrides_budget:
            await evict(connection, call, dry_run=True)
        job = await connection.if_found("GET", paths.job_path(call.namespace, name)) or {}
        patch = job_tracking.untracking(pod, job, may_be_deleted=call.overrides_budget)
    if patch or read_deadline(metadata.get("annotations", {})) != call.deadline:
        patch.setdefault("annotations", {})[DEADLINE] = _written(call.deadline)
        # With the version, a pod that has just ended keeps the finalizer, and so is counted.
        patch["resourceVersion"] = metadata["resourceVersion"]
        try:
            await connection.patch(path, {"metadata": patch})
        except StatusError as error:
            # A pod whose annotations are full, or that a policy keeps from changing, must go all the same.
            if error.code not in _REJECTED:
                raise
            log.warning("The eviction of pod %s/%s may cost a retry. %s", call.namespace, call.name, error)
            return await evict(connection, call)
    try:
        await evict(connection, call)
    except BudgetRefusalError:
        latest = await connection.get(path)
        if latest["metadata"]["uid"] == call.uid:
            await connection.patch(path, deadline_patch(latest, call.deadline))
        raise


def deadline_patch(pod: Json, deadline: int | None) -> Json:
    """The pod stays for now, so its Job must count it."""
    patch = job_tracking.tracking(pod) | {"resourceVersion": pod["metadata"]["resourceVersion"]}
    patch["annotations"][DEADLINE] = _written(deadline)
    return {"metadata": patch}


def _written(deadline: int | None) -> str | None:
    return None if deadline is None else f"{to_datetime(deadline):%Y-%m-%dT%H:%M:%SZ}"


def _by_budget(error: StatusError) -> bool:
    """Throttling answers 429 too, and any fault 500, so the code alone does not tell."""
    if error.code == HTTPStatus.TOO_MANY_REQUESTS:
        return bool(error.budget_causes)
    return error.code == HTTPStatus.INTERNAL_SERVER_ERROR and "PodDisruptionBudget" in str(error)
