"""Parses Kubernetes' JSON into the port's nodes, pods, workloads, disruption budgets and policy objects."""

import hashlib
from datetime import datetime

import orjson

from sublet.adapters.cluster.kubernetes import names
from sublet.adapters.cluster.kubernetes.deployments.strategy import rolls_safely
from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read import constraints, failures
from sublet.adapters.cluster.kubernetes.read.own_pods import read_deadline, read_wishes
from sublet.adapters.cluster.kubernetes.read.profiles import MIRROR_POD, read_own_constraints, read_profile
from sublet.adapters.cluster.kubernetes.read.requests import pod_requests, read_amounts
from sublet.api.envelope import is_traceparent
from sublet.api.units import LONGEST_NAME
from sublet.controllers.framework.cluster import (
    PROGRESS_DEADLINE_S,
    BlockingBudget,
    Deployment,
    Failure,
    Node,
    Pod,
    PodRejection,
    PolicyObject,
    Template,
)
from sublet.controllers.framework.constraints import Taint

TEMPLATE_HASH = "pod-template-hash"


def read_node(node: Json) -> Node:
    metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
    ready = condition(status, "Ready")
    changed_at = read_time(ready.get("lastTransitionTime") or metadata["creationTimestamp"])
    is_up = ready.get("status") == "True"
    return Node(
        name=metadata["name"],
        allocatable=read_amounts(status.get("allocatable")),
        labels=metadata.get("labels", {}),
        taints=tuple(
            Taint(taint["key"], taint.get("value", ""), taint["effect"])
            for taint in spec.get("taints", ())
            if taint["effect"] != "PreferNoSchedule" and taint["key"] not in constraints.CONDITION_TAINTS
        ),
        cordoned=spec.get("unschedulable", False),
        down_since=None if is_up else changed_at,
        up_since=changed_at if is_up else 0,
    )


def read_pod(
    pod: Json,
    home: str | None = None,
    evictions: failures.StorageEvictions = lambda metadata: None,
    system: frozenset[str] = names.SYSTEM_NAMESPACES,
) -> Pod | None:
    """Only a pod in Sublet's namespace `home` can be a placeholder, whatever its annotations claim."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    annotations = metadata.get("annotations", {})
    containers = [*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ())]
    placeholder = annotations.get(names.PLACEHOLDER) if metadata["namespace"] == home else None
    job = _owning_job(metadata)
    deployment = None if placeholder else owning_deployment(metadata)
    node, deleted_at = spec.get("nodeName"), metadata.get("deletionTimestamp")
    ending = None
    if status.get("phase") in failures.ENDED_PHASES:
        if not (job or deployment) or not (
            ending := failures.read_exit(pod, evictions, is_job=job is not None)
        ):
            return None
        if deployment:
            deleted_at = condition(status, "Ready").get("lastTransitionTime") or metadata["creationTimestamp"]
    scheduled = condition(status, "PodScheduled")
    unschedulable = not node and scheduled.get("reason") == "Unschedulable"
    if ending:
        failure = ending.failure
    else:
        failure = failures.scheduling_failure(scheduled) if unschedulable else failures.container_failure(pod)
    wishes = read_wishes(metadata, controller_of(metadata))
    is_system = metadata["namespace"] in system
    # A pod's author can write these too, and they go into events.
    seat, traceparent = annotations.get(names.SEAT, ""), annotations.get(names.TRACEPARENT) or ""
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        requests=pod_requests(spec, status),
        deployment=deployment,
        node=node,
        gated=has_gate(spec),
        ready=not ending and _is_ready(status, is_job=job is not None),
        unschedulable=unschedulable,
        killed_at=read_time(deleted_at) if deleted_at else None,
        seat=seat if 0 < len(seat) <= LONGEST_NAME else None,
        traceparent=traceparent if is_traceparent(traceparent) else None,
        draining=names.LEAVING in annotations,
        protects_node=names.ANCHORED in annotations,
        service_account=_service_account(spec),
        grace_s=spec.get("terminationGracePeriodSeconds", 30),
        oom_at=failures.last_oom_at(containers),
        template=annotations[names.TEMPLATE] if job else None,
        job=job,
        ended=ending.outcome if ending else None,
        revision=annotations.get(names.REVISION) if job else metadata.get("labels", {}).get(TEMPLATE_HASH),
        resident=_is_resident(metadata),
        address=status.get("podIP"),
        profile=read_profile(pod, _workload(metadata), wishes, in_system_namespace=is_system),
        placeholder=placeholder,
        plain_version=metadata.get("resourceVersion") if _is_plain(spec, annotations) else None,
        failure=failure,
        crashed=not (ending or deleted_at) and failures.has_crashed(pod),
        created_at=read_time(created) if (created := metadata.get("creationTimestamp")) else 0,
        started_at=_started_at(containers),
        deadline=read_deadline(annotations),
        has_other_gates=bool(other_gates(spec)),
    )


def read_rejection(pod: Json) -> PodRejection | None:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    if status.get("reason") != "OutOfpods" or "nodeName" not in spec:
        return None
    return PodRejection(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        node=spec["nodeName"],
        at=read_time(status.get("startTime") or metadata["creationTimestamp"]),
        requests=pod_requests(spec),
        constraints=read_own_constraints(pod),
        resident=_is_resident(metadata),
    )


def read_deployment(deployment: Json) -> Deployment:
    metadata, spec, status = deployment["metadata"], deployment["spec"], deployment.get("status", {})
    template, labels = spec["template"]["spec"], metadata.get("labels", {})
    by_webhook, in_template = labels.get(names.GATED_BY) == "webhook", has_gate(template)
    return Deployment(
        namespace=metadata["namespace"],
        name=metadata["name"],
        replicas=spec.get("replicas", 1),
        requests=pod_requests(template),
        constraints=constraints.worker_constraints(template),
        gated=by_webhook or in_template,
        gated_by="template" if not by_webhook else "both" if in_template else "webhook",
        paused_for_gate=names.PAUSED_FOR_GATE in labels,
        rolls_safely=rolls_safely(deployment),
        recorded_workers=recorded_workers(deployment),
        # Pods of an older template remain. An unobserved generation is no sign: scaling also causes one.
        rolling=status.get("replicas", 0) > status.get("updatedReplicas", 0),
        service_account=_service_account(template),
        paused=spec.get("paused", False),
        released=names.RELEASED in labels,
        failure=_creation_failure(status),
        progress_deadline_s=spec.get("progressDeadlineSeconds", PROGRESS_DEADLINE_S),
    )


def recorded_workers(deployment: Json) -> int | None:
    count = deployment["metadata"].get("labels", {}).get(names.WORKERS, "")
    # Sublet never writes a longer value, and a larger number would not fit in a message.
    return int(count) if count.isdecimal() and len(count) <= len(str(2**31)) else None


def read_template(template: Json) -> Template:
    metadata, spec = template["metadata"], template["template"]["spec"]
    return Template(
        namespace=metadata["namespace"],
        name=metadata["name"],
        requests=pod_requests(spec),
        constraints=constraints.worker_constraints(spec),
        service_account=_service_account(spec),
        revision=template_revision(template["template"]),
    )


def template_revision(template: Json) -> str:
    return hashlib.sha256(orjson.dumps(template, option=orjson.OPT_SORT_KEYS)).hexdigest()[:10]


def read_resource(resource: Json, system: frozenset[str] = names.SYSTEM_NAMESPACES) -> PolicyObject:
    """Leaves out the figures in the status, so that Sublet's own status writes do not count as changes."""
    metadata = resource["metadata"]
    return PolicyObject(
        kind=resource["kind"],
        namespace=metadata.get("namespace", ""),
        name=metadata["name"],
        uid=metadata["uid"],
        generation=metadata["generation"],
        spec=resource.get("spec", {}),
        bound_to=tuple(resource.get("status", {}).get("namespaces", ())),
        in_system_namespace=metadata.get("namespace") in system,
        created_at=read_time(created) if (created := metadata.get("creationTimestamp")) else 0,
    )


def read_budget(budget: Json) -> BlockingBudget | None:
    """Return `None` for a budget that allows an eviction once its pods are healthy, or selects no pod."""
    metadata, spec, status = budget["metadata"], budget.get("spec", {}), budget.get("status", {})
    allows_none = (
        spec.get("maxUnavailable") in (0, "0%")
        or spec.get("minAvailable") == "100%"
        or 0 < status.get("expectedPods", 0) <= status.get("desiredHealthy", 0)
    )
    if not allows_none or "selector" not in spec:
        return None
    return BlockingBudget(
        metadata["namespace"], metadata["name"], constraints.read_selector(spec["selector"])
    )


def has_gate(spec: Json) -> bool:
    return {"name": names.GATE} in spec.get("schedulingGates", ())


def other_gates(spec: Json) -> list[Json]:
    return [gate for gate in spec.get("schedulingGates", ()) if gate["name"] != names.GATE]


def gates_with_own(spec: Json) -> list[Json]:
    return [*other_gates(spec), {"name": names.GATE}]


def condition(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions") or () if each["type"] == kind), {})


def controller_of(metadata: Json) -> Json:
    return next((owner for owner in metadata.get("ownerReferences", ()) if owner.get("controller")), {})


def read_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _is_ready(status: Json, *, is_job: bool) -> bool:
    """A Job works on its task from the moment that it runs, whatever its readiness probe says."""
    return status.get("phase") == "Running" if is_job else condition(status, "Ready").get("status") == "True"


def _started_at(containers: list[Json]) -> float | None:
    """A container that could not be started has an exit too. Times in UTC sort as their text does."""
    starts = [
        run["startedAt"]
        for each in containers
        for state in ("state", "lastState")
        for run in each.get(state, {}).values()
        if run.get("startedAt") and run.get("reason") != "StartError"
    ]
    return read_time(min(starts)) if starts else None


def _creation_failure(status: Json) -> Failure | None:
    """Why a Deployment cannot create its pods, or even its ReplicaSet."""
    for kind, reason in (("ReplicaFailure", "FailedCreate"), ("Progressing", "ReplicaSetCreateError")):
        if (found := condition(status, kind)).get("reason") == reason:
            return failures.quoted(reason, found.get("message", ""))
    return None


def _is_plain(spec: Json, annotations: Json) -> bool:
    """Whether the pod is gated and has none of the fields that `admission_patch` has to merge with."""
    return has_gate(spec) and not (
        other_gates(spec)
        or constraints.node_terms(spec)
        or constraints.node_preferences(spec)
        or constraints.place_depends_on_others(spec)
        or names.DELETION_COST in annotations
    )


def _service_account(spec: Json) -> str:
    return spec.get("serviceAccountName") or "default"


def _is_resident(metadata: Json) -> bool:
    annotations = metadata.get("annotations", {})
    return (
        controller_of(metadata).get("kind") == "DaemonSet"
        or MIRROR_POD in annotations
        or annotations.get(names.RESIDENT) == "true"
    )


def _workload(metadata: Json) -> str | None:
    if deployment := owning_deployment(metadata):
        return f"Deployment/{deployment}"
    return f"{owner['kind']}/{owner['name']}" if (owner := controller_of(metadata)) else None


def _owning_job(metadata: Json) -> str | None:
    """Return the name of the pod's Job, if Sublet created that Job."""
    owner = controller_of(metadata)
    is_sublets = owner.get("kind") == "Job" and names.TEMPLATE in metadata.get("annotations", {})
    return owner["name"] if is_sublets else None


def owning_deployment(metadata: Json) -> str | None:
    """Derive the owner from the ReplicaSet's name, `<deployment>-<hash>`, which saves a lookup."""
    owner = controller_of(metadata)
    if owner.get("kind") != "ReplicaSet":
        return None
    name, _, suffix = owner["name"].rpartition("-")
    return name if suffix == metadata.get("labels", {}).get(TEMPLATE_HASH) else None
