"""The chronicle: what the public events say, and beside it what the services report."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import TypeVar

from sublet.api.envelope import Envelope
from sublet.api.events import (
    Eviction,
    Hold,
    NodeMetric,
    Notice,
    QueueDepth,
    Reservation,
    TaskEvent,
    TaskStarted,
    WorkerChanged,
)
from sublet.api.policy import Policy, key_of
from sublet.api.policy.schedule import reserved_at
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Message
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.resources import ONE
from sublet.history.state.series import Point, Series
from sublet.history.state.tasks import TaskTracker, TrackedTask
from sublet.history.state.workers import WorkerTracker

Latest = TypeVar("Latest")


class InstallationView:
    """Feed it with `hear` and `read`. Ask it with `status.status_of(chronicle, now)` and `series(now)`.

    Events may repeat or come late. It keeps what is open, and for an hour what has ended. Names are as their
    authors wrote them, so whoever shows one must escape it. It shows no payload.
    """

    def __init__(self, policy: Policy | None = None) -> None:
        """`policy` is from a file. It goes before the observer's, which has no schedules."""
        self.time = 0.0
        """Of the latest event."""
        self.tasks, self.workers, self.cache = TaskTracker(), WorkerTracker(), Cache()
        self.holds: dict[str, tuple[float, Hold]] = {}
        """The latest word on each hold that is draining or granted, by task."""
        self.readings: dict[str, tuple[float, NodeMetric]] = {}
        """The latest of each node."""
        self.reporting: Collection[str] = ()
        """The services whose reports in `cache` are whole and current. Whoever feeds it says which."""
        self._given = policy
        self._depths: dict[str, tuple[float, QueueDepth]] = {}
        self._pools_with_starts: set[str] = set()
        self._reservations: dict[str, tuple[float, Reservation]] = {}
        self._scheduled: dict[str, tuple[float, float, float]] = {}
        self._node_cores: dict[str, float] = {}
        self._series: defaultdict[str, Series] = defaultdict(Series)
        self._stirred: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def on_event(self, envelope: Envelope) -> None:
        """Take in a public event."""
        event, time = envelope.event, envelope.time
        if time > self.time:
            self._pass_to(time)
        tenant = getattr(event, "tenant", None)
        counts = self._stirred[tenant] if tenant and self._is_tenant(tenant) else Counter()
        match event:
            case Hold():
                self._hold_changed(event, time)
                self.tasks.hear(envelope, event)
            case TaskStarted():
                self.tasks.hear(envelope, event)
                self._note_start(key_of(event.tenant, event.worker))
            case TaskEvent():
                self.tasks.hear(envelope, event)
            case WorkerChanged():
                self._worker_changed(event, time)
            case Notice():
                counts["notices"] += self.workers.notify(event, time)
            case Eviction():
                counts["evictions"] += self.workers.evict(event, time)
            case QueueDepth():
                _keep_newest(self._depths, key_of(event.tenant, event.pool), time, event)
            case Reservation():
                _keep_newest(self._reservations, event.tenant, time, event)
            case NodeMetric():
                self._node_read(event, time)

    def on_report(self, report: Message) -> None:
        """Take in a service's report."""
        changes = self.cache.read([report])
        if changes.policy:
            self._scheduled.clear()
        for name in changes.nodes:
            if node := self.cache.nodes.get(name):
                self._node_cores[name] = node.allocatable.get("cpu", 0) / ONE

    def series(self, now: float) -> dict[str, list[Point]]:
        """By tenant, for plots: its last day up to `now`, in at most 600 points."""
        for tenant in self.tenants():
            self._sample(tenant, max(now, self.time))
        return {tenant: list(self._series[tenant].points) for tenant in self.tenants()}

    @property
    def policy(self) -> Policy:
        """Empty while it is unknown."""
        return self._given or self.cache.policy

    def tenants(self) -> list[str]:
        return sorted({*self.policy.tenant_named, *self.workers.sizes, *self._series, *self._stirred})

    def pools_of(self, tenant: str) -> list[str]:
        """By name: those of the policy, and any other that still has workers or, with no policy, ever had."""
        seen = self.workers.sizes.get(tenant, Counter())
        if tenant not in self.policy.pools_of:
            return sorted(seen)
        return sorted({*(pool.name for pool in self.policy.pools_of[tenant]), *+seen})

    def pool_of(self, task: TrackedTask) -> str:
        """Empty if no event names it, and its tenant has not just one."""
        pools = () if task.pool else self.pools_of(task.tenant)
        return pools[0] if len(pools) == 1 else task.pool

    def reserved(self, tenant: str, time: float) -> float | None:
        """The cores that the tenant asks for. `None` is unknown, here and in the methods below."""
        if (known := self.policy.tenant_named.get(tenant)) is None:
            return said.reserved.get("cpu", 0) if (said := self.reservation(tenant)) else None
        since, until, cores = self._scheduled.get(tenant, (0, 0, 0))
        if not since <= time < until:
            reserved, until = reserved_at(known.spec, time)
            self._scheduled[tenant] = (time, until, cores := reserved.get("cpu", 0))
        return cores

    def reservation(self, tenant: str) -> Reservation | None:
        """The scaler's latest word on the tenant's reservation."""
        return self._reservations[tenant][1] if tenant in self._reservations else None

    def in_force(self, tenant: str, time: float) -> float | None:
        """The reserved cores that the tenant can take back, which is all unless the scaler has said less."""
        asked, said = self.reserved(tenant, time), self.reservation(tenant)
        if asked is None or said is None or said.in_force.get("cpu", 0) >= said.reserved.get("cpu", 0):
            return asked
        return min(asked, said.in_force.get("cpu", 0))

    def worker_cores(self, pool: str, requested: float | None = None) -> float | None:
        """What a worker's pod has `requested`, but no less than the policy sets aside for it.

        Where no event says what the pod requests, the pool's template stands in for it.
        """
        known = self.policy.pool_keyed.get(pool) or self.cache.policy.pool_keyed.get(pool)
        if requested is not None:
            return max(requested, known.spec.worker.requests.get("cpu", 0) if known else 0)
        cpu = self.cache.requests_of(known).get("cpu") if known else None
        return None if cpu is None else cpu / ONE

    def node_cores(self, node: str) -> float | None:
        return self._node_cores.get(node)

    def held(self, tenant: str) -> float:
        """Its workers, and the rest of the nodes that it has been granted, where their sizes are known."""
        cores = sum(
            workers * (self.worker_cores(key_of(tenant, pool), cpu) or 0)
            for (pool, cpu), workers in self.workers.cpus.get(tenant, Counter()).items()
        )
        for _, hold in self.holds.values():
            if hold.tenant == tenant and hold.state == "granted":
                cores += sum(map(self._beside_workers, hold.nodes))
        return round(cores, 3)

    def unsized_pools(self, tenant: str) -> list[str]:
        """The names of its pools that have a worker of unknown size."""
        cpus = self.workers.cpus.get(tenant, Counter())
        return sorted({pool for pool, cpu in cpus if self.worker_cores(key_of(tenant, pool), cpu) is None})

    def is_presumed_busy(self, pool: str) -> bool:
        """Whether all its ready workers count as busy, as they do for the scaler without `task-started`."""
        if "ledger" in self.reporting and (demand := self.cache.demand.get(pool)):
            is_blind, has_tasks = demand.blind, demand.open > 0
        else:
            is_blind = pool not in self._pools_with_starts
            has_running = pool in self._depths and bool(self._depths[pool][1].running)
            has_tasks = has_running or self.waiting(tenant_of(pool))[name_of(pool)] > 0
        known = self.policy.pool_keyed.get(pool)
        return is_blind and (has_tasks or (known is not None and known.spec.drains_on_sigterm))

    def waiting(self, tenant: str) -> Counter[str]:
        """Tasks, by the name of their pool as in `pool_of`."""
        pools = self.pools_of(tenant)
        if "ledger" in self.reporting:
            demand = self.cache.demand
            return Counter({name_of(key): demand[key].waiting for key in demand if tenant_of(key) == tenant})
        waiting: Counter[str] = Counter()
        for key, tasks in self.tasks.waiting.items():
            if tenant_of(key) == tenant:
                waiting[name_of(key) or (pools[0] if len(pools) == 1 else "")] += tasks
        for key, (_, depth) in self._depths.items():
            if tenant_of(key) == tenant:
                waiting[name_of(key)] = depth.waiting
        return waiting

    def _is_tenant(self, name: str) -> bool:
        return name in self.policy.tenant_named or not self.policy.tenants

    def _beside_workers(self, node: str) -> float:
        workers = self.workers.on_node.get(node, {}).values()
        taken = sum(self.worker_cores(worker.pool_key, worker.cpu) or 0 for worker in workers)
        return max(0, (self.node_cores(node) or 0) - taken)

    def _worker_changed(self, event: WorkerChanged, time: float) -> None:
        self.workers.change(event, time)
        self._note_start(key := key_of(event.tenant, event.worker))
        if self.workers.known[key].state == "gone":
            self.tasks.interrupt(event.tenant, event.worker, time)

    def _note_start(self, worker: str) -> None:
        """A start names no pool, and may come before the event that says whose worker it names."""
        if worker in self.tasks.on_worker and worker in self.workers.known:
            self._pools_with_starts.add(self.workers.known[worker].pool_key)

    def _hold_changed(self, event: Hold, time: float) -> None:
        key = key_of(event.tenant, event.task)
        if time < self.holds.get(key, (0,))[0]:
            return
        if event.state in ("draining", "granted"):
            self.holds[key] = (time, event)
        else:
            self.holds.pop(key, None)

    def _node_read(self, event: NodeMetric, time: float) -> None:
        if event.usage and time >= self.readings.get(event.node, (0,))[0]:
            self.readings[event.node] = (time, event.model_copy(update={"pods": None}))
        if "cpu" in event.allocatable:
            self._node_cores.setdefault(event.node, event.allocatable["cpu"])

    def _pass_to(self, time: float) -> None:
        for tenant in list(self._stirred):
            self._sample(tenant, self.time)
        self.time = time
        self.tasks.forget(time)
        self.workers.forget(time)

    def _sample(self, tenant: str, time: float) -> None:
        amounts = self.held(tenant), self.in_force(tenant, time) or 0, self.waiting(tenant).total()
        counts = self._stirred.pop(tenant, Counter())
        self._series[tenant].add(Point(time, *amounts, counts["notices"], counts["evictions"]))


def _keep_newest(table: dict[str, tuple[float, Latest]], key: str, time: float, event: Latest) -> None:
    if key not in table or time >= table[key][0]:
        table[key] = (time, event)
