"""Keeps one grid's workers in step with what the other services report."""

from collections.abc import Mapping, MutableMapping
from dataclasses import replace

from sublet.cluster.port import Pod
from sublet.contract.policy import Grid
from sublet.frame.messages import Activity, Departure, Member, Seat, Setback
from sublet.frame.placing import site_of
from sublet.frame.roster import Roster, at_least
from sublet.scaler.donors import under_notice
from sublet.scaler.layout import lay_out
from sublet.scaler.parts import OUT, Node, Pool, Worker
from sublet.scaler.rollout import is_rolling
from sublet.scaler.sizes import Size, along
from sublet.scaler.terrain import ElasticTerrain, Terrain

STUCK_AFTER_S = 300
"""How long past its kill time a pod may linger before claimants look elsewhere."""
UNSCHEDULABLE_FOR_S = 15
SHUN_FOR_S = 300
SIGNAL_LAG_S = 30
PROTECT_FOR_S = 60

_NO_ACTIVITY = Activity()


class Survey:
    def __init__(self, grid: Grid, roster: Roster, seats: MutableMapping[str, Seat]) -> None:
        self._roster, self._seats = roster, seats
        self.room = lay_out(grid, roster)
        self.terrain = (ElasticTerrain if grid.spec.elastic else Terrain)(grid, roster, self.room)
        self._elastic = grid.spec.elastic
        self.pools = {pool.key: pool for pool in self.room.pools}
        self.workers: dict[str, Worker] = {}
        self.stirred: dict[str, Worker] = {}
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

    def inherit(self, earlier: Mapping[str, Worker]) -> None:
        """A new layout keeps the clocks running, or a policy that changes often would stop scale-in."""
        for key, worker in self.workers.items():
            if (old := earlier.get(key)) and (old.busy, old.ready) == (worker.busy, worker.ready):
                worker.idle_since = old.idle_since
            if old and old.protected_until > worker.idle_since and key in self._roster.members:
                worker.protected_until = self._alarms[key] = old.protected_until
        for pool in self.room.pools:
            pool.idle = dict(sorted(pool.idle.items(), key=lambda item: item[1].idle_since))

    def see_demand(self, key: str, time: float) -> None:
        if (pool := self.pools.get(key)) and (demand := self._roster.demand.get(key)):
            presumed_busy = demand.blind and (demand.open > 0 or pool.spec.drains_on_sigterm)
            pool.open_tasks, pool.typical_s, pool.cause = demand.open, demand.typical_s, demand.cause
            self.room.altered[pool] = None
            if presumed_busy != pool.presumed_busy:
                pool.presumed_busy = presumed_busy
                for worker in list(pool.workers):
                    self.see_activity(worker, time)

    def see_target(self, key: str) -> bool:
        """Returns whether it is being rolled out."""
        if (pool := self.pools.get(key)) is None:
            return False
        pool.rolling = is_rolling(self._roster.targets.get(key))
        self.room.agenda.add(pool.tenant)
        return pool.rolling

    def see_activity(self, key: str, time: float) -> None:
        if (worker := self.workers.get(key)) is None or key not in self._roster.members:
            return
        busy, before = worker.site is not None or self._roster.is_busy(key), worker.activity
        worker.activity = self._roster.activity.get(key, _NO_ACTIVITY)
        moved_on = before.tasks and before.tasks != worker.activity.tasks and worker.site is None
        if (worker.busy and not busy) or moved_on:
            self.stirred[key] = worker
        self.room.altered[worker.pool] = None
        if busy != worker.busy:
            self.room.set_busy(worker, busy, time)
        self._remove_if_spent(worker, time)

    def _remove_if_spent(self, worker: Worker, time: float) -> None:
        if worker.activity.retired and worker.pool.spec.template_ref and worker.is_replica:
            self.room.send_off(worker, "JobEnded", time)

    def see_member(self, key: str, time: float) -> None:
        member = self._roster.members.get(key)
        if member is None or not member.is_worker or member.pool not in self.pools:
            self._close_seat(self._seat_of.pop(key, ""))
            self._remove(key)
            self.terrain.see_guest(key, member.pod if member and member.is_worker else None)
            return
        pod, worker = member.pod, self._place(key, member, time)
        if pod.ready and not worker.ready:
            worker.ready = True
            if not worker.busy:
                self.room.set_busy(worker, False, time)
        self.see_activity(key, time)
        self._see_departure(worker, pod, time)
        if pod.unschedulable and not self._elastic:
            self._alarms.setdefault(key, time + UNSCHEDULABLE_FOR_S)
        elif worker.stage != "leaving" and worker.protected_until <= time:
            self._alarms.pop(key, None)

    def _place(self, key: str, member: Member, time: float) -> Worker:
        """Until a pod is bound, it is counted on the node of its seat."""
        pod, pool, seat_key = member.pod, self.pools[member.pool], member.pod.seat or ""
        seat = self._seats.get(seat_key)
        name = pod.node or (seat and seat.node)
        node = self.terrain.node(name) if name else None
        size = along(self.room.axes, at_least(pod.requests, self._roster.policy.pool_keyed[pool.key]))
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

    def _see_departure(self, worker: Worker, pod: Pod, time: float) -> None:
        room, departure = self.room, worker.departure
        # A pod that someone else has ended with a long grace is no different from one that drains.
        worker.told = pod.draining or pod.killed_at is not None or worker.stage == "draining"
        worker.told |= self.terrain.is_another_grids(pod.node or "") and not worker.pool.paused
        # In such a pool the signal is the notice, and there is no taking it back.
        signalled = worker.stage in ("noticed", "displaced") and worker.pool.spec.drains_on_sigterm
        if pod.killed_at is not None and pod.killed_at <= (
            worker.due + SIGNAL_LAG_S if signalled else time + room.kill_after_s + 1
        ):
            if worker.stage not in ("leaving", "stuck"):
                due = min(pod.killed_at, departure.due) if departure else pod.killed_at
                reason = departure.reason if departure and departure.stage in OUT else "WorkerLost"
                reason = "Signalled" if signalled else reason
                room.depart(worker, Departure("leaving", time, due, worker.claim, reason))
            if worker.stage == "leaving":
                self._alarms[worker.key] = pod.killed_at + STUCK_AFTER_S
        elif worker.told and worker.stage in (None, "marked"):
            room.pardon(worker, time)

    def see_eviction(self, key: str, time: float) -> None:
        if (worker := self.workers.get(key)) and worker.stage not in ("evicted", "leaving", "stuck"):
            departure, due = worker.departure, time + self.room.kill_after_s
            due, claim = (min(due, departure.due), departure.claim) if departure else (due, None)
            self.room.depart(worker, Departure("evicted", time, due, claim, "Evicted"))

    def see_setback(self, setback: Setback, time: float) -> None:
        if setback.why == "empty":
            if self._remove(setback.key):
                self._close_seat(setback.key)
            return
        worker = self.workers.get(setback.key)
        if (
            worker is None
            or worker.departure is None
            or worker.stage not in ("removed", "evicted", "noticed", "displaced")
        ):
            return
        claim = worker.departure.claim
        if setback.why == "budget":
            # Long enough for another victim's notice to run.
            worker.protected_until = self._alarms[worker.key] = (
                time + PROTECT_FOR_S + (claim.grace_s if claim else 0)
            )
            worker.pool.budget_refused_until = worker.protected_until + PROTECT_FOR_S
            self.room.pardon(worker, time)
        elif worker.stage == "removed" and claim is not None:
            self.room.depart(worker, under_notice(claim, self.room))
        elif worker.stage == "removed":
            self.room.pardon(worker, time)
        self._remove_if_spent(worker, time)

    def sound_alarms(self, heard: float, time: float) -> None:
        for pool, node in [key for key, until in self._shunned_until.items() if until <= heard]:
            del self._shunned_until[pool, node]
            self.terrain.shun(pool, node, False)
        for key in [key for key, at in self._alarms.items() if at <= heard]:
            del self._alarms[key]
            worker = self.workers[key]
            if worker.departure is not None and worker.stage == "leaving":
                self.room.depart(worker, replace(worker.departure, stage="stuck"))
            elif self._roster.members[key].pod.unschedulable and not self._elastic:
                self._give_up_on(worker, time)

    def _give_up_on(self, worker: Worker, time: float) -> None:
        self.room.send_off(worker, "Unschedulable", time)
        # A node that is known not to suit it, such as one that is down, may be used as soon as it does.
        if worker.node is not None and worker.node.name in worker.pool.reach.suited:
            self._shunned_until[worker.pool.key, worker.node.name] = time + SHUN_FOR_S
            self.terrain.shun(worker.pool.key, worker.node.name)

    def _add(self, worker: Worker) -> None:
        self.workers[worker.key] = worker
        self.touched[worker.key] = None
        self.room.add(worker)

    def _remove(self, key: str) -> Worker | None:
        if (worker := self.workers.pop(key, None)) is not None:
            self.room.remove(worker)
            self.touched[key] = None
            self.stirred.pop(key, None)
            self._alarms.pop(key, None)
        return worker

    def _close_seat(self, key: str) -> None:
        if self._seats.pop(key, None) is not None:
            self.touched[key] = None


def _newcomer(key: str, seat: str, pool: Pool, size: Size, node: Node | None, time: float) -> Worker:
    site = site_of(seat)
    return Worker(key, pool, size, node, busy=site is not None, idle_since=time, site=site)
