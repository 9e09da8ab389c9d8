"""Reads why a pod is not running, in the words of the scheduler or the kubelet."""

import re
from datetime import datetime

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.controllers.framework.cluster import Failure

LONGEST_MESSAGE = 1000
"""In characters. Messages are copied into statuses and events, and Kubernetes allows far longer ones."""
CRASH_LOOP = "CrashLoopBackOff"
BACKOFF_RESET_S = 600
"""The kubelet forgets a container's earlier exits once it has run for this long."""

_STARTING = (None, "", "ContainerCreating", "PodInitializing")
_AFTER_THE_CAUSE = re.compile(r"(?<=\.) (not found|no new claims to deallocate|preemption: ).*", re.DOTALL)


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
