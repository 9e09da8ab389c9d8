"""Writes `worker-changed` once for each change, even one that happened while the observer was down."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from sublet.api.envelope import Cause
from sublet.api.events import WorkerChanged, WorkerState
from sublet.controllers.framework.cluster import Failure, Node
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
class Announced:
    pool: str
    reason: str
    node: str | None
    cause: Cause
    dedicated: bool
    node_up_since: float = field(default=0, compare=False)
    requests: Resources | None = None
    failure: Failure | None = None

    def went_with(self, node: Node | None) -> bool:
        """Whether its node is gone or down, or has been down since."""
        return node is None or node.down_since is not None or node.up_since != self.node_up_since


class WorkerEventWriter:
    def __init__(self, store: Store) -> None:
        self._announced = store.table("announced", Announced)

    def announce(self, report: ClusterReport, nodes: Mapping[str, Node]) -> Iterator[Emit]:
        worker_pods = (
            dict.fromkeys(self._announced) | report.worker_pods if report.full else report.worker_pods
        )
        # Room is handed on only when a worker is gone, so readers should learn of that first.
        for key, worker_pod in worker_pods.items():
            if not (worker_pod and worker_pod.is_worker) and (last := self._announced.pop(key, None)):
                lost = worker_pod is not None or (
                    last.node is not None and last.went_with(nodes.get(last.node))
                )
                reason = "NodeLost" if lost else "Gone"
                if worker_pod and worker_pod.pod.passed_storage_limit:
                    reason = "StorageLimitExceeded"
                yield _event(key, last, "gone", reason)
        for key, worker_pod in worker_pods.items():
            if worker_pod and worker_pod.is_worker:
                state, reason = _state_of(worker_pod)
                pod = worker_pod.pod
                cause = Cause(pod.seat or pod.uid, pod.traceparent)
                up_since = node.up_since if (node := nodes.get(pod.node or "")) else 0
                latest = Announced(
                    worker_pod.pool,
                    reason,
                    pod.node,
                    cause,
                    worker_pod.allocation is not None,
                    up_since,
                    pod.requests,
                    pod.failure,
                )
                last = self._announced.get(key)
                if last != latest or last.node_up_since != up_since:
                    self._announced[key] = latest
                if last is None or _gist(last) != _gist(latest):
                    yield _event(key, latest, state, reason)


def _gist(worker: Announced) -> Announced:
    """The words of a failure change with every retry, and that is no news."""
    return replace(worker, failure=Failure(worker.failure.reason, "")) if worker.failure else worker


def _state_of(worker_pod: WorkerPod) -> tuple[WorkerState, str]:
    pod = worker_pod.pod
    if pod.killed_at is not None:
        return "leaving", "Terminating"
    if pod.draining:
        return "leaving", "Draining"
    if pod.ready:
        return "ready", "Ready"
    return "starting", "Bound" if pod.node else "Admitted"


def _event(key: str, worker: Announced, state: WorkerState, reason: str) -> Emit:
    failure = None if state == "gone" else worker.failure
    event = WorkerChanged(
        worker=name_of(key),
        pool=name_of(worker.pool),
        tenant=tenant_of(key),
        node=worker.node,
        state=state,
        dedicated=worker.dedicated,
        requests=quantities(worker.requests) if worker.requests else None,
        failure=failure.reason if failure else None,
        reason=reason,
        message=quote(failure) if failure and state != "leaving" else _MESSAGES[reason],
    )
    return Emit(event, worker.cause)
