"""Keeps one grid's workers in step with what the other services report."""

from collections.abc import MutableMapping
from dataclasses import replace
from functools import reduce

from sublet.api.events import CLOCK_SKEW_S
from sublet.api.policy import Grid
from sublet.controllers.framework.cache import Cache, at_least
from sublet.controllers.framework.messages.departures import Departure, Stage
from sublet.controllers.framework.messages.gangs import allocation_of
from sublet.controllers.framework.messages.ledger import Activity
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import ANY_NODE, ActuationFailure, Seat
from sublet.controllers.scaler.cache.layout import lay_out
from sublet.controllers.scaler.cache.model import NodeInfo, PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.nodes import ElasticNodeCache, NodeCache
from sublet.controllers.scaler.cache.task_gaps import TaskGaps
from sublet.controllers.scaler.cache.topology import TopologyFilter
from sublet.controllers.scaler.calendar import SOMEDAY
from sublet.controllers.scaler.preemption.victims import under_notice
from sublet.controllers.scaler.scheduling.rollout import is_rolling
from sublet.controllers.scaler.sizes import Size, along, exceeds, plus
from sublet.controllers.workloads import kind_of

STUCK_AFTER_S = 30
"""How long past its kill time a pod may linger before claimants look elsewhere."""
SHUN_FOR_S = 300
PROTECT_FOR_S = 60

_NO_ACTIVITY = Activity()


class GridCache:
    def __init__(
        self, grid: Grid, cache: Cache, seats: MutableMapping[str, Seat], gaps: TaskGaps, *, elastic: bool
    ) -> None:
        self._cache, self._seats, self._gaps = cache, seats, gaps
        self.room = lay_out(grid, cache)
        self.terrain = (ElasticNodeCache if elastic else NodeCache)(grid, cache, self.room)
        self.elastic = elastic
        self.pools = {pool.key: pool for pool in self.room.pools}
        self.room.topology = None if elastic else TopologyFilter(cache, self.pools)
        self.workers: dict[str, WorkerInfo] = {}
        self.stirred: dict[str, WorkerInfo] = {}
        self.touched: dict[str, None] = {}
        """The workers and seats that have come or gone, since the minutes were last written."""
        self._seat_of: dict[str, str] = {}
        self._alarms: dict[str, float] = {}
        self._shunned_until: dict[tuple[str, str], float] = {}

    def next_alarm(self) -> float | None:
        return min((*self._alarms.values(), *self._shunned_until.values()), default=None)

    def add_seat(self, key: str, seat: Seat, time: float) -> None:
        pool = self.pools[seat.pool]
        self._add(_newcomer(key, key, pool, pool.size, self.terrain.node(seat.node), time))

    def give_seat(self, key: str, seat: Seat, time: float) -> None:
        self._seats[key] = seat
        self.add_seat(key, seat, time)

    def review_seats(self, time: float) -> None:
        """Keep each empty seat that was chosen for another kind of pod only if this kind fits there too."""
        for worker in [worker for pool in self.room.pools for worker in pool.unbound.values()][::-1]:
            pool, seat = worker.pool, self._seats.get(worker.key)
            is_nowhere = not self.elastic and worker.node is not None and worker.node.name == ANY_NODE
            if not worker.is_replica or not (is_nowhere or (seat and seat.shape != pool.fingerprint)):
                continue
            if seat and self.has_room(worker) and not self._cache.shape_of(pool.key).failure:
                self._seats[worker.key] = replace(seat, shape=pool.fingerprint)
                self.touched[worker.key] = None
            else:
                self.room.send_off(worker, "Unschedulable" if is_nowhere else "Reshaped", time)

    def has_room(self, worker: WorkerInfo) -> bool:
        """Whether, as far as Sublet can see, this unbound worker can run where it is counted."""
        room, pool, node = self.room, worker.pool, worker.node
        if node is None or node.name not in self.terrain.suited(pool, self._token_of(worker)):
            return False
        withdrawn = [each for each in pool.unbound.values() if not each.is_replica]
        for place in worker.places:
            free = reduce(plus, (each.size for each in withdrawn if place in each.places), place.free)
            if exceeds(room.nothing, free, worker.size):
                return False
        # The rules are checked as each seat is given, so a seat from before they were known is void.
        return not (pool.peers and worker.key in self._seats and worker.allocation is None)

    def _token_of(self, worker: WorkerInfo) -> str | None:
        seat = self._seats.get(self._seat_of.get(worker.key, worker.key))
        return seat.token if seat else None

    def inherit(self, earlier: "GridCache") -> None:
        """A new layout keeps the clocks running, or a policy that changes often would stop scale-in."""
        for key, pool in self.pools.items():
            if before := earlier.pools.get(key):
                pool.surplus_since, pool.budget_refused_until = (
                    before.surplus_since,
                    before.budget_refused_until,
                )
                pool.tenant.overrides_budgets_until = before.tenant.overrides_budgets_until
        for (key, node), until in earlier._shunned_until.items():
            if key in self.pools and self.pools[key].fingerprint == earlier.pools[key].fingerprint:
                self._shunned_until[key, node] = until
                self.terrain.shun(key, node)
        for key, worker in self.workers.items():
            if (old := earlier.workers.get(key)) and (old.busy, old.ready) == (worker.busy, worker.ready):
                worker.idle_since = old.idle_since
            if old and old.protected_until > worker.idle_since and key in self._cache.worker_pods:
                worker.protected_until = self._alarms[key] = old.protected_until
        for pool in self.room.pools:
            pool.idle = dict(sorted(pool.idle.items(), key=lambda item: item[1].idle_since))

    def see_demand(self, key: str, time: float) -> None:
        if (pool := self.pools.get(key)) and (demand := self._cache.demand.get(key)):
            presumed_busy = demand.blind and (demand.open > 0 or pool.spec.drains_on_sigterm)
            pool.open_tasks, pool.typical_s, pool.cause = demand.open, demand.typical_s, demand.cause
            pool.has_waiting_tasks = demand.waiting > 0
            self.room.altered[pool] = None
            if presumed_busy != pool.presumed_busy:
                pool.presumed_busy = presumed_busy
                for worker in list(pool.workers):
                    self.see_activity(worker, time)

    def see_target(self, key: str) -> bool:
        """Returns whether it is being rolled out."""
        if (pool := self.pools.get(key)) is None:
            return False
        target = self._cache.targets.get(key)
        pool.rolling, pool.revision = is_rolling(target), target.revision if target else None
        pool.peers = self._cache.peers.get(key, ())
        self.room.agenda.add(pool.tenant)
        return pool.rolling

    def see_activity(self, key: str, time: float) -> None:
        if (worker := self.workers.get(key)) is None or key not in self._cache.worker_pods:
            return
        before, worker.activity = worker.activity, self._cache.activity.get(key, _NO_ACTIVITY)
        busy = worker.allocation is not None or key in self._gaps.ends_at or self._cache.is_busy(key)
        moved_on = before.tasks and before.tasks != worker.activity.tasks and worker.allocation is None
        if (worker.busy and not busy) or moved_on:
            self.stirred[key] = worker
        self.room.altered[worker.pool] = None
        if busy != worker.busy:
            self.room.set_busy(worker, busy, time)
        self._remove_if_spent(worker, time)
        self.see_termination(worker, time)

    def _remove_if_spent(self, worker: WorkerInfo, time: float) -> None:
        if worker.activity.retired and kind_of(worker.pool.spec).one_task_per_pod and worker.is_replica:
            self.room.send_off(worker, "JobEnded", time)

    def see_worker_pod(self, key: str, time: float) -> None:
        worker_pod = self._cache.worker_pods.get(key)
        if worker_pod is None or not worker_pod.is_worker or worker_pod.pool not in self.pools:
            self._close_seat(self._seat_of.pop(key, ""))
            self._remove(key)
            self.terrain.see_guest(key, worker_pod.pod if worker_pod and worker_pod.is_worker else None)
            return
        pod, worker = worker_pod.pod, self._place(key, worker_pod, time)
        if pod.ready and not worker.ready:
            worker.ready = True
            if not worker.busy:
                self.room.set_busy(worker, False, time)
        worker.killed_at, worker.revision = pod.killed_at, pod.revision
        worker.grace_s = pod.grace_s if pod.node is not None else None
        # A budget does not count a pod that has yet to start, or that has ended.
        runs = (
            (pod.ready or worker_pod.was_ready) and pod.node is not None and not (pod.killed_at or pod.ended)
        )
        worker.budgeted = runs and worker_pod.budget is not None
        worker.told = pod.draining or pod.killed_at is not None or worker.stage == "draining"
        worker.told |= self.terrain.is_another_grids(pod.node or "") and not worker.pool.paused
        if pod.node is not None:
            worker.pool.unbound.pop(key, None)
        self.see_activity(key, time)
        if worker.told and worker.stage in (None, "marked"):
            self.room.pardon(worker, time)

    def _place(self, key: str, worker_pod: WorkerPod, time: float) -> WorkerInfo:
        """Until a pod is bound, it is counted on the node of its seat."""
        pod, pool, seat_key = worker_pod.pod, self.pools[worker_pod.pool], worker_pod.pod.seat or ""
        seat = self._seats.get(seat_key)
        name = pod.node or (seat and seat.node)
        node = self.terrain.node(name) if name else None
        size = along(self.room.axes, at_least(pod.requests, self._cache.policy.pool_keyed[pool.key]))
        worker = self.workers.get(key)
        if worker is None or worker.node is not node or worker.size != size:
            earlier = self._remove(key) or self._remove(seat_key)
            earlier = earlier or _newcomer(key, seat_key, pool, size, node, time)
            self._add(worker := replace(earlier, key=key, size=size, node=node))
        if seat is not None and pod.node is None:
            self._seat_of[key] = seat_key
        elif seat is not None:
            self._seat_of.pop(key, None)
            self._close_seat(seat_key)
        return worker

    def see_termination(self, worker: WorkerInfo, time: float) -> None:
        """A kubelet keeps to the first grace that it is given, so a terminating pod cannot be hurried."""
        if (killed_at := worker.killed_at) is None or worker.stage == "stuck":
            return
        room, departure, claim = self.room, worker.departure, worker.claim
        # The API server dates an eviction, and its clock may be ahead of this one.
        left_s = killed_at - time - room.kill_after_s - (CLOCK_SKEW_S if worker.stage == "evicted" else 1)
        # In such a pool the signal is the notice, and there is no taking it back.
        signalled = worker.pool.spec.drains_on_sigterm and claim is not None and left_s <= claim.grace_s
        if departure is not None and departure.kill_by is not None and worker.stage in ("removed", "evicted"):
            room.depart(
                worker, replace(departure, stage=Stage.LEAVING, since=time, due=min(killed_at, departure.due))
            )
        elif departure is None or worker.stage != "leaving":
            reason = departure.reason if departure and departure.reason else "WorkerLost"
            reason = "Signalled" if signalled and worker.stage in ("noticed", "displaced") else reason
            if left_s <= 0 or signalled:
                due = min(killed_at, departure.due) if departure else killed_at
                room.depart(worker, Departure(Stage.LEAVING, time, due, claim, reason))
            elif not worker.busy and left_s <= room.shortest_grace_s:
                room.depart(worker, Departure(Stage.LEAVING, time, killed_at, claim, reason))
            elif not worker.busy:
                room.depart(worker, Departure(Stage.STUCK, time, killed_at, None, reason))
            elif departure is None or worker.stage == "marked" or departure.due < killed_at:
                room.pardon(worker, time)
        if (departure := worker.departure) is not None and departure.stage == "leaving":
            # One that went as idle should exit at once. If it does not, no claimant can wait out its grace.
            longest_s = room.shortest_grace_s + room.kill_after_s
            is_slow = departure.kill_by == SOMEDAY and killed_at - departure.since > longest_s
            self._alarms[worker.key] = (departure.since if is_slow else killed_at) + STUCK_AFTER_S

    def see_eviction(self, key: str, time: float) -> None:
        if (worker := self.workers.get(key)) and worker.stage not in ("evicted", "leaving", "stuck"):
            departure, due = worker.departure, time + self.room.kill_after_s
            due, claim = (min(due, departure.due), departure.claim) if departure else (due, None)
            kill_by = None
            if claim is not None and claim.reason == "Rollout" and worker.grace_s is not None:
                due, kill_by = time + worker.grace_s, SOMEDAY
            self.room.depart(worker, Departure(Stage.EVICTED, time, due, claim, "Evicted", kill_by))

    def see_actuation_failure(self, actuation_failure: ActuationFailure, time: float) -> None:
        if actuation_failure.why == "empty":
            if self._remove(actuation_failure.key):
                self._close_seat(actuation_failure.key)
            return
        worker = self.workers.get(actuation_failure.key)
        if (
            worker is None
            or worker.departure is None
            or worker.stage not in ("removed", "evicted", "noticed", "displaced")
        ):
            return
        claim = worker.departure.claim
        if actuation_failure.why == "budget":
            self._see_refusal(worker, time)
        elif worker.stage == "removed" and claim is not None:
            self.room.depart(worker, under_notice(claim, self.room))
        elif worker.stage == "removed":
            self.room.pardon(worker, time)
        self._remove_if_spent(worker, time)

    def _see_refusal(self, worker: WorkerInfo, time: float) -> None:
        """A disruption budget has refused an eviction that Sublet expected it to allow."""
        pool, claim = worker.pool, worker.claim
        # Long enough for another victim's notice to run.
        until = time + PROTECT_FOR_S + (claim.grace_s if claim else 0)
        pool.budget_refused_until = until + PROTECT_FOR_S
        if claim is not None and worker.stage == "removed":
            worker.protected_until = self._alarms[worker.key] = until
            self.room.depart(worker, under_notice(claim, self.room))
            return
        # Those of its pool that wait for their turn would only be refused one after the other.
        waiting = [
            w for w in pool.noticed if w.claim and w.claim.budget_wait_s is None and w.claim.deadline <= time
        ]
        for each in dict.fromkeys([worker, *waiting]):
            if (
                each.claim
                and each.claim.reason == "Reclaim"
                and (claimant := self.pools.get(each.claim.pool))
            ):
                claimant.tenant.overrides_budgets_until = time + PROTECT_FOR_S
            each.protected_until = self._alarms[each.key] = until
            self.room.pardon(each, time)

    def sound_alarms(self, heard: float) -> None:
        for pool, node in [key for key, until in self._shunned_until.items() if until <= heard]:
            del self._shunned_until[pool, node]
            self.terrain.shun(pool, node, False)
        for key in [key for key, at in self._alarms.items() if at <= heard]:
            del self._alarms[key]
            worker = self.workers[key]
            if worker.departure is not None and worker.stage == "leaving":
                self.room.depart(worker, replace(worker.departure, stage=Stage.STUCK))

    def shun_node_of(self, worker: WorkerInfo, time: float) -> None:
        # A node that is known not to suit it, such as one that is down, may be used as soon as it does.
        if worker.node is not None and worker.node.name in worker.pool.reach.suited:
            self._shunned_until[worker.pool.key, worker.node.name] = time + SHUN_FOR_S
            self.terrain.shun(worker.pool.key, worker.node.name)

    def stop_shunning(self, pool: PoolInfo) -> None:
        for key, node in [each for each in self._shunned_until if each[0] == pool.key]:
            del self._shunned_until[key, node]
            self.terrain.shun(key, node, False)

    def shunned_by(self, pool: PoolInfo) -> dict[str, float]:
        """The nodes that it avoids, each until when."""
        return {node: until for (key, node), until in self._shunned_until.items() if key == pool.key}

    def _add(self, worker: WorkerInfo) -> None:
        self.workers[worker.key] = worker
        self.touched[worker.key] = None
        worker.pool.unbound[worker.key] = worker
        self.room.add(worker)

    def _remove(self, key: str) -> WorkerInfo | None:
        if (worker := self.workers.pop(key, None)) is not None:
            self.room.remove(worker)
            worker.pool.unbound.pop(key, None)
            self.touched[key] = None
            self.stirred.pop(key, None)
            self._alarms.pop(key, None)
        return worker

    def _close_seat(self, key: str) -> None:
        if self._seats.pop(key, None) is not None:
            self.touched[key] = None


def _newcomer(
    key: str, seat: str, pool: PoolInfo, size: Size, node: NodeInfo | None, time: float
) -> WorkerInfo:
    allocation = allocation_of(seat)
    return WorkerInfo(
        key,
        pool,
        size,
        node,
        busy=allocation is not None,
        idle_since=time,
        allocation=allocation,
        revision=pool.revision,
    )
