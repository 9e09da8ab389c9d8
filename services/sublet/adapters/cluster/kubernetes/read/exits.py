"""Reads from a pod's status how the pod, or one of its containers, exited."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.failures import failure_of_exit, quoted
from sublet.controllers.framework.cluster import Failure

ENDED_PHASES = ("Succeeded", "Failed")

StorageEvictions = Callable[[Json], Failure | None]
"""Takes a pod's metadata, and returns the kubelet's Event if it evicted the pod for its storage limit."""


class PodExit(NamedTuple):
    outcome: Literal["succeeded", "failed", "oom"]
    failure: Failure | None = None


def last_oom_at(containers: Iterable[Json]) -> float | None:
    ends = (
        each.get(state, {}).get("terminated", {}) for each in containers for state in ("state", "lastState")
    )
    times = (end.get("finishedAt") for end in ends if end.get("reason") == "OOMKilled")
    return max((datetime.fromisoformat(time).timestamp() for time in times if time), default=None)


def read_exit(pod: Json, evictions: StorageEvictions, *, is_job: bool) -> PodExit | None:
    """Read an ended pod. Return `None` if it was disrupted, since its exit then says nothing of its tasks."""
    status = pod["status"]
    # Even exit code 0 may only mean that the container obeyed SIGTERM.
    if "deletionTimestamp" in pod["metadata"] or _is_disruption_target(status):
        return None
    # A pod that exceeded its own storage limit or deadline would do so again, so this counts as an attempt.
    if failure := _storage_failure(pod, evictions):
        return PodExit("failed", failure)
    if not is_job:
        return None
    if status.get("reason") == "DeadlineExceeded":
        return PodExit("failed", quoted(status["reason"], status.get("message", "")))
    # The pod has a reason only if Kubernetes ended or rejected it.
    if status.get("reason"):
        return None
    return PodExit("succeeded") if status["phase"] == "Succeeded" else _failed_container(pod)


def _storage_failure(pod: Json, evictions: StorageEvictions) -> Failure | None:
    """Return the kubelet's message if it evicted the pod for exceeding the pod's own storage limit."""
    if is_storage_eviction(status := pod["status"]):
        return quoted(status["reason"], status["message"])
    return evictions(pod["metadata"])


def is_storage_eviction(status_or_event: Json) -> bool:
    """An eviction under node pressure has the same reason, but its message begins with the node."""
    message = status_or_event.get("message", "")
    return status_or_event.get("reason") == "Evicted" and "limit" in message and "The node " not in message


def _is_disruption_target(status: Json) -> bool:
    conditions = status.get("conditions") or ()
    return any(each["type"] == "DisruptionTarget" and each["status"] == "True" for each in conditions)


def _failed_container(pod: Json) -> PodExit:
    """Find the container at fault. Sidecars rank last, as the kubelet stops them after the others exit."""
    status, initial = pod["status"], pod["spec"].get("initContainers", ())
    sidecars = {each["name"] for each in initial if each.get("restartPolicy") == "Always"}
    ends = [
        (each["name"], end)
        for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        if (end := each.get("state", {}).get("terminated"))
        and (end.get("exitCode") or end.get("reason") == "OOMKilled")
    ]
    if not ends:
        return PodExit("failed")
    name, end = min(ends, key=lambda each: (each[1].get("reason") != "OOMKilled", each[0] in sidecars))
    failure = failure_of_exit(name, end)
    return PodExit("oom" if failure.reason == "OOMKilled" else "failed", failure)
