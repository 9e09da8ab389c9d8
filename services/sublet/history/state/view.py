"""A materialized view of an installation, built from its public events and its services' reports."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import TypeVar

from sublet.accounting.amounts import ReservationSchedule, flavored_names
from sublet.accounting.tree import TenantTree
from sublet.api import events
from sublet.api.envelope import Envelope
from sublet.api.policy import Policy, key_of
from sublet.api.policy.flavors import flavor_of, split_flavor
from sublet.api.units import Quantities
from sublet.controllers.actuator.subtrees import change_in_gated
from sublet.controllers.framework.cache import Cache, at_least
from sublet.controllers.framework.controller import Message
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.ledger import Uncertainty
from sublet.controllers.framework.resources import quantities
from sublet.controllers.framework.tenant_lags import TenantLag
from sublet.history.state.series import Point, Series
from sublet.history.state.tasks import TaskTracker, TrackedTask
from sublet.history.state.workers import WorkerShape, WorkerTracker

Latest = TypeVar("Latest")


class InstallationView:
    """Events may repeat or come late. A task or a worker is kept while it is open, and for an hour after.

    A department's amounts cover its subtree, and `None` means unknown. Names are as users wrote them, so
    whoever shows a name must escape it. Payloads are never shown.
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
        self._gated = Counter[str]()
        """By Pool with a selector, how many of its pods wait in the observer's reports."""
        self._depths: dict[str, tuple[float, events.QueueDepth]] = {}
        """Each pool's latest depth that has counts."""
        self._read_failures: dict[str, tuple[float, events.ReadFailure | None]] = {}
        self._pools_with_starts: set[str] = set()
        self._reservations: dict[str, tuple[float, events.Reservation]] = {}
        self.node_sizes: dict[str, Quantities] = {}
        self._node_labels: dict[str, Mapping[str, str]] = {}
        self._series: defaultdict[str, Series] = defaultdict(Series)
        self._dirty: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """The tenants whose series needs a new point, with their notices and evictions since the last."""
        self._index_policy()

    def on_event(self, envelope: Envelope) -> None:
        event = envelope.event
        time = envelope.time
        if time > self.last_event_at:
            self._advance_to(time)
        tenant = getattr(event, "tenant", None)
        is_tenant = tenant in self.policy.tenant_named or not self.policy.tenants
        levels = [self._dirty[each] for each in self.tree.path(tenant)] if tenant and is_tenant else []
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
                _count(levels, "notices", self.workers.on_notice(event, time))
            case events.Eviction():
                self.tasks.on_eviction(event)
                _count(levels, "evictions", self.workers.on_eviction(event, time))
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
        self._gated += change_in_gated(self.cache, changes)
        if changes.policy:
            self._index_policy()
        for name in changes.nodes:
            if node := self.cache.nodes.get(name):
                self.node_sizes[name] = quantities(node.allocatable)
                self._node_labels[name] = node.labels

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
        """Name every tenant, each department before its subtree, and siblings in alphabetical order."""
        names = {*self.policy.tenant_named, *self.workers.sizes, *self._series, *self._dirty}
        return self.tree.in_order(sorted(names))

    def flavored_names(self, tenant: str) -> list[str]:
        """Name the resources that the tenant's grid counts by flavor, each in all and in every flavor."""
        return self._flavored_names[grid.name] if (grid := self.policy.grid_of.get(tenant)) else []

    def pools_of(self, tenant: str) -> list[str]:
        """Name the policy's pools and any other that has workers. With no policy, name every pool seen."""
        seen = self.workers.sizes.get(tenant, Counter())
        if tenant not in self.policy.pools_of:
            return sorted(seen)
        return sorted({*(pool.name for pool in self.policy.pools_of[tenant]), *+seen})

    def pool_of(self, task: TrackedTask) -> str:
        """Return an empty name if no event names the task's pool and the tenant has not exactly one."""
        return task.pool or self._only_queue_of(task.tenant)

    def has_selector(self, pool: str) -> bool:
        known = self.policy.pool_keyed.get(pool) or self.cache.policy.pool_keyed.get(pool)
        return known is not None and known.spec.selector is not None

    def _only_queue_of(self, tenant: str) -> str:
        pools = [name for name in self.pools_of(tenant) if not self.has_selector(key_of(tenant, name))]
        return pools[0] if len(pools) == 1 else ""

    def reserved(self, tenant: str, time: float) -> Quantities | None:
        """Return what the policy and its schedules reserve for the tenant."""
        if tenant not in self.policy.tenant_named:
            return latest.reserved if (latest := self.reservation(tenant)) else None
        return self.schedule.at(time)[0].get(tenant)

    def reservation(self, tenant: str) -> events.Reservation | None:
        """Return the scaler's latest `reservation` event for the tenant."""
        return self._reservations[tenant][1] if tenant in self._reservations else None

    def in_force(self, tenant: str, time: float) -> Quantities | None:
        """Return what the tenant can reclaim: its whole reservation, unless the scaler reports less."""
        reserved = self.reserved(tenant, time)
        latest = self.reservation(tenant)
        if reserved is None or latest is None or latest.in_force == latest.reserved:
            return reserved
        cut = {
            name: n for name in reserved if (n := latest.in_force.get(name, 0)) < latest.reserved.get(name, 0)
        }
        return {name: min(amount, cut.get(name, amount)) for name, amount in reserved.items()}

    def worker_size(self, pool: str, shape: WorkerShape) -> Quantities:
        """Return what a worker's pod requests, but no less than the policy sets aside for it.

        If no event gives the pod's requests, those of the pool's template are used.
        """
        known = self.policy.pool_keyed.get(pool) or self.cache.policy.pool_keyed.get(pool)
        if shape.requests is None:
            return quantities(at_least(self.cache.shape_of(known.key).requests, known)) if known else {}
        size = {"cpu": 0.0, **dict(shape.requests)}
        stated = known.spec.worker.requests if known and not known.spec.selector else {}
        return size | {name: max(amount, size.get(name, 0)) for name, amount in stated.items()}

    def worker_amount(self, pool: str, shape: WorkerShape, name: str) -> float:
        resource, flavor = split_flavor(name)
        return self.worker_size(pool, shape).get(resource, 0) if flavor in (None, shape.flavor) else 0

    def held(self, tenant: str, name: str = "cpu") -> float:
        """Count the tenant's workers and the rest of the nodes that it holds, where their sizes are known."""
        amount = sum(
            workers * self.worker_amount(key_of(team, pool), shape, name)
            for team in self.tree.subtree(tenant)
            for (pool, shape), workers in self.workers.shapes.get(team, {}).items()
        )
        for _, hold in self.holds.values():
            if hold.state == "granted" and tenant in self.tree.path(hold.tenant):
                amount += sum(self._beside_workers(node, hold.tenant, name) for node in hold.nodes)
        return round(amount, 3)

    def unsized_pools(self, tenant: str) -> list[str]:
        """Name the tenant's pools that have a worker of unknown size."""
        shapes = self.workers.shapes.get(tenant, ())
        return sorted(
            {pool for pool, each in shapes if "cpu" not in self.worker_size(key_of(tenant, pool), each)}
        )

    def is_presumed_busy(self, pool: str) -> bool:
        """Whether all ready workers count as busy, as the scaler assumes of a pool with no `task-started`."""
        known = self.policy.pool_keyed.get(pool)
        if self.has_selector(pool):
            return True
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
        if "ledger" in self.reporting:
            counts = {
                key: each.waiting for key, each in self.cache.demand.items() if tenant_of(key) == tenant
            }
            pools = (pool.key for pool in self.policy.pools_of.get(tenant, ()) if pool.spec.selector)
            pods = self._gated if "observer" in self.reporting else self.tasks.waiting
            counts |= {key: pods[key] for key in pools}
            return Counter({name_of(key): count for key, count in counts.items()})
        waiting: Counter[str] = Counter()
        for key, tasks in self.tasks.waiting.items():
            if tenant_of(key) == tenant:
                waiting[name_of(key) or self._only_queue_of(tenant)] += tasks
        for key, (_, depth) in self._depths.items():
            if tenant_of(key) == tenant:
                waiting[name_of(key)] = depth.waiting
        return waiting

    def _index_policy(self) -> None:
        self.tree = TenantTree(self.policy)
        self.schedule = ReservationSchedule(self.policy)
        self._flavored_names = {grid.name: flavored_names(self.policy, grid) for grid in self.policy.grids}

    def _beside_workers(self, node: str, tenant: str, name: str) -> float:
        resource, flavor = split_flavor(name)
        if flavor and flavor != flavor_of(
            self._node_labels.get(node, {}), self.policy.grid_of[tenant].spec.flavors
        ):
            return 0
        workers = self.workers.on_node.get(node, {}).values()
        taken = sum(self.worker_amount(worker.pool_key, worker.shape, name) for worker in workers)
        return max(0, self.node_sizes.get(node, {}).get(resource, 0) - taken)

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
            self.node_sizes.setdefault(event.node, event.allocatable)
        if event.labels:
            self._node_labels.setdefault(event.node, event.labels)

    def _advance_to(self, time: float) -> None:
        for tenant in list(self._dirty):
            self._sample(tenant, self.last_event_at)
        self.last_event_at = time
        self.tasks.forget(time)
        self.workers.forget(time)

    def _sample(self, tenant: str, time: float) -> None:
        amounts = self.held(tenant), (self.in_force(tenant, time) or {}).get("cpu", 0)
        counts = self._dirty.pop(tenant, Counter())
        self._series[tenant].add(Point(time, *amounts, counts["notices"], counts["evictions"]))


def _count(levels: list[Counter[str]], kind: str, is_new: bool) -> None:
    for counts in levels:
        counts[kind] += is_new


def _keep_newest(table: dict[str, tuple[float, Latest]], key: str, time: float, event: Latest) -> None:
    if key not in table or time >= table[key][0]:
        table[key] = (time, event)
