"""Reads the few Kubernetes Events that report something which no status does. Other Events are dropped."""

import re

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.failures import is_storage_eviction, quoted
from sublet.adapters.cluster.kubernetes.read.objects import read_time
from sublet.controllers.framework.cluster import WarningEvent

EVENTS_PATH = "/api/v1/events"
WARNINGS_ONLY = "type=Warning,reason!=FailedScheduling,reason!=BackOff,reason!=Failed"
"""A field selector cannot list the wanted reasons, so it leaves out the most frequent of the others."""

_REASONS = {
    "Pod": {
        "FailedMount",
        "FailedMapVolume",
        "FailedAttachVolume",
        "FailedCreatePodSandBox",
        "NetworkNotReady",
        "Unhealthy",
    },
    "Job": {"FailedCreate"},
}
_LASTING = re.compile(
    r'(secret|configmap) "[^"]*" not found'
    r"|references non-existent (secret|config) key"
    r"|hostPath type check failed"
)


def read_warning(event: Json) -> WarningEvent | None:
    wanted = event.get("reason") in _REASONS.get(event["involvedObject"].get("kind"), ())
    return _read(event) if wanted else None


def read_storage_eviction(event: Json) -> WarningEvent | None:
    """A pod that exits 0 on SIGTERM has the phase Succeeded, so only this Event shows the eviction."""
    wanted = event["involvedObject"].get("kind") == "Pod" and is_storage_eviction(event)
    return _read(event) if wanted else None


def _read(event: Json) -> WarningEvent:
    about, message = event["involvedObject"], event.get("message", "")
    last_seen = (
        (event.get("series") or {}).get("lastObservedTime")
        or event.get("lastTimestamp")
        or event["metadata"]["creationTimestamp"]
    )
    return WarningEvent(
        kind=about["kind"],
        # Use the Event's own namespace, so that nobody can report on the pods of another team's namespace.
        namespace=event["metadata"]["namespace"],
        name=about.get("name", ""),
        uid=about.get("uid", ""),
        failure=quoted(event["reason"], message),
        at=read_time(last_seen),
        lasting=event["reason"] == "FailedMount" and _LASTING.search(message) is not None,
    )
