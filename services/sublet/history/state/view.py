"""A materialized view of an installation, built from its public events and its services' reports."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import TypeVar

from sublet.api import events
from sublet.api.envelope import Envelope
from sublet.api.policy import Policy, key_of
from sublet.api.policy.schedule import reserved_at
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Message
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.ledger import Uncertainty
from sublet.controllers.framework.resources import ONE
from sublet.controllers.framework.tenant_lags import TenantLag
from sublet.history.state.series import Point, Series
from sublet.history.state.tasks import TaskTracker, TrackedTask
from sublet.history.state.workers import WorkerTracker

Latest = TypeVar("Latest")


class InstallationView:
    """Events may repeat or come late. A task or a worker is kept while it is open, and for an hour after.

    Amounts are cores, and `None` means unknown. Names are as users wrote them, so whoever shows a name must
    escape it. Payloads are never shown.
    """

    def __init__(self, policy: Policy | None = None) -> None:
        """A `policy` from a file overrides the one that the observer reports, which has no schedules."""
        self.last_event_at = 0.0
        self.tasks = TaskTracker()
        self.workers = WorkerTracker()
        self.cache = Cache()
        self.holds: dict[str, tuple[float, events.HoldChanged]] = {}
        """The time and the latest event of each hold that is draining or granted, by task."""
        self.node_metrics: dict[str, tuple[float, events.NodeMetric]] = {}
        self.reporting: Collection[str] = ()
        """The services whose reports in `cache` are complete and current. The caller keeps this updated."""
        self.lags: dict[str, TenantLag] = {}
        """The tenants that lag, by the scaler's latest watermark."""
        self._file_policy = policy
        self._depths: dict[str, tuple[float, events.QueueDepth]] = {}
        """Each pool's latest depth that has counts."""
        self._read_failures: dict[str, tuple[float, events.ReadFailure | None]] = {}
        self._pools_with_starts: set[str] = set()
        self._reservations: dict[str, tuple[float, events.Reservation]] = {}
        self._reserved_cache: dict[str, tuple[float, float, float]] = {}
        self.node_cores: dict[str, float] = {}
        self._series: defaultdict[str, Series] = defaultdict(Series)
        self._dirty: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """The tenants whose series needs a new point, with their notices and evictions since the last."""

    def on_event(self, envelope: Envelope) -> None:
        event = envelope.event
        time = envelope.time
        if time > self.last_event_at:
            self._advance_to(time)
        tenant = getattr(event, "tenant", None)
        is_tenant = tenant in self.policy.tenant_named or not self.policy.tenants
        counts = self._dirty[tenant] if tenant and is_tenant else Counter()
        if isinstance(event, events.TaskEvent):
            self.tasks.on_event(envelope, event)
        match event:
            case events.HoldChanged():
                self._on_hold(event, time)
            case events.TaskStarted():
                self._note_start(key_of(event.tenant, event.worker))
            case events.WorkerChanged():
                self._on_worker_changed(event, time)
            case events.Notice():
                counts["notices"] += self.workers.on_notice(event, time)
            case events.Eviction():
                counts["evictions"] += self.workers.on_eviction(event, time)
            case events.QueueDepth():
                _keep_newest(
                    self._read_failures, pool := key_of(event.tenant, event.pool), time, event.failure
                )
                if event.failure is None:
                    _keep_newest(self._depths, pool, time, event)
            case events.Reservation():
                _keep_newest(self._reservations, event.tenant, time, event)
            case events.NodeMetric():
                self._on_node_metric(event, time)

    def on_report(self, report: Message) -> None:
        changes = self.cache.read([report])
        if changes.policy:
            self._reserved_cache.clear()
        for name in changes.nodes:
            if node := self.cache.nodes.get(name):
                self.node_cores[name] = node.allocatable.get("cpu", 0) / ONE

    def series(self, now: float) -> dict[str, list[Point]]:
        """Return the points of each tenant's chart, up to `now`."""
        for tenant in self.tenants():
            self._sample(tenant, max(now, self.last_event_at))
        return {tenant: list(self._series[tenant].points) for tenant in self.tenants()}

    @property
    def policy(self) -> Policy:
        """The policy is empty until one is known."""
        return self._file_policy or self.cache.policy

    def lag_warning(self, tenant: str) -> str | None:
        if "scaler" in self.reporting and (lag := self.lags.get(tenant)) and lag.is_notable:
            return f"Sublet may not have applied the latest events of {tenant}. {lag.message}"
        return None

    def read_failure(self, pool: str) -> events.ReadFailure | None:
        """Return the failure in the pool's latest `queue-depth`."""
        return self._read_failures.get(pool, (0, None))[1]

    def demand_warning(self, pool: str) -> str | None:
        """Say why the pool's queue has no current reading, if it has none."""
        why: Uncertainty | events.ReadFailure | None = self.read_failure(pool)
        if "ledger" in self.reporting:
            why = demand.uncertainty if (demand := self.cache.demand.get(pool)) and demand.holds else None
        return f"The demand of pool {pool} is unknown ({why.reason}). {why.message}".strip() if why else None

    def named_busy(self) -> set[str]:
        """Return the workers that their pool's latest depth names as busy."""
        if "ledger" in self.reporting:
            return {key for key, activity in self.cache.activity.items() if activity.has_work}
        return {key_of(depth.tenant, name) for _, depth in self._depths.values() for name in depth.busy or ()}

    def tenants(self) -> list[str]:
        return sorted({*self.policy.tenant_named, *self.workers.sizes, *self._series, *self._dirty})

    def pools_of(self, tenant: str) -> list[str]:
        """Name the policy's pools and any other that has workers. With no policy, name every pool seen."""
        seen = self.workers.sizes.get(tenant, Counter())
        if tenant not in self.policy.pools_of:
            return sorted(seen)
        return sorted({*(pool.name for pool in self.policy.pools_of[tenant]), *+seen})

    def pool_of(self, task: TrackedTask) -> str:
        """Return an empty name if no event names the task's pool and the tenant has not exactly one."""
        pools = () if task.pool else self.pools_of(task.tenant)
        return pools[0] if len(pools) == 1 else task.pool

    def reserved(self, tenant: str, time: float) -> float | None:
        """Return the cores that the policy and its schedules reserve for the tenant."""
        if (known := self.policy.tenant_named.get(tenant)) is None:
            return latest.reserved.get("cpu", 0) if (latest := self.reservation(tenant)) else None
        since, until, cores = self._reserved_cache.get(tenant, (0, 0, 0))
        if not since <= time < until:
            reserved, until = reserved_at(known.spec, time)
            self._reserved_cache[tenant] = (time, until, cores := reserved.get("cpu", 0))
        return cores

    def reservation(self, tenant: str) -> events.Reservation | None:
        """Return the scaler's latest `reservation` event for the tenant."""
        return self._reservations[tenant][1] if tenant in self._reservations else None

    def in_force(self, tenant: str, time: float) -> float | None:
        """Return the reserved cores that the tenant can reclaim: all, unless the scaler reports fewer."""
        reserved = self.reserved(tenant, time)
        latest = self.reservation(tenant)
        if reserved is None or latest is None:
            return reserved
        cores = latest.in_force.get("cpu", 0)
        return min(reserved, cores) if cores < latest.reserved.get("cpu", 0) else reserved

    def worker_cores(self, pool: str, requested: float | None = None) -> float | None:
        """Return what a worker's pod has `requested`, but no less than the policy sets aside for it.

        If no event gives the pod's requests, those of the pool's template are used.
        """
        known = self.policy.pool_keyed.get(pool) or self.cache.policy.pool_keyed.get(pool)
        if requested is not None:
            return max(requested, known.spec.worker.requests.get("cpu", 0) if known else 0)
        cpu = self.cache.requests_of(known).get("cpu") if known else None
        return None if cpu is None else cpu / ONE

    def held(self, tenant: str) -> float:
        """Count the tenant's workers and the rest of the nodes that it holds, where their sizes are known."""
        cores = sum(
            workers * (self.worker_cores(key_of(tenant, pool), cpu) or 0)
            for (pool, cpu), workers in self.workers.cpus.get(tenant, Counter()).items()
        )
        for _, hold in self.holds.values():
            if hold.tenant == tenant and hold.state == "granted":
                cores += sum(map(self._cores_beside_workers, hold.nodes))
        return round(cores, 3)

    def unsized_pools(self, tenant: str) -> list[str]:
        """Name the tenant's pools that have a worker of unknown size."""
        cpus = self.workers.cpus.get(tenant, Counter())
        return sorted({pool for pool, cpu in cpus if self.worker_cores(key_of(tenant, pool), cpu) is None})

    def is_presumed_busy(self, pool: str) -> bool:
        """Whether all ready workers count as busy, as the scaler assumes of a pool with no `task-started`."""
        known = self.policy.pool_keyed.get(pool)
        drains = known is not None and known.spec.drains_on_sigterm
        if "ledger" in self.reporting and (demand := self.cache.demand.get(pool)):
            return demand.presumes_busy(drains_on_sigterm=drains)
        depth = self._depths[pool][1] if pool in self._depths else None
        if self.read_failure(pool):
            return True
        if depth is not None and depth.busy is not None:
            return not depth.others_idle
        if known is not None and known.spec.sources:
            return True
        has_tasks = bool(depth and depth.running) or self.waiting(tenant_of(pool))[name_of(pool)] > 0
        return pool not in self._pools_with_starts and (has_tasks or drains)

    def waiting(self, tenant: str) -> Counter[str]:
        """Count the tenant's waiting tasks by pool, named as in `pool_of`."""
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

    def _cores_beside_workers(self, node: str) -> float:
        workers = self.workers.on_node.get(node, {}).values()
        taken = sum(self.worker_cores(worker.pool_key, worker.cpu) or 0 for worker in workers)
        return max(0, self.node_cores.get(node, 0) - taken)

    def _on_worker_changed(self, event: events.WorkerChanged, time: float) -> None:
        self.workers.on_change(event, time)
        self._note_start(key := key_of(event.tenant, event.worker))
        if self.workers.known[key].state == "gone":
            self.tasks.interrupt(event.tenant, event.worker, time)

    def _note_start(self, worker: str) -> None:
        """A `task-started` names no pool, and may come before the event that gives its worker's pool."""
        if worker in self.tasks.on_worker and worker in self.workers.known:
            self._pools_with_starts.add(self.workers.known[worker].pool_key)

    def _on_hold(self, event: events.HoldChanged, time: float) -> None:
        _keep_newest(self.holds, key := key_of(event.tenant, event.task), time, event)
        if self.holds[key][1].state not in ("draining", "granted"):
            del self.holds[key]

    def _on_node_metric(self, event: events.NodeMetric, time: float) -> None:
        if event.usage:
            _keep_newest(self.node_metrics, event.node, time, event.model_copy(update={"pods": None}))
        if "cpu" in event.allocatable:
            self.node_cores.setdefault(event.node, event.allocatable["cpu"])

    def _advance_to(self, time: float) -> None:
        for tenant in list(self._dirty):
            self._sample(tenant, self.last_event_at)
        self.last_event_at = time
        self.tasks.forget(time)
        self.workers.forget(time)

    def _sample(self, tenant: str, time: float) -> None:
        amounts = self.held(tenant), self.in_force(tenant, time) or 0
        counts = self._dirty.pop(tenant, Counter())
        self._series[tenant].add(Point(time, *amounts, counts["notices"], counts["evictions"]))


def _keep_newest(table: dict[str, tuple[float, Latest]], key: str, time: float, event: Latest) -> None:
    if key not in table or time >= table[key][0]:
        table[key] = (time, event)
