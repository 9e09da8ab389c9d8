"""Builds the manifest of a task's Job, or of a probe Job, whose gated pod shows what admission does to it."""

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import REVISION, SEAT, TEMPLATE, TRACEPARENT
from sublet.adapters.cluster.kubernetes.read.constraints import REQUIRED
from sublet.adapters.cluster.kubernetes.read.objects import gates_with_own, other_gates, template_revision
from sublet.adapters.cluster.kubernetes.write.admission import narrowed_terms, widened_tolerations
from sublet.adapters.cluster.kubernetes.write.node_protection import protection_annotations
from sublet.controllers.framework.cluster import CreateJob, CreateProbe

KEEP_ENDED_S = 24 * 3600
"""Sublet deletes a Job as soon as it has the outcome. This TTL cleans up the Jobs that Sublet misses."""
PROBE_DEADLINE_S = 24 * 3600
"""A probe's pod never runs, so nothing else would end one that is left when Sublet is uninstalled."""


def job_manifest(call: CreateJob | CreateProbe, template: Json) -> Json:
    metadata, own = template.get("metadata", {}), template["spec"]
    annotations = metadata.get("annotations", {})
    marks = {TEMPLATE: call.template, REVISION: template_revision(template)}
    limits = {}
    if isinstance(call, CreateProbe):
        limits = {"activeDeadlineSeconds": PROBE_DEADLINE_S}
        spec = own | {"restartPolicy": "Never", "schedulingGates": gates_with_own(own)}
    else:
        spec = _pod_spec(call, own)
        annotations = annotations | protection_annotations(annotations)
        marks[SEAT] = call.seat
        if call.traceparent:
            marks[TRACEPARENT] = call.traceparent
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": call.namespace, "name": call.name, "annotations": marks},
        "spec": {
            # The ledger decides on retries, and may send one to another pool.
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": KEEP_ENDED_S,
            **limits,
            "template": {"metadata": metadata | {"annotations": annotations | marks}, "spec": spec},
        },
    }


def _pod_spec(call: CreateJob, own: Json) -> Json:
    spec = own | {"restartPolicy": "Never", "schedulingGates": other_gates(own)}
    spec["tolerations"] = widened_tolerations(call, own)
    for kind in ("containers", "initContainers"):
        spec[kind] = [_container(each, dict(call.environment)) for each in own.get(kind, ())]
    if terms := narrowed_terms(call, own):
        affinity = own.get("affinity", {})
        to_nodes = affinity.get("nodeAffinity", {}) | {REQUIRED: {"nodeSelectorTerms": terms}}
        spec["affinity"] = affinity | {"nodeAffinity": to_nodes}
    return spec


def _container(container: Json, environment: dict[str, str]) -> Json:
    # Unescaped, a payload of `$(PASSWORD)` would be given the value of that variable.
    ours = [{"name": name, "value": value.replace("$", "$$")} for name, value in environment.items()]
    # The template's variables come last, so that they can refer to Sublet's.
    theirs = [each for each in container.get("env", ()) if each["name"] not in environment]
    # The Job is deleted with its log, so the end of a failed container's log must be in the pod's status.
    return container | {"env": [*ours, *theirs], "terminationMessagePolicy": "FallbackToLogsOnError"}
