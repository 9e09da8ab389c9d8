"""The statuses and Events that the stand-in kubelet writes, in the real kubelet's form."""

from datetime import UTC, datetime

from sublet.adapters.cluster.kubernetes.http.connection import Json

POD_IP = "127.0.0.1"
"""Every pod shares this machine's network."""
MERGING_CONDITIONS = "application/strategic-merge-patch+json"


def pod_status(
    pod: Json,
    phase: str,
    state: Json,
    *,
    ready: bool = False,
    restarts: int = 0,
    last_state: Json | None = None,
) -> Json:
    """Build a pod's status, with this state for its first container."""
    first = pod["spec"]["containers"][0]
    container = {
        "name": first["name"],
        "image": first["image"],
        "imageID": "",
        "ready": ready,
        "restartCount": restarts,
        "state": state,
        "lastState": last_state or {},
    }
    readiness = [new_condition(kind, str(ready)) for kind in ("ContainersReady", "Ready")]
    return {
        "phase": phase,
        "podIP": POD_IP,
        "conditions": [new_condition("Initialized", "True"), *readiness],
        "containerStatuses": [container],
    }


def exited(code: int, reason: str, started_at: str, message: str = "") -> Json:
    end = {
        "exitCode": code,
        "reason": reason,
        "message": message,
        "startedAt": started_at,
        "finishedAt": now(),
    }
    return {"terminated": end}


def back_off(pod: Json) -> Json:
    metadata, container = pod["metadata"], pod["spec"]["containers"][0]["name"]
    which = f"container={container} pod={metadata['name']}_{metadata['namespace']}({metadata['uid']})"
    return {"waiting": {"reason": "CrashLoopBackOff", "message": f"back-off 10s restarting failed {which}"}}


def warning_event(pod: Json, reason: str, message: str) -> Json:
    about = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
    return {
        "metadata": {"generateName": f"{about['name']}."},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "kubelet", "host": pod["spec"]["nodeName"]},
        "count": 1,
        "firstTimestamp": now(),
        "lastTimestamp": now(),
    }


def new_condition(kind: str, status: str) -> Json:
    return {"type": kind, "status": status, "lastTransitionTime": now()}


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
