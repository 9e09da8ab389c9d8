"""Why a real kubelet could not start a pod, and the status and Events in which it would say so.

`tests/adapters/cluster/test_kubelet.py` compares these with the real kubelet's.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus

from loadtest.stack.kubelet.statuses import back_off, exited, now, pod_status
from loadtest.stack.manifests import ALWAYS_FAILS, MISSING_IMAGE, RUNS
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, StatusError


@dataclass(frozen=True)
class FailedStart:
    status: Json
    warnings: list[tuple[str, str]] = field(default_factory=list)
    """The reason and message of each Event."""


async def failed_start(connection: ApiConnection, pod: Json) -> FailedStart | None:
    """Return why the first container cannot start, if it cannot. The checks are in a kubelet's order."""
    container = pod["spec"]["containers"][0]

    def waiting(reason: str, message: str | None = None) -> Json:
        return pod_status(pod, "Pending", {"waiting": {"reason": reason, "message": message}})

    for volume, secret in _mounted_secrets(pod["spec"]):
        if not await _exists(connection, pod, secret):
            message = f'MountVolume.SetUp failed for volume "{volume}" : secret "{secret}" not found'
            return FailedStart(waiting("ContainerCreating"), [("FailedMount", message)])
    if container["image"] == MISSING_IMAGE:
        cause = f'failed to pull and unpack image "{MISSING_IMAGE}": not found'
        message = f'Back-off pulling image "{MISSING_IMAGE}": ErrImagePull: {cause}'
        warning = ("Failed", f'Failed to pull image "{MISSING_IMAGE}": {cause}')
        return FailedStart(waiting("ImagePullBackOff", message), [warning])
    for secret in _secrets_in_environment(container):
        if not await _exists(connection, pod, secret):
            message = f'secret "{secret}" not found'
            warning = ("Failed", f"Error: {message}")
            return FailedStart(waiting("CreateContainerConfigError", message), [warning])
    if RUNS in pod["metadata"].get("annotations", {}):
        return None
    if container.get("command") == ALWAYS_FAILS:
        return FailedStart(_crashed(pod))
    if is_never_ready(container):
        status = pod_status(pod, "Running", {"running": {"startedAt": now()}}, ready=False)
        return FailedStart(status, [("Unhealthy", "Readiness probe failed: ")])
    return None


def is_never_ready(container: Json) -> bool:
    """No probe is run. One whose command is `false` fails, and any other passes."""
    return bool(container.get("readinessProbe", {}).get("exec", {}).get("command") == ALWAYS_FAILS)


def _crashed(pod: Json) -> Json:
    end = exited(1, "Error", now())
    if pod["spec"]["restartPolicy"] == "Never":
        return pod_status(pod, "Failed", end)
    return pod_status(pod, "Running", back_off(pod), restarts=1, last_state=end)


def _mounted_secrets(spec: Json) -> Iterator[tuple[str, str]]:
    """A kubelet sets up only the volumes that a container mounts."""
    mounted = {each["name"] for each in spec["containers"][0].get("volumeMounts", ())}
    for volume in spec.get("volumes", ()):
        if volume["name"] in mounted and (secret := volume.get("secret")) and not secret.get("optional"):
            yield volume["name"], secret["secretName"]


def _secrets_in_environment(container: Json) -> list[str]:
    references = [
        *(each.get("secretRef") for each in container.get("envFrom", ())),
        *(each.get("valueFrom", {}).get("secretKeyRef") for each in container.get("env", ())),
    ]
    return [each["name"] for each in references if each and not each.get("optional")]


async def _exists(connection: ApiConnection, pod: Json, secret: str) -> bool:
    try:
        await connection.request("GET", f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets/{secret}")
    except StatusError as error:
        if error.code == HTTPStatus.NOT_FOUND:
            return False
        raise
    return True
