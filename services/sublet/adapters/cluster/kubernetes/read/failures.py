"""Reads why a pod is not running or how it ended, in the words of the scheduler or the kubelet."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Literal, NamedTuple

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.controllers.framework.cluster import Failure

LONGEST_MESSAGE = 1000
"""In characters. Messages are copied into statuses and events, and Kubernetes allows far longer ones."""
CRASH_LOOP = "CrashLoopBackOff"
BACKOFF_RESET_S = 600
"""The kubelet forgets a container's earlier exits once it has run for this long."""

_STARTING = (None, "", "ContainerCreating", "PodInitializing")
_AFTER_THE_CAUSE = re.compile(r"(?<=\.) (not found|no new claims to deallocate|preemption: ).*", re.DOTALL)
ENDED_PHASES = ("Succeeded", "Failed")

Outcome = Literal["succeeded", "failed", "oom"]
StorageEvictions = Callable[[Json], Failure | None]
"""Takes a pod's metadata, and returns the kubelet's Event if it evicted the pod for its storage limit."""


def quoted(reason: str, message: str) -> Failure:
    message = message.strip()
    if len(message) > LONGEST_MESSAGE:
        message = f"{message[: LONGEST_MESSAGE - 3]}..."
    return Failure(reason, message)


def scheduling_failure(scheduled: Json) -> Failure:
    """Leaves out what the scheduler's plugins add about why preemption would not help."""
    return quoted(scheduled["reason"], _AFTER_THE_CAUSE.sub("", scheduled.get("message", "")))


def container_failure(pod: Json) -> Failure | None:
    """Return the failure of the first container, in start order, that cannot start or keeps crashing."""
    status = pod.get("status", {})
    for kind in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(kind, ()):
            state, last_end = container.get("state", {}), container.get("lastState", {}).get("terminated")
            reason = state.get("waiting", {}).get("reason")
            if reason == CRASH_LOOP and last_end:
                return _crash_loop(container["name"], last_end)
            if reason not in _STARTING:
                return quoted(reason, state["waiting"].get("message", ""))
            # The kubelet may show the exit itself, and not `CrashLoopBackOff`, for much of the backoff.
            end = state.get("terminated", {})
            is_done = kind == "initContainerStatuses" and not end.get("exitCode")
            was_stopped = "deletionTimestamp" in pod["metadata"]
            if last_end and not (is_done or was_stopped) and _is_soon_after(end, last_end):
                return _crash_loop(container["name"], end)
    return None


def has_crashed(pod: Json) -> bool:
    """The main container is the first in the spec. The statuses are sorted by name."""
    spec = pod["spec"]
    for container in pod.get("status", {}).get("containerStatuses", ()):
        state = container.get("state", {})
        exited = "terminated" in state or ("waiting" in state and container.get("lastState"))
        if exited and container["name"] == spec["containers"][0]["name"]:
            return bool(spec.get("restartPolicy") != "Never")
    return False


def failure_of_exit(container: str, end: Json) -> Failure:
    """The failure's `output` is the end of the termination message, which may be the end of the log."""
    reason, output = end.get("reason", "Error"), end.get("message", "").strip()
    if len(output) > LONGEST_MESSAGE:
        output = f"...{output[3 - LONGEST_MESSAGE :]}"
    message = f"Container {container} ended with exit code {end.get('exitCode')} ({reason})."
    return Failure(reason, message, output)


def _crash_loop(container: str, end: Json) -> Failure:
    failure = failure_of_exit(container, end)
    if failure.reason == "StartError":
        # The program never ran, so these are the container runtime's words.
        return quoted(CRASH_LOOP, f"{failure.message} {failure.output}")
    return Failure(CRASH_LOOP, failure.message)


def _is_soon_after(end: Json, earlier: Json) -> bool:
    if not (end.get("finishedAt") and earlier.get("finishedAt")):
        return False
    apart = datetime.fromisoformat(end["finishedAt"]) - datetime.fromisoformat(earlier["finishedAt"])
    return apart.total_seconds() < BACKOFF_RESET_S


class PodExit(NamedTuple):
    outcome: Outcome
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
    conditions = {each["type"]: each["status"] for each in status.get("conditions") or ()}
    # Even exit code 0 may only mean that the container obeyed SIGTERM.
    if "deletionTimestamp" in pod["metadata"] or conditions.get("DisruptionTarget") == "True":
        return None
    # A pod that exceeded its own storage limit or deadline would do so again, so this counts as an attempt.
    if is_storage_eviction(status):
        return PodExit("failed", quoted(status["reason"], status["message"]))
    if failure := evictions(pod["metadata"]):
        return PodExit("failed", failure)
    if not is_job:
        return None
    if status.get("reason") == "DeadlineExceeded":
        return PodExit("failed", quoted(status["reason"], status.get("message", "")))
    # The pod has a reason only if Kubernetes ended or rejected it.
    if status.get("reason"):
        return None
    return PodExit("succeeded") if status["phase"] == "Succeeded" else _failed_container(pod)


def read_outcome(pod: Json, evictions: StorageEvictions) -> tuple[str, Outcome] | None:
    """Return the UID and the outcome of any pod that has ended by itself."""
    has_ended = pod.get("status", {}).get("phase") in ENDED_PHASES
    ending = read_exit(pod, evictions, is_job=True) if has_ended else None
    return (pod["metadata"]["uid"], ending.outcome) if ending else None


def is_storage_eviction(status_or_event: Json) -> bool:
    """Whether a pod exceeded its storage limit. Node pressure has the same reason, but names the node."""
    message = status_or_event.get("message", "")
    return status_or_event.get("reason") == "Evicted" and "limit" in message and "The node " not in message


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
