"""A cluster as Sublet knows it: `sights` come from it, and `calls` go to it."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from sublet.controllers.framework.cluster.calls import (
    Admit,
    Anchor,
    Answer,
    Call,
    CreateJob,
    CreateProbe,
    DeleteJob,
    Drain,
    DropOutdated,
    Evict,
    HandBack,
    InstallGate,
    KeepPlaceholders,
    Lock,
    PostEvent,
    RetryPods,
    Scale,
    TaintFull,
    WriteStatus,
)
from sublet.controllers.framework.cluster.objects import (
    PLACEHOLDER_PRIORITY,
    PROGRESS_DEADLINE_S,
    SYSTEM_CRITICAL,
    Budget,
    Deployment,
    Failure,
    Node,
    Placeholders,
    Pod,
    Profile,
    Rejection,
    Resource,
    Sample,
    Sight,
    Template,
    Usage,
    VolumeClaim,
    WarningEvent,
)

__all__ = [
    "PLACEHOLDER_PRIORITY",
    "PROGRESS_DEADLINE_S",
    "SYSTEM_CRITICAL",
    "Admit",
    "Anchor",
    "Answer",
    "Budget",
    "Call",
    "Cluster",
    "ClusterError",
    "CreateJob",
    "CreateProbe",
    "DeleteJob",
    "Deployment",
    "Drain",
    "DropOutdated",
    "Evict",
    "Failure",
    "HandBack",
    "Identity",
    "InstallGate",
    "KeepPlaceholders",
    "Lock",
    "Node",
    "Placeholders",
    "Pod",
    "PostEvent",
    "Profile",
    "Rejection",
    "Resource",
    "RetryPods",
    "Sample",
    "Scale",
    "Sight",
    "TaintFull",
    "Template",
    "Usage",
    "VolumeClaim",
    "WarningEvent",
    "WriteStatus",
]


class ClusterError(Exception):
    """The cluster is away or has refused. The text is one line that names the cause."""


@dataclass(frozen=True, slots=True)
class Identity:
    """Whose service account token this is."""

    namespace: str
    service_account: str
    pod: str | None = None
    """The name of the pod that the token is bound to, if it is."""
    pod_uid: str | None = None


class Cluster(Protocol):
    def watch(self) -> AbstractAsyncContextManager[AsyncIterator[Sight]]:
        """A full sight, and then the changes. Raises `ClusterError` when it can no longer follow them."""

    async def ping(self) -> None:
        """Raise `ClusterError` unless the cluster answers within a few seconds. It waits out throttling."""

    async def usage(self, *, pods: bool) -> Usage:
        """Of every node that has been measured. Raises `ClusterError` if no metrics API answers."""

    async def identify(self, token: str) -> Identity | None:
        """`None` unless it is a service account's token, for the audience `sublet` or the API server's."""

    async def call(self, call: Call) -> Answer:
        """Make one change. It neither hangs nor raises, and repeating it does no harm."""
