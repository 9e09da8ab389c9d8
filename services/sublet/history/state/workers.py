"""Tracks workers and their open notices from events, which may repeat or come late."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from sublet.api.events import Eviction, Notice, WorkerChanged, WorkerState
from sublet.api.policy import key_of
from sublet.history.state.tasks import REMEMBERED_S


class WorkerShape(NamedTuple):
    requests: frozenset[tuple[str, float]] | None = None
    """What the pod requests, if an event has said."""
    flavor: str | None = None


@dataclass(slots=True)
class TrackedWorker:
    tenant: str
    name: str
    pool: str
    state: WorkerState = "starting"
    since: float = 0
    """The time of the latest `worker-changed`, or 0 if none has come."""
    node: str | None = None
    dedicated: bool = False
    shape: WorkerShape = field(default_factory=WorkerShape)
    failure: WorkerChanged | None = None
    """The event that says why the pod cannot run, while that lasts."""
    notice: Notice | None = None
    notice_at: float = 0
    """When the latest notice was served or withdrawn."""
    evicted: bool = False
    """Whether the open notice has ended in an eviction."""

    @property
    def key(self) -> str:
        return key_of(self.tenant, self.name)

    @property
    def pool_key(self) -> str:
        return key_of(self.tenant, self.pool)

    @property
    def is_present(self) -> bool:
        return self.state != "gone" and self.since > 0


class WorkerTracker:
    def __init__(self) -> None:
        self.known: dict[str, TrackedWorker] = {}
        self.sizes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """How many workers are present, by tenant and pool."""
        self.shapes: defaultdict[str, Counter[tuple[str, WorkerShape]]] = defaultdict(Counter)
        """How many workers are present, by tenant and then by pool and shape."""
        self.on_node: defaultdict[str | None, dict[str, TrackedWorker]] = defaultdict(dict)
        self._gone: deque[TrackedWorker] = deque()

    def present(self) -> list[TrackedWorker]:
        return [worker for worker in self.known.values() if worker.is_present]

    def on_change(self, event: WorkerChanged, time: float) -> None:
        worker = self._worker(event.tenant, event.worker, event.pool)
        if time < worker.since:
            return
        if worker.is_present:
            self.sizes[worker.tenant][worker.pool] -= 1
            self.shapes[worker.tenant] -= Counter([(worker.pool, worker.shape)])
            del self.on_node[worker.node][worker.key]
            if not self.on_node[worker.node]:
                del self.on_node[worker.node]
        worker.state = event.state
        worker.since = time
        worker.pool = event.pool
        worker.node = event.node or worker.node
        worker.dedicated = event.dedicated
        worker.failure = event if event.failure else None
        worker.shape = WorkerShape(
            worker.shape.requests if event.requests is None else frozenset(event.requests.items()),
            event.flavor or (worker.shape.flavor if event.state == "gone" else None),
        )
        if worker.is_present:
            self.sizes[worker.tenant][worker.pool] += 1
            self.shapes[worker.tenant][worker.pool, worker.shape] += 1
            self.on_node[worker.node][worker.key] = worker
        else:
            worker.notice = None
            self._gone.append(worker)

    def on_notice(self, event: Notice, time: float) -> bool:
        """Return whether the worker had no notice before and has one now."""
        worker = self._worker(event.tenant, event.worker, event.pool)
        if time < worker.notice_at or worker.state == "gone":
            return False
        before = worker.notice
        worker.notice_at = time
        worker.notice = event if event.state == "served" else None
        worker.evicted &= before is not None and worker.notice is not None
        return before is None and worker.notice is not None

    def on_eviction(self, event: Eviction, time: float) -> bool:
        """Return whether a worker is evicted for the first time, and the event is no repeat."""
        if event.tenant is None or event.pool is None:
            return False
        worker = self._worker(event.tenant, event.worker, event.pool)
        if worker.evicted or time < worker.notice_at:
            return False
        worker.evicted = True
        return True

    def forget(self, time: float) -> None:
        while self._gone and self._gone[0].since < time - REMEMBERED_S:
            if (worker := self._gone.popleft()).state == "gone" and self.known.get(worker.key) is worker:
                del self.known[worker.key]

    def _worker(self, tenant: str, name: str, pool: str) -> TrackedWorker:
        if (key := key_of(tenant, name)) not in self.known:
            self.known[key] = TrackedWorker(tenant, name, pool)
        return self.known[key]
