"""Hides an eviction from the pod's Job, so that it counts as neither a failure nor a completion.

The Job controller counts only pods that have its finalizer, and removes that itself when it suspends a Job. A
`FailJob` rule is the exception, since it is applied to every pod that the Job selects. So a pod of a Job with
such a rule also loses a label, and the controller then releases it.
"""

from contextlib import suppress

import orjson

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.names import UNTRACKED
from sublet.adapters.cluster.kubernetes.read.objects import controller_of

JOB_TRACKING = "batch.kubernetes.io/job-tracking"


def tracking_job(pod: Json) -> str | None:
    """Return the name of the Job that would count the pod's end."""
    owner, is_tracked = controller_of(pod["metadata"]), JOB_TRACKING in pod["metadata"].get("finalizers", ())
    return owner["name"] if is_tracked and owner.get("kind") == "Job" else None


def untracking(pod: Json, job: Json, *, may_be_deleted: bool) -> Json:
    """Return a merge patch of the pod's metadata. Its annotation keeps what `tracking` needs to undo it."""
    metadata, spec = pod["metadata"], job.get("spec", {})
    labels = metadata.get("labels", {})
    removed = {}
    if _may_fail(spec, has_condition=not may_be_deleted):
        removed = {key: labels[key] for key in _required_labels(spec["selector"])[:1] if key in labels}
    return {
        "finalizers": [each for each in metadata["finalizers"] if each != JOB_TRACKING],
        "labels": dict.fromkeys(removed),
        "annotations": {UNTRACKED: orjson.dumps(removed).decode()},
    }


def tracking(pod: Json) -> Json:
    """Undo `untracking`, if it was done. A Job adopts a pod that it has released once the label is back."""
    metadata = pod["metadata"]
    if UNTRACKED not in metadata.get("annotations", {}) or "deletionTimestamp" in metadata:
        return {"annotations": {}}
    patch = {
        "finalizers": list(dict.fromkeys([*metadata.get("finalizers", ()), JOB_TRACKING])),
        "annotations": {UNTRACKED: None},
    }
    with suppress(ValueError, AttributeError):
        # Only what the pod lacks is put back, so a tenant cannot have Sublet overwrite a label.
        removed = orjson.loads(metadata["annotations"][UNTRACKED]).items()
        patch["labels"] = {key: value for key, value in removed if key not in metadata.get("labels", {})}
    return patch


def _may_fail(spec: Json, *, has_condition: bool) -> bool:
    """The first rule that matches decides. Any exit code is possible, and a deletion adds no condition."""
    for rule in spec.get("podFailurePolicy", {}).get("rules", ()):
        if rule["action"] == "FailJob":
            return True
        if has_condition and {"type": "DisruptionTarget", "status": "True"} in (
            rule.get("onPodConditions") or ()
        ):
            return False
    return False


def _required_labels(selector: Json) -> list[str]:
    expressions = selector.get("matchExpressions", ())
    return [
        *selector.get("matchLabels", {}),
        *(each["key"] for each in expressions if each["operator"] in ("In", "Exists")),
    ]
