"""The port to a Kubernetes cluster: controllers read `objects` from it, and send `calls` to it."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from sublet.controllers.framework.cluster.calls import (
    Admit,
    Call,
    CallResult,
    CreateJob,
    CreateProbe,
    DeleteJob,
    DropOutdated,
    Evict,
    InstallGate,
    KeepPlaceholders,
    Lock,
    MarkDraining,
    PostEvent,
    ProtectNode,
    ReleaseDeployment,
    RetryPods,
    Scale,
    SetDeadline,
    TaintFull,
    WriteStatus,
)
from sublet.controllers.framework.cluster.objects import (
    PLACEHOLDER_PRIORITY,
    PROGRESS_DEADLINE_S,
    SYSTEM_CRITICAL,
    BlockingBudget,
    ClusterDelta,
    Deployment,
    Failure,
    Node,
    Placeholders,
    Pod,
    PodProfile,
    PodRejection,
    PolicyObject,
    Template,
    Usage,
    UsageSample,
    VolumeClaim,
    WarningEvent,
)


class ClusterError(Exception):
    """The cluster is unreachable or has refused a request. The text is one line that names the cause."""


class NotGrantedError(ClusterError):
    """A namespace has not given Sublet the Role that a request needs."""


@dataclass(frozen=True, slots=True)
class Identity:
    """The service account that a token belongs to."""

    namespace: str
    service_account: str
    pod: str | None = None
    """The name of the pod that the token is bound to, if it is."""
    pod_uid: str | None = None


class Cluster(Protocol):
    def watch(self) -> AbstractAsyncContextManager[AsyncIterator[ClusterDelta]]:
        """Yield a full delta, and then the changes. Raises `ClusterError` when the watch fails for good."""

    async def ping(self) -> None:
        """Raise `ClusterError` unless the cluster answers within a few seconds. It waits out throttling."""

    async def usage(self, *, pods: bool) -> Usage:
        """Return the latest samples. Raises `ClusterError` if no metrics API answers."""

    async def identify(self, token: str) -> Identity | None:
        """Authenticate a service account's token, for the audience `sublet` or the API server's own."""

    async def source_secret(self, namespace: str, name: str) -> dict[str, bytes] | None:
        """Return a Secret's values. One that lacks the label `sublet.dev/source` is as good as missing.

        Raises `NotGrantedError` if Sublet may not read it, and `ClusterError` if the cluster does not answer.
        """

    async def call(self, call: Call) -> CallResult:
        """Make one change. A call is idempotent, and neither hangs nor raises."""
