"""Builds one grid's state, and syncs its pools and workers with the reports of the other controllers.

A new worker begins as a seat: capacity that is set aside on one node, like an assumed pod in kube-scheduler.
When the actuator admits a pod to the seat, that pod takes the seat's place in the state.
"""

from collections.abc import Iterable, MutableMapping
from dataclasses import replace
from functools import reduce

from sublet.api.envelope import Cause
from sublet.api.policy import Grid
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.gangs import allocation_of
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import ANY_NODE, ActuationFailure, Seat
from sublet.controllers.scaler.cache.departures import DepartureTracker
from sublet.controllers.scaler.cache.flavors import GridFlavors
from sublet.controllers.scaler.cache.model import (
    NodeInfo,
    PoolDemand,
    PoolInfo,
    PoolTemplate,
    WorkerInfo,
)
from sublet.controllers.scaler.cache.nodes import ElasticNodeCache, NodeCache
from sublet.controllers.scaler.cache.pod_sets import PodSetCache
from sublet.controllers.scaler.cache.pools import parts_of
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.cache.task_gaps import TaskGaps
from sublet.controllers.scaler.cache.tenants import build_tenants
from sublet.controllers.scaler.cache.topology import TopologyFilter
from sublet.controllers.scaler.sizes import exceeds, plus

_NO_ACTIVITY = Activity()


class GridCache:
    def __init__(
        self, grid: Grid, cache: Cache, seats: MutableMapping[str, Seat], gaps: TaskGaps, *, elastic: bool
    ) -> None:
        self.policy = grid
        self.elastic = elastic
        self.flavors = GridFlavors(grid, cache, seats, elastic=elastic)
        self.state = _empty_state(grid, cache, self.flavors)
        self.pools = {pool.key: pool.whole.first for pool in self.state.pools}
        """The first part of each Pool and pod set."""
        self.nodes = (ElasticNodeCache if elastic else NodeCache)(grid, cache, self.state, self.flavors)
        self.pod_sets = PodSetCache(cache, self.state, self.pools, self.flavors, self.nodes)
        self.departures = DepartureTracker(self.state, self.pools)
        self.state.topology = None if elastic else TopologyFilter(cache, self.pools)
        self.just_finished: dict[str, WorkerInfo] = {}
        """The workers that have fallen idle, or gone from one task to the next, since the last plan."""
        self.unrecorded: dict[str, None] = {}
        """The workers and seats that have come or gone since decisions were last stored."""
        self.loaded_at = 0.0
        self._cache = cache
        self._seats = seats
        self._gaps = gaps
        self._seat_of: dict[str, str] = {}

    def load(self, earlier: Iterable["GridCache"], time: float) -> None:
        """Fill the new state from the cache and the seats, and take over the timers of the states before."""
        self.loaded_at, pods = time, self._cache.worker_pods
        for key in self.pools:
            self._sync_template(key)
            self._sync_demand(key, time)
        filled = {each.pod.seat for each in pods.values()}
        for key, seat in self._seats.items():
            if seat.pool in self.pools and key not in filled:
                self._add_seat(key, seat, time)
        for key, seen in pods.items():
            self.pod_sets.sync_pod(None, seen)
            self._sync_pod(key, time)
        for old in earlier:
            self.nodes.inherit(old.nodes, old.pools)
            self.state.inherit_idle_times(old.state)
            self.departures.inherit(old.departures, pods)

    def is_outdated_by(self, changes: CacheChanges) -> bool:
        """Whether the state must be built again, because of an unforeseen resource or flavor."""
        if self.flavors.lacks_an_axis(changes):
            return True
        if not self.flavors.names:
            return False
        if any(self.flavors.has_changed(name) or self.flavors.is_new_kind(name) for name in changes.nodes):
            return True
        pods = filter(None, map(self._cache.worker_pods.get, changes.worker_pods))
        return any(
            not self._has_part_for(each)
            for each in pods
            if each.is_worker and tenant_of(each.pool) in self.state.tenant_named
        )

    def _has_part_for(self, seen: WorkerPod) -> bool:
        key, node, seat = seen.planned_as, seen.pod.node, self._seats.get(seen.pod.seat or "")
        if key in self.pools:
            return self._part_for(key, node, seat) is not None
        tenant = self.state.tenant_named[tenant_of(key)]
        parts = parts_of(key, tenant, self._cache, self.flavors) if key in self._cache.pod_sets else []
        return all(not p.has_one_flavor for p in parts) or self.flavors.of_worker(node, seat) in (
            part.flavor for part in parts
        )

    def _part_for(self, key: str, node: str | None, seat: Seat | None) -> PoolInfo | None:
        """The part in which a worker counts. A pod with neither a node nor a seat counts in the first."""
        if not (pool := self.pools[key]).has_one_flavor or not (node or seat):
            return pool
        flavor = self.flavors.of_worker(node, seat)
        return next((part for part in pool.whole.parts if part.flavor == flavor), None)

    def sync_pod_sets(self, changes: CacheChanges, time: float) -> bool:
        """Call this before `sync`, unless the state has just been loaded. Return whether any set changed."""
        if not self.pod_sets.selector_pools:
            return False
        for key in self.pod_sets.sync_sets([*changes.pod_sets, *changes.shapes]):
            self._sync_template(key)
        if changes.shapes:
            self.review_seats(time)
        has_changed = bool(changes.pod_sets or changes.shapes)
        for key, before in changes.worker_pods.items():
            seen = self._cache.worker_pods.get(key)
            has_changed |= self.pod_sets.sync_pod(before, seen)
            if seen and seen.own and seen.pod.gated and (pool := self.pools.get(seen.planned_as)):
                for part in pool.whole.parts:
                    part.demand = PoolDemand(Cause(seen.pod.uid))
        return has_changed

    def sync(self, changes: CacheChanges, time: float) -> bool:
        """Apply the changes, and return whether any of them could alter a decision."""
        for name in changes.nodes:
            self.nodes.sync(name)
        if changes.nodes and self.state.topology is not None:
            self.state.topology.forget_nodes()
        if changes.nodes:
            self.flavors.forget_gone_nodes(self.state.nodes)
        has_demand = False
        for key in changes.demand:
            has_demand |= self._sync_demand(key, time)
        has_workers = False
        for key, before in changes.worker_pods.items():
            seen = self._cache.worker_pods.get(key)
            if (before and before.is_worker) or (seen and seen.is_worker):
                has_workers = True
                self._sync_pod(key, time)
        for key in changes.activity:
            self.sync_activity(key, time)
        rolling = [key for key in (*changes.targets, *changes.peers) if self._sync_template(key)]
        reported = changes.nodes or has_demand or changes.activity or changes.gangs or changes.peers
        return bool(reported or has_workers or rolling)

    def sync_activity(self, key: str, time: float) -> None:
        if (worker := self.state.workers.get(key)) is None or key not in self._cache.worker_pods:
            return
        tasks_before = worker.activity.tasks
        worker.activity = self._cache.activity_of(key) or _NO_ACTIVITY
        busy = worker.allocation is not None or key in self._gaps.timers or self._cache.is_busy(key)
        moved_on = tasks_before and tasks_before != worker.activity.tasks and worker.allocation is None
        if (worker.busy and not busy) or moved_on:
            self.just_finished[key] = worker
        self.state.stale_sizing[worker.pool] = None
        if busy != worker.busy:
            self.state.set_busy(worker, busy, time)
        self.departures.remove_if_spent(worker, time)
        self.departures.sync_termination(worker, time)

    def on_actuation_failure(self, failure: ActuationFailure, time: float) -> None:
        if failure.why != "empty":
            self.departures.on_failed_deletion(failure, time)
        elif self._delete(failure.key):
            self._close_seat(failure.key)

    def give_seat(self, key: str, seat: Seat, time: float) -> None:
        self._seats[key] = seat
        self._add_seat(key, seat, time)

    def review_seats(self, time: float) -> None:
        """Keep an empty seat that was chosen for another shape of pod only if the new shape fits too."""
        for worker in [worker for pool in self.state.pools for worker in pool.workers.unbound.values()][::-1]:
            pool, seat = worker.pool, self._seats.get(worker.key)
            is_nowhere = not self.elastic and worker.node is not None and worker.node.name == ANY_NODE
            is_doubtful = is_nowhere or (seat and seat.shape != pool.fingerprint)
            if not (is_doubtful and worker.stage.is_replica and worker.is_replaceable):
                continue
            if seat and self.fits_its_node(worker) and not self._cache.shape_of(pool.key).failure:
                self._seats[worker.key] = replace(seat, shape=pool.fingerprint)
                self.unrecorded[worker.key] = None
            else:
                self.state.remove(worker, "Unschedulable" if is_nowhere else "Reshaped", time)

    def fits_its_node(self, worker: WorkerInfo) -> bool:
        """Whether, as far as Sublet can see, this unbound worker can run where it is counted."""
        pool, seat = worker.pool, self._seats.get(self._seat_of.get(worker.key, worker.key))
        suitable = self.nodes.suitable(pool, seat.token if seat else None)
        if worker.node is None or worker.node.name not in suitable:
            return False
        withdrawn = [each for each in pool.workers.unbound.values() if not each.stage.is_replica]
        for scope in worker.scopes:
            free = reduce(plus, (each.size for each in withdrawn if scope in each.scopes), scope.free)
            if exceeds(self.state.nothing, free, worker.size):
                return False
        # Topology rules are checked as each seat is given, so a seat from before they were known is void.
        return not (pool.template.peers and worker.key in self._seats and worker.allocation is None)

    def _sync_demand(self, key: str, time: float) -> bool:
        """Return whether more has changed than the length of a backlog that the pool cannot work off yet."""
        if (pool := self.pools.get(key)) and (demand := self._cache.demand.get(key)):
            before, had_backlog = pool.demand, pool.whole.has_backlog()
            current = PoolDemand(
                demand.cause,
                demand.open,
                demand.waiting > 0,
                demand.typical_s,
                demand.presumes_busy(drains_on_sigterm=pool.spec.drains_on_sigterm),
                demand.polled,
                demand.sheds,
                demand.rebalances,
                demand.holds,
                demand.falls_back,
                demand.max_workers,
                max(0, demand.open - demand.waiting),
            )
            for part in pool.whole.parts:
                part.demand = current
                self.state.stale_sizing[part] = None
            has_new_terms = pool.demand.terms != before.terms
            for worker in pool.whole.workers() if has_new_terms else ():
                self.sync_activity(worker.key, time)
            return has_new_terms or not (had_backlog and pool.whole.has_backlog())
        return key in self.pools

    def _sync_template(self, key: str) -> bool:
        """Return whether the pool's template is being rolled out."""
        if (pool := self.pools.get(key)) is None:
            return False
        target = self._cache.targets.get(key)
        rolling = target is not None and target.rolling and target.gated
        revision = target.revision if target else None
        for part in pool.whole.parts:
            part.template = PoolTemplate(revision, rolling, self._cache.peers.get(key, ()))
        self.state.dirty.add(pool.tenant)
        return rolling

    def _sync_pod(self, key: str, time: float) -> None:
        seen = self._cache.worker_pods.get(key)
        if seen is None or not seen.is_worker or seen.planned_as not in self.pools:
            self._close_seat(self._seat_of.pop(key, ""))
            self._delete(key)
            self.nodes.sync_foreign_worker(key, seen.pod if seen and seen.is_worker else None)
            return
        pod, worker = seen.pod, self._worker_for(key, seen, time)
        if pod.ready and not worker.ready:
            worker.ready = True
            if not worker.busy:
                self.state.set_busy(worker, False, time)
        worker.killed_at = pod.killed_at
        worker.revision = pod.revision
        worker.grace_s = pod.grace_s if pod.node is not None else None
        # A disruption budget does not count a pod that has yet to start, or that has ended.
        runs = (pod.ready or seen.was_ready) and pod.node is not None and not (pod.killed_at or pod.ended)
        worker.budgeted = runs and seen.budget is not None
        worker.told_to_drain = pod.draining or pod.killed_at is not None or worker.stage.is_draining
        worker.told_to_drain |= self.nodes.is_in_another_grid(pod.node or "") and not worker.pool.paused
        if pod.node is not None:
            self.state.set_bound(worker)
            self._note_misplacement(worker, pod.node)
        self.sync_activity(key, time)
        if worker.told_to_drain and worker.stage.takes_tasks:
            self.state.cancel_departure(worker, time)

    def _worker_for(self, key: str, seen: WorkerPod, time: float) -> WorkerInfo:
        """Find, add or move the pod's worker. Until a pod is bound, it is counted on the node of its seat."""
        pod, seat_key = seen.pod, seen.pod.seat or ""
        seat = self._seats.get(seat_key)
        pool = self._part_for(seen.planned_as, pod.node, seat)
        assert pool is not None, "The state is built again when a worker has no part."
        name = pod.node or (seat and seat.node)
        node = self.nodes.node(name) if name else None
        size = tuple(map(max, self.flavors.size(pod.requests, pool.flavor), pool.stated_size))
        worker = self.state.workers.get(key)
        gang = seen.gang
        if (
            worker is None
            or (worker.node, worker.size, worker.gang) != (node, size, gang)
            or worker.pool is not pool
        ):
            # Anyone who may edit a pod can write its seat, and could name another worker there.
            earlier = self._delete(key) or (self._delete(seat_key) if seat else None)
            earlier = earlier or _new_worker(seat_key, pool, node, time)
            self._add(worker := replace(earlier, key=key, pool=pool, size=size, node=node, gang=gang))
        if seat is not None and pod.node is None:
            self._seat_of[key] = seat_key
        elif seat is not None:
            self._seat_of.pop(key, None)
            self._close_seat(seat_key)
        return worker

    def _add_seat(self, key: str, seat: Seat, time: float) -> None:
        pool = self._part_for(seat.pool, None, seat)
        assert pool is not None, "A seat is given to a part."
        worker = _new_worker(key, pool, self.nodes.node(seat.node), time)
        worker.gang = seat.member.gang if seat.member else None
        self._add(worker)

    def _add(self, worker: WorkerInfo) -> None:
        self.unrecorded[worker.key] = None
        self.state.add_worker(worker)
        self._note_misplacement(worker, worker.node.name if worker.node else None)

    def _note_misplacement(self, worker: WorkerInfo, node: str | None) -> None:
        worker.is_misplaced = bool(worker.pool.spec.flavors) and self.flavors.is_unlisted(worker.pool, node)

    def _delete(self, key: str) -> WorkerInfo | None:
        if (worker := self.state.workers.get(key)) is not None:
            self.state.delete_worker(worker)
            self.unrecorded[key] = None
            self.just_finished.pop(key, None)
            self.departures.timers.cancel(key)
        return worker

    def _close_seat(self, key: str) -> None:
        if self._seats.pop(key, None) is not None:
            self.unrecorded[key] = None


def _new_worker(seat: str, pool: PoolInfo, node: NodeInfo | None, time: float) -> WorkerInfo:
    allocation, revision = allocation_of(seat), pool.template.revision
    busy = allocation is not None
    return WorkerInfo(seat, pool, pool.size, node, allocation, busy=busy, idle_since=time, revision=revision)


def _empty_state(grid: Grid, cache: Cache, flavors: GridFlavors) -> GridState:
    """The grid's tenants and pools, sorted by name so that the order of the policy decides no tie."""
    tenants = build_tenants(grid, cache.policy, flavors.axes)
    named = {tenant.name: tenant for tenant in tenants}
    for key in sorted(cache.planned_keys()):
        if tenant := named.get(tenant_of(key)):
            tenant.pools += parts_of(key, tenant, cache, flavors)
    return GridState(flavors.axes, tenants, grid.spec.kill_after)
