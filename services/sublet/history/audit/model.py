"""The state of the grid that the events so far imply. The checks read this model, which judges nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter

from sublet.api.envelope import Envelope
from sublet.api.events import Explained, HoldChanged, Notice, ReplicaChange, WorkerChanged
from sublet.api.policy import Policy, key_of
from sublet.history.audit.borrowing import Workers
from sublet.history.audit.breaches import Tolerance
from sublet.history.audit.health import AuditedHealth
from sublet.history.audit.objects import AuditedPool, AuditedWorker, DescribedNode
from sublet.history.audit.own_pods import AuditedPodQueue
from sublet.history.audit.quotas import Amounts, AuditedQuotas, CountedPod, exact
from sublet.history.audit.reservations import AuditedReservations
from sublet.history.audit.tasks import AuditedTasks

Measure = Callable[[AuditedPool], Counter[CountedPod]]
"""Counts some of a pool's workers, by their shapes."""


present: Measure = attrgetter("present")
staying: Measure = attrgetter("staying_shapes")


def granted(pool: AuditedPool, flavor: str | None = None) -> Counter[CountedPod]:
    """A pod that no event has named yet is taken to be like the pool's newest, and of this flavor.

    Of a tenant's own pods, it is taken to be as large as any that waits.
    """
    if not pool.unseen:
        return pool.staying_shapes
    requests = (pool.pods and pool.pods.largest) or pool.requests
    return pool.staying_shapes + Counter({CountedPod(requests, flavor): pool.unseen})


def served(pool: AuditedPool) -> Counter[CountedPod]:
    """The staying workers that have a node and have not failed."""
    return pool.staying_shapes - Counter(worker.shape for worker in pool.unserved)


def stated_replicas(pool: AuditedPool) -> Counter[CountedPod]:
    """The pool's replicas, each at the size that the policy states."""
    return Counter({CountedPod(): pool.replicas or 0})


def replicas(pool: AuditedPool) -> Counter[CountedPod]:
    """The least that the replicas take. Pods' own sizes count only if every staying worker is a replica."""
    if pool.pods:
        return Counter(each.shape for each in pool.staying.values() if not each.notice and each.has_seat)
    unnamed = (pool.replicas or 0) - len(pool.staying)
    return pool.staying_shapes + Counter({CountedPod(): unnamed}) if unnamed >= 0 else stated_replicas(pool)


class AuditModel:
    def __init__(self, policy: Policy, tolerance: Tolerance) -> None:
        self.tolerance = tolerance
        self.time = -math.inf
        self.start = math.inf
        self.pools: dict[str, AuditedPool] = {}
        self.workers: dict[str, AuditedWorker] = {}
        """By `tenant/name`. Workers that are gone are kept, since events about them may follow."""
        self.on_node: defaultdict[str, dict[AuditedWorker, None]] = defaultdict(dict)
        self.flavor_of_node: dict[str, str | None] = {}
        self.described: dict[str, DescribedNode] = {}
        """All the nodes, if the auditor was told of them."""
        self.revision = 0
        """Grows with every change other than the progress of ordinary tasks."""
        self.disturbed_at = -math.inf
        """When the nodes, the pods or a reservation in force last changed by no decision of Sublet's."""
        self.holds: dict[str, tuple[HoldChanged, float]] = {}
        """By task, the latest event of each hold that is not released, and when its nodes were locked."""
        self.tasks = AuditedTasks(self.pools, self.workers)
        self.resized_at: defaultdict[str, float] = defaultdict(lambda: -math.inf)
        self.node_lost_at = -math.inf
        self.intruded_at = -math.inf
        """When a tenant's own pod last took room that Sublet had not given it."""
        self._has_preexisting = False
        self._changing_until = -math.inf
        self.reservations = AuditedReservations(AuditedQuotas(policy))
        self.set_policy(policy)

    def set_policy(self, policy: Policy) -> None:
        self.quotas = AuditedQuotas(policy)
        for pool in policy.pools:
            grid = policy.grid_of[pool.spec.tenant].spec
            audited = self.pools.setdefault(pool.key, AuditedPool(pool.key, pool.name, pool.spec, grid))
            audited.spec = pool.spec
            audited.grid = grid
            audited.pods = (audited.pods or AuditedPodQueue()) if pool.spec.selector else None
        if self.time > -math.inf:
            self.quotas.advance_to(self.time)
            # The policy changed at an unknown time before the next event, so it counts from that event.
            self.quotas.until = self.time
            self._changing_until = math.inf
        self.reservations.set_quotas(self.quotas)

    def advance_to(self, time: float) -> None:
        self.time = time
        is_due = time >= self.quotas.until
        self.revision += is_due
        if self.quotas.advance_to(time) or self._changing_until == math.inf:
            self._changing_until = time + self.tolerance.delay_s
        for key, spec in self.quotas.pool_specs.items() if is_due else ():
            self.pools[key].spec = spec

    @property
    def is_policy_changing(self) -> bool:
        """Whether a change of policy or schedule is so close that Sublet may be using other quotas."""
        return self.time < self._changing_until or self.quotas.until < self.time + self.tolerance.skew_s

    @property
    def is_complete(self) -> bool:
        """Whether no worker or task seems to be older than the history."""
        return not (self._has_preexisting or self.tasks.has_preexisting)

    def knows_next_pod(self, pool: AuditedPool) -> bool:
        """Whether events show which worker the pool needs next, and that nothing but room holds it back.

        They do not describe a pod's constraints, so outside a simulation one like it must have run.
        """
        if pool.pods is None:
            return True
        is_plain = pool.has_run or not self.tolerance.skew_s
        return bool(pool.pods.waiting) and not pool.pods.in_gangs and is_plain

    def is_external(self, tenant: str) -> bool:
        known = self.quotas.policy.tenant_named.get(tenant)
        return known is None or known.spec.queue == "external"

    def lag_s(self, tenant: str) -> float:
        """How long after its time Sublet is sure to know of a task's event."""
        return self.tolerance.skew_s + (self.tolerance.lag_s if self.is_external(tenant) else 0)

    def patience_s(self, tenant: str) -> float:
        """How long after its time Sublet is sure to have acted on a task's event."""
        return self.lag_s(tenant) + self.tolerance.outage_s

    def covered(self, level: str) -> list[Amounts]:
        """What the level may hold without borrowing, in each reading of its reservation in force."""
        return self.quotas.readings(level, self.reservations.in_force(level))

    def settled_in_force(self, tenant: str) -> dict[str, int] | None:
        """The reservation in force, or `None` if some service may not yet know of its last change."""
        changed_at = self.reservations.changed_at.get(tenant, math.inf)
        is_settled = self.time > changed_at + self.tolerance.delay_s
        return self.reservations.in_force(tenant) if is_settled else None

    def size(self, pool: AuditedPool, flavor: str | None = None) -> Counter[str]:
        """The expected requests of the pool's next worker, if it gets a node of this flavor."""
        requests = pod.requests if (pod := pool.next_pod) else pool.requests
        size = self.quotas.size_of(pool.key, CountedPod(requests, flavor))
        return size | self.quotas.in_flavor(pool.tenant, pool.gated_size, flavor) if pool.gated_size else size

    def sizes(self, pool: AuditedPool) -> list[Counter[str]]:
        """Each different way in which the pool's next worker may count. Any waiting pod may be next."""
        flavors = self.quotas.flavors[pool.key]
        sizes = [self.size(pool, flavor) for flavor in flavors]
        for requests in pool.pods.sizes if pool.pods else ():
            sizes += [self.quotas.size_of(pool.key, CountedPod(requests, flavor)) for flavor in flavors]
        return [size for index, size in enumerate(sizes) if size not in sizes[:index]]

    def size_of(self, worker: AuditedWorker) -> Counter[str]:
        return self.quotas.size_of(worker.pool.key, worker.shape)

    @property
    def current_pools(self) -> list[AuditedPool]:
        """The pools of the current policy."""
        return [self.pools[pool.key] for pool in self.quotas.policy.pools]

    def pools_of(self, *tenants: str) -> list[AuditedPool]:
        return [
            self.pools[pool.key] for tenant in tenants for pool in self.quotas.policy.pools_of.get(tenant, ())
        ]

    def used(self, tenants: Iterable[str], measure: Measure) -> Counter[str]:
        amounts: Counter[str] = Counter()
        for pool in self.pools_of(*tenants):
            for shape, workers in measure(pool).items():
                for name, need in self.quotas.size_of(pool.key, shape).items():
                    amounts[name] = amounts.get(name, 0) + need * workers
        return amounts

    def held(self, level: str, measure: Measure) -> Workers:
        """The workers of a team, or of all the teams below a department."""
        return [
            (self.quotas.size_of(pool.key, shape), workers)
            for pool in self.pools_of(*self.quotas.subtree[level])
            for shape, workers in measure(pool).items()
        ]

    def with_unlent(
        self, tenant: str, measure: Measure, reserved: Mapping[str, Amounts], below: str | None = None
    ) -> Counter[str]:
        """What the tenant cannot grow into, in its grid or `below` one level: usage, and unlent quota."""
        quotas = self.quotas

        def taken_by(level: str) -> Counter[str]:
            taken = self.used([level], measure)
            for child in quotas.children[level]:
                taken.update(taken_by(child))
            return taken if level in quotas.path[tenant] else taken | quotas.unlent(level, reserved[level])

        tops = (
            [below] if below else [each for each in quotas.neighbours[tenant] if len(quotas.path[each]) == 1]
        )
        return sum(map(taken_by, tops), Counter())

    def pool_named(self, tenant: str | None, name: str | None) -> AuditedPool | None:
        key = key_of(tenant or "", name or "")
        return self.pools[key] if key in self.quotas.size else None

    def worker_named(self, pool: AuditedPool, name: str, *, starting: bool = False) -> AuditedWorker:
        """Find or add the worker. One that is `starting` under the name of a gone worker is a new one."""
        worker = self.workers.get(key := key_of(pool.tenant, name))
        starting |= pool.pods is not None and name in pool.pods.waiting
        if worker is not None and not (worker.gone and starting):
            return worker
        worker = self.workers[key] = AuditedWorker(name, pool, not (starting or pool.from_zero), self.time)
        worker.requests = pool.requests
        pool.add_staying(worker)
        self._has_preexisting |= worker.preexisting
        pool.present[worker.shape] += 1
        pool.unseen = max(0, pool.unseen - 1)
        self.tasks.attach_pod(worker)
        self.tasks.attach_early_task(key, worker)
        return worker

    def apply(self, envelope: Envelope) -> None:
        """Apply what an event says of tasks. The methods below apply what it says of pools and workers."""
        if isinstance(envelope.event, Explained):
            self.revision += 1
            self.start = min(self.start, envelope.time)
        self.tasks.apply(envelope, self.quotas.policy)

    def apply_replica_change(self, pool: AuditedPool, event: ReplicaChange) -> None:
        self._has_preexisting |= pool.replicas is None and event.previous > 0
        for name in event.remove:
            worker = self.worker_named(pool, name)
            worker.removed = True
            pool.remove_staying(worker)
            if not (worker.ending or worker.eviction):
                pool.being_removed[worker] = None
        # No event names a worker that is kept after all, but the count shows when all of them are.
        if event.reason == "Kept" and event.replicas >= len(pool.staying) + len(pool.being_removed):
            for worker in pool.being_removed:
                pool.add_staying(worker)
            pool.being_removed.clear()
        pool.from_zero |= event.previous == 0
        pool.replicas = event.replicas
        pool.unseen = max(0, event.replicas - len(pool.staying))
        self.resized_at[event.tenant] = self.time

    def apply_worker_change(self, worker: AuditedWorker, event: WorkerChanged) -> None:
        pool = worker.pool
        gone = event.state == "gone"
        if worker.node is not None:
            self.on_node[worker.node].pop(worker, None)
        if event.node is not None and not gone:
            self.on_node[event.node][worker] = None
            pool.nodes.add(event.node)
            if worker.pod:
                worker.pod.pod_set.nodes.add(event.node)
        self._note_disturbance(worker, event)
        if event.node is not None and not gone:
            self.flavor_of_node[event.node] = event.flavor
        was_staying = not worker.is_departing
        pool.remove_staying(worker)
        pool.present -= Counter({worker.shape: not worker.gone})
        worker.node = event.node
        worker.flavor = event.flavor
        worker.was_leaving |= event.state == "leaving"
        worker.dedicated = event.dedicated
        worker.gone = gone
        self._note_pod(worker, event)
        pool.present += Counter({worker.shape: not gone})
        if event.reason == "NodeLost":
            worker.lost = True
            self.node_lost_at = self.time
        worker.lost |= event.reason == "StorageLimitExceeded"
        if gone or event.reason == "Terminating":
            worker.ending_since = min(worker.ending_since, self.time)
            pool.being_removed.pop(worker, None)
        if was_staying and not worker.ending:
            pool.add_staying(worker)

    def _note_disturbance(self, worker: AuditedWorker, event: WorkerChanged) -> None:
        is_new_node = event.node is not None and event.node not in self.flavor_of_node
        is_ending = event.state == "gone" or event.reason == "Terminating"
        is_unasked = is_ending and not (worker.is_departing or worker.dedicated)
        if is_new_node or is_unasked or event.failure or event.reason == "NodeLost":
            self.disturbed_at = self.time

    def _note_pod(self, worker: AuditedWorker, event: WorkerChanged) -> None:
        pool = worker.pool
        is_ready = event.state == "ready" and event.failure is None
        if event.requests is not None:
            worker.requests = tuple(sorted(exact(event.requests).items()))
            if event.state == "starting" or not pool.requests:
                if pool.requests != worker.requests:
                    self.disturbed_at = self.time
                pool.requests = worker.requests
        if event.state == "gone" and (worker.failure or not worker.has_run):
            pool.bad_pod_deleted_at = self.time
        self._note_health(pool.health, worker, event, is_ready=is_ready)
        if worker.pod:
            self._note_health(worker.pod.pod_set.health, worker, event, is_ready=is_ready)
        worker.ready = is_ready
        worker.failure = event.failure
        worker.has_run |= is_ready

    def _note_health(
        self, health: AuditedHealth, worker: AuditedWorker, event: WorkerChanged, *, is_ready: bool
    ) -> None:
        pool = worker.pool
        if worker.failure and worker.failure != event.failure:
            health.note_end_of_failure(worker.name, self.time)
        if is_ready and not worker.ready:
            health.note_ready()
        elif event.failure and event.failure != worker.failure:
            # A pod that has run may have crashed on a bad task. In an elastic grid, Pending pods are normal.
            is_own_fault = worker.has_run and any(each.ready for each in pool.staying.values())
            awaits_node = event.node is None and pool.grid.elastic
            counts = event.state != "leaving" and not (is_own_fault or awaits_node)
            health.note_failure(worker.name, event.failure, self.time, counts=counts)

    def apply_notice(self, worker: AuditedWorker, event: Notice) -> None:
        if worker.notice is None:
            worker.noticed_at = self.time
        worker.notice = event if event.state == "served" else None
        worker.was_noticed = True
        if event.state == "withdrawn" and not worker.ending:
            worker.eviction = None
            worker.pool.add_staying(worker)

    def apply_eviction(self, worker: AuditedWorker, envelope: Envelope) -> None:
        worker.eviction = envelope
        worker.pool.being_removed.pop(worker, None)
        worker.pool.remove_staying(worker)

    def apply_hold(self, event: HoldChanged) -> None:
        _, locked_at = self.holds.pop(key := key_of(event.tenant, event.task), (None, self.time))
        if event.state in ("draining", "granted"):
            self.holds[key] = event, locked_at if event.state == "granted" else self.time
