"""Writes one `worker-changed` event for each change, even one that happened while the observer was down."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from sublet.api.envelope import Cause
from sublet.api.events import WorkerChanged, WorkerState
from sublet.api.policy import Policy
from sublet.api.policy.flavors import flavor_of
from sublet.api.units import LARGEST_QUANTITY, LONGEST_NAME
from sublet.controllers.framework.cluster import Failure, Node, Pod
from sublet.controllers.framework.controller import Emit
from sublet.controllers.framework.failures import quote
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.framework.resources import Resources, quantities
from sublet.controllers.framework.store import Store

_MESSAGES = {
    "Admitted": "The worker has room and waits to be bound.",
    "Bound": "The worker has a node and is starting.",
    "Ready": "The worker is ready for tasks.",
    "Draining": "The worker is being given up, and is to take no new task.",
    "Terminating": "The worker's pod is terminating.",
    "NodeLost": "The worker has gone with its node.",
    "StorageLimitExceeded": "The kubelet has evicted the worker for passing its storage limit.",
    "Gone": "The worker's pod is no longer in the pool.",
}


@dataclass(frozen=True, slots=True)
class ReportedWorker:
    pool: str
    reason: str
    node: str | None
    cause: Cause
    dedicated: bool
    node_up_since: float = field(default=0, compare=False)
    requests: Resources | None = None
    failure: Failure | None = None
    uid: str | None = field(default=None, compare=False)
    flavor: str | None = None
    gang: str | None = None


class WorkerEventWriter:
    def __init__(self, store: Store) -> None:
        self._reported = store.table("announced", ReportedWorker)
        self._labels: dict[str, Mapping[str, str]] = {}
        """By node, the labels from which its workers' flavor was last worked out."""

    def with_new_flavor(self, report: ClusterReport, nodes: Mapping[str, Node], policy: Policy) -> list[str]:
        """The workers whose flavor has changed with their node's labels, or with the Grid's flavors."""
        if not (report.full or (report.nodes and any(grid.spec.flavors for grid in policy.grids))):
            return []
        labels = {name: nodes[name].labels for name in report.nodes if name in nodes}
        is_relabelled = any(self._labels.get(name) != each for name, each in labels.items())
        for name in list(self._labels) if report.full else report.nodes:
            self._labels.pop(name, None)
        self._labels |= labels
        rows = self._reported.items() if report.full or is_relabelled else ()
        return [key for key, last in rows if _flavor(key, last.node, last, nodes, policy) != last.flavor]

    def events_for(self, report: ClusterReport, nodes: Mapping[str, Node], policy: Policy) -> Iterator[Emit]:
        rows = dict.fromkeys(self._reported) | report.worker_pods if report.full else report.worker_pods
        # Capacity is handed on only after a worker has gone, so readers must learn of that first.
        for key, worker_pod in rows.items():
            if (last := self._reported.get(key)) is None:
                continue
            same_pod = worker_pod if worker_pod and last.uid in (None, worker_pod.pod.uid) else None
            if not (same_pod and same_pod.is_worker):
                del self._reported[key]
                yield _event(key, last, "gone", _why_gone(last, same_pod, nodes))
        for key, worker_pod in rows.items():
            if worker_pod is None or not worker_pod.is_worker:
                continue
            pool, pod, last = worker_pod.pool, worker_pod.pod, self._reported.get(key)
            state, reason = _state_of(pod)
            up_since = node.up_since if (node := nodes.get(pod.node or "")) else 0
            cause = Cause(pod.seat or pod.uid, pod.traceparent)
            dedicated = worker_pod.allocation is not None and worker_pod.own is None
            flavor = _flavor(key, pod.node, last, nodes, policy)
            latest = ReportedWorker(
                pool, reason, pod.node, cause, dedicated, up_since, pod.requests, pod.failure, pod.uid, flavor
            )
            if worker_pod.own and worker_pod.own.gang:
                latest = replace(latest, gang=worker_pod.own.gang)
            if last != latest or (last.node_up_since, last.uid) != (up_since, pod.uid):
                self._reported[key] = latest
            if last is None or _without_failure_text(last) != _without_failure_text(latest):
                yield _event(key, latest, state, reason)


def _flavor(
    key: str, node: str | None, last: ReportedWorker | None, nodes: Mapping[str, Node], policy: Policy
) -> str | None:
    """A worker that outlasts its node or its tenant keeps the flavor that it had."""
    grid = policy.grid_of.get(tenant_of(key))
    if node is None or node not in nodes or grid is None:
        return last.flavor if last else None
    return flavor_of(nodes[node].labels, grid.spec.flavors) if grid.spec.flavors else None


def _why_gone(last: ReportedWorker, worker_pod: WorkerPod | None, nodes: Mapping[str, Node]) -> str:
    if worker_pod is not None:
        return "StorageLimitExceeded" if worker_pod.pod.passed_storage_limit else "NodeLost"
    node = nodes.get(last.node or "")
    has_stayed_up = node is not None and node.down_since is None and node.up_since == last.node_up_since
    return "Gone" if last.node is None or has_stayed_up else "NodeLost"


def _without_failure_text(worker: ReportedWorker) -> ReportedWorker:
    """A failure's message changes with every retry, which does not deserve an event."""
    return replace(worker, failure=Failure(worker.failure.reason, "")) if worker.failure else worker


def _state_of(pod: Pod) -> tuple[WorkerState, str]:
    if pod.killed_at is not None:
        return "leaving", "Terminating"
    if pod.draining:
        return "leaving", "Draining"
    if pod.ready:
        return "ready", "Ready"
    return "starting", "Bound" if pod.node else "Admitted"


def requests_for_event(requests: Resources) -> dict[str, float]:
    """Kubernetes allows longer names and larger amounts than an event does."""
    amounts = quantities(requests).items()
    return {name[-LONGEST_NAME:]: min(amount, LARGEST_QUANTITY) for name, amount in amounts}


def _event(key: str, worker: ReportedWorker, state: WorkerState, reason: str) -> Emit:
    failure = None if state == "gone" else worker.failure
    event = WorkerChanged(
        worker=name_of(key),
        pool=name_of(worker.pool),
        tenant=tenant_of(key),
        node=worker.node,
        flavor=worker.flavor,
        state=state,
        dedicated=worker.dedicated,
        gang=worker.gang,
        requests=requests_for_event(worker.requests) if worker.requests else None,
        failure=failure.reason if failure else None,
        reason=reason,
        message=quote(failure) if failure and state != "leaving" else _MESSAGES[reason],
    )
    return Emit(event, worker.cause)
