"""Writes what kubectl shows to people: the status of Sublet's custom resources, and Kubernetes Events."""

import secrets
import time

import orjson

from sublet.adapters.cluster.kubernetes.http import paths
from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json
from sublet.api.policy import API_VERSION
from sublet.api.units import format_time
from sublet.controllers.framework.cluster import PostEvent, WriteStatus

_API_VERSIONS = {"Node": "v1", "Pod": "v1", "PodTemplate": "v1", "Deployment": "apps/v1"}
_TARGET_PATHS = {"Deployment": paths.deployment_path, "PodTemplate": paths.template_path}
_LONGEST_PREFIX = 230


async def report(connection: ApiConnection, call: WriteStatus | PostEvent) -> None:
    if isinstance(call, WriteStatus):
        # A merge patch would leave behind the amounts that the new status no longer names.
        patch = [{"op": "add", "path": "/status", "value": orjson.loads(call.status)}]
        await connection.patch(f"{paths.resource_path(call.kind, call.namespace, call.name)}/status", patch)
    else:
        uid = call.uid or None
        # `kubectl describe` shows only the Events that name their object's UID.
        if not uid and (path := _TARGET_PATHS.get(call.kind)):
            uid = (await connection.get(path(call.namespace, call.name)))["metadata"]["uid"]
        # kubectl looks in the namespace `default` for the Events of a cluster-scoped object.
        await connection.request("POST", paths.events_path(call.namespace or "default"), _event(call, uid))


def _event(call: PostEvent, uid: str | None) -> Json:
    now = format_time(time.time())
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{call.name[:_LONGEST_PREFIX].rstrip('.-')}.{secrets.token_hex(8)}"},
        "involvedObject": {
            "apiVersion": _API_VERSIONS.get(call.kind, API_VERSION),
            "kind": call.kind,
            "namespace": call.namespace,
            "name": call.name,
            "uid": uid,
        },
        "type": "Warning" if call.warning else "Normal",
        "reason": call.reason,
        "message": call.message,
        "source": {"component": "sublet"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
