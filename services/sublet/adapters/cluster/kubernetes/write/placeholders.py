"""Writes, reads and deletes the Deployments of placeholder pods, which live in Sublet's own namespace."""

import hashlib
import re
from dataclasses import dataclass

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.adapters.cluster.kubernetes.http.paths import DEPLOYMENTS_PATH, deployment_path, deployments_path
from sublet.adapters.cluster.kubernetes.names import PLACEHOLDER, PLACEHOLDER_CLASS
from sublet.adapters.cluster.kubernetes.read.constraints import read_constraints, written_toleration
from sublet.adapters.cluster.kubernetes.read.requests import read_amounts
from sublet.api.policy import API_VERSION
from sublet.controllers.framework.cluster import PLACEHOLDER_PRIORITY, ClusterError, Placeholders, calls

_CLASS_PATH = f"/apis/scheduling.k8s.io/v1/priorityclasses/{PLACEHOLDER_CLASS}"
_DEFAULT_SCHEDULER = "default-scheduler"
_NEED_NO_LIMIT = ("cpu", "memory", "ephemeral-storage")


@dataclass(frozen=True)
class PlaceholderSettings:
    namespace: str
    image: str


DEFAULT_PLACEHOLDERS = PlaceholderSettings("default", "registry.k8s.io/pause:3.10")


async def keep_placeholders(
    connection: ApiConnection, call: calls.KeepPlaceholders, settings: PlaceholderSettings
) -> None:
    path = deployment_path(settings.namespace, _deployment_name(call.name))
    if call.wanted is None:
        await connection.if_found("DELETE", path)
        return
    if call.wanted.replicas:
        await _check_priority_class(connection)
    manifest = _manifest(call.wanted, settings)
    # Replace the whole object, since a patch would keep whatever someone else has added.
    if not (
        await connection.if_found("PUT", path, manifest)
        or await connection.if_found("POST", deployments_path(settings.namespace), manifest)
    ):
        raise ClusterError(f"There is no namespace {settings.namespace}: create it, or change --namespace.")


async def remove_all_placeholders(connection: ApiConnection) -> list[str]:
    """Delete the placeholders of every namespace, and return the `namespace/name` of each Deployment."""
    removed = []
    for each in (await connection.get(DEPLOYMENTS_PATH, labelSelector=PLACEHOLDER))["items"]:
        namespace, name = each["metadata"]["namespace"], each["metadata"]["name"]
        if read_placeholders(each, namespace):
            await connection.if_found("DELETE", deployment_path(namespace, name))
            removed.append(f"{namespace}/{name}")
    return removed


def read_placeholders(deployment: Json, namespace: str) -> Placeholders | None:
    """Return `None` unless this is one of Sublet's placeholder Deployments in this namespace."""
    metadata, spec = deployment["metadata"], deployment["spec"]["template"]["spec"]
    name = metadata.get("annotations", {}).get(PLACEHOLDER)
    if not name or (metadata["namespace"], metadata["name"]) != (namespace, _deployment_name(name)):
        return None
    constraints, scheduler = read_constraints(spec), spec["schedulerName"]
    return Placeholders(
        name=name,
        replicas=deployment["spec"]["replicas"],
        requests=tuple(sorted(read_amounts(spec["containers"][0]["resources"].get("requests")).items())),
        node_selector=tuple(sorted(constraints.node_selector.items())),
        tolerations=constraints.tolerations,
        scheduler_name=None if scheduler == _DEFAULT_SCHEDULER else scheduler,
        owner=next((owner["uid"] for owner in metadata.get("ownerReferences", ())), None),
    )


async def _check_priority_class(connection: ApiConnection) -> None:
    """Without the PriorityClass, Kubernetes would accept the Deployment and silently create no pod."""
    found = await connection.if_found("GET", _CLASS_PATH)
    if found is None or found["value"] != PLACEHOLDER_PRIORITY:
        raise ClusterError(
            f"Placeholders need the PriorityClass {PLACEHOLDER_CLASS} with the value {PLACEHOLDER_PRIORITY}. "
            "Install the chart, or create it as docs/how-to/run-without-helm.md shows."
        )


def _deployment_name(name: str) -> str:
    """The name must fit in a label's value. The digest tells apart names that are truncated alike."""
    readable = re.sub("[^a-z0-9]+", "-", name)[:30].strip("-")
    return f"placeholder-{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _manifest(wanted: Placeholders, settings: PlaceholderSettings) -> Json:
    name = _deployment_name(wanted.name)
    labels, annotations = {PLACEHOLDER: name}, {PLACEHOLDER: wanted.name}
    owner = {"apiVersion": API_VERSION, "kind": "Headroom", "name": wanted.name, "uid": wanted.owner}
    evictable = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": name,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [owner] if wanted.owner else [],
        },
        "spec": {
            "replicas": wanted.replicas,
            # A rolling update would boot a node for each pod that it adds.
            "strategy": {"type": "Recreate"},
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels, "annotations": annotations | evictable},
                "spec": _pod_spec(wanted, settings.image),
            },
        },
    }


def _pod_spec(wanted: Placeholders, image: str) -> Json:
    """Its requests keep each pod on a node of its own. Karpenter would ignore a pod that named a node."""
    requests = {name: f"{thousandths}m" for name, thousandths in wanted.requests}
    limits = {name: amount for name, amount in requests.items() if name not in _NEED_NO_LIMIT}
    return {
        "priorityClassName": PLACEHOLDER_CLASS,
        "terminationGracePeriodSeconds": 0,
        "schedulerName": wanted.scheduler_name,
        "nodeSelector": dict(wanted.node_selector),
        "tolerations": list(map(written_toleration, wanted.tolerations)),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # The user is the image's, or the one that OpenShift assigns.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "pause",
                "image": image,
                "resources": {"requests": requests, "limits": limits},
                "securityContext": {
                    "readOnlyRootFilesystem": True,
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
            }
        ],
    }
