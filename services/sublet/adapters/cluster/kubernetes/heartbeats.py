"""Heartbeat Leases, through which Sublet's processes learn of each other without Kafka.

Each failsafe renews its own Lease. The webhook reads the Leases to know that some process would lift a gate,
and the other failsafes read them to know whether an actuator is making decisions.
"""

from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from sublet.adapters.cluster.kubernetes.http.connection import ApiConnection, Json, ignoring
from sublet.adapters.cluster.kubernetes.http.paths import leases_path
from sublet.adapters.cluster.kubernetes.names import DECIDED_AT, HEARTBEAT, SEEN_BY_WEBHOOK

RENEW_EVERY_S = 5
EXPIRES_AFTER_S = 20


class Heartbeat(NamedTuple):
    name: str
    installation: str
    renewed_at: float
    decided_at: float

    def is_alive(self, time: float) -> bool:
        return time < self.renewed_at + EXPIRES_AFTER_S


async def renew(connection: ApiConnection, namespace: str, heartbeat: Heartbeat) -> bool:
    """Create or renew the Lease, and return whether the request passed through the webhook."""
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": heartbeat.name,
            "labels": {HEARTBEAT: heartbeat.installation},
            "annotations": {DECIDED_AT: _micro_time(heartbeat.decided_at)},
        },
        "spec": {"renewTime": _micro_time(heartbeat.renewed_at), "leaseDurationSeconds": EXPIRES_AFTER_S},
    }
    stored = None
    with ignoring(HTTPStatus.NOT_FOUND):
        stored = await connection.patch(f"{leases_path(namespace)}/{heartbeat.name}", lease)
    stored = stored or await connection.request("POST", leases_path(namespace), lease)
    return bool(stored["metadata"]["annotations"].get(SEEN_BY_WEBHOOK) == stored["spec"]["renewTime"])


async def heartbeats_in(connection: ApiConnection, namespace: str) -> list[Heartbeat]:
    listed = await connection.get(leases_path(namespace), labelSelector=HEARTBEAT)
    return [read_heartbeat(lease) for lease in listed["items"]]


def read_heartbeat(lease: Json) -> Heartbeat:
    return Heartbeat(
        name=lease["metadata"]["name"],
        installation=lease["metadata"]["labels"][HEARTBEAT],
        renewed_at=_seconds(lease["spec"].get("renewTime", "")),
        decided_at=_seconds(lease["metadata"].get("annotations", {}).get(DECIDED_AT, "")),
    )


async def remove_heartbeat(connection: ApiConnection, namespace: str, name: str) -> None:
    await connection.if_found("DELETE", f"{leases_path(namespace)}/{name}")


def _micro_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _seconds(text: str) -> float:
    """A malformed time counts as long ago."""
    with suppress(ValueError):
        return datetime.fromisoformat(text).timestamp()
    return 0
