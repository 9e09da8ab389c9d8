"""Advances departures on what happens in the cluster: a pod terminates, is evicted, or cannot be deleted."""

from collections.abc import Container, Mapping
from dataclasses import replace

from sublet.api.events import CLOCK_SKEW_S
from sublet.controllers.framework.messages.departures import Departure, Trigger
from sublet.controllers.framework.messages.scaler import ActuationFailure
from sublet.controllers.framework.timers import Timers
from sublet.controllers.scaler.cache.model import PoolInfo, WorkerInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import SOMEDAY
from sublet.controllers.workloads import kind_of

STUCK_AFTER_S = 30
"""How long past its kill time a pod may linger before claimants look elsewhere."""
PROTECT_FOR_S = 60
"""How long a worker is left alone after a disruption budget has refused its eviction."""


class DepartureTracker:
    def __init__(self, state: GridState, pools: Mapping[str, PoolInfo]) -> None:
        self._state = state
        self._pools = pools
        self.timers = Timers[str](fifo=True)
        """By worker, when its pod counts as stuck or its protection ends. Either calls for a plan."""

    def inherit(self, earlier: "DepartureTracker", pods: Container[str]) -> None:
        """Keep the effects of disruption budgets across a rebuild of the state."""
        for key, pool in self._pools.items():
            if before := earlier._pools.get(key):
                for part in pool.whole.parts:
                    part.budget_refused_until = before.budget_refused_until
                pool.tenant.overrides_budgets_until = before.tenant.overrides_budgets_until
        for key, worker in self._state.workers.items():
            old = earlier._state.workers.get(key)
            if old and old.protected_until > worker.idle_since and key in pods:
                self._protect(worker, old.protected_until)

    def restore(self, worker: WorkerInfo, stored: Departure, time: float) -> None:
        """Give a worker its stored departure again. Its pod may have begun to terminate meanwhile."""
        if (seen := worker.departure) is None or not seen.stage.is_leaving:
            self._state.load(worker, stored)
        elif stored.stage.is_draining:
            return
        else:
            due, reason = min(stored.due, seen.due), stored.reason or seen.reason
            self._advance(worker, Trigger.TERMINATE, replace(stored, due=due, reason=reason))
        self.sync_termination(worker, time)

    def expire(self, watermark: float) -> None:
        for key in self.timers.pop_due(watermark):
            worker = self._state.workers[key]
            if worker.departure is not None and worker.stage.is_leaving:
                self._advance(worker, Trigger.TIME_OUT, worker.departure)

    def remove_if_spent(self, worker: WorkerInfo, time: float) -> None:
        if worker.activity.retired and kind_of(worker.pool.spec).one_task_per_pod and worker.stage.is_replica:
            self._state.remove(worker, "JobEnded", time)

    def sync_termination(self, worker: WorkerInfo, time: float) -> None:
        if (killed_at := worker.killed_at) is None or worker.stage.is_stuck:
            return
        state, departure = self._state, worker.departure
        if departure is not None and departure.kill_by is not None and worker.stage.awaits_deletion:
            due = min(killed_at, departure.due)
            self._advance(worker, Trigger.TERMINATE, replace(departure, since=time, due=due))
        elif not worker.stage.is_leaving:
            self._judge_termination(worker, killed_at, time)
        if (departure := worker.departure) is not None and worker.stage.is_leaving:
            # A worker that went as idle should exit at once. If it does not, no claimant can wait its grace.
            longest_s = state.shortest_grace_s + state.kill_after_s
            is_slow = departure.kill_by == SOMEDAY and killed_at - departure.since > longest_s
            self.timers.set(worker.key, (departure.since if is_slow else killed_at) + STUCK_AFTER_S)

    def _judge_termination(self, worker: WorkerInfo, killed_at: float, time: float) -> None:
        """Decide whether a claimant can count on a terminating pod, whose grace no later call can shorten."""
        state, departure, claim = self._state, worker.departure, worker.claim
        # The API server dates an eviction, and its clock may be ahead of this one.
        left_s = killed_at - time - state.kill_after_s - (CLOCK_SKEW_S if worker.stage.is_evicted else 1)
        # In a pool that drains on SIGTERM the signal is the notice, and it cannot be taken back.
        signalled = worker.pool.spec.drains_on_sigterm and claim is not None and left_s <= claim.grace_s
        reason = departure.reason if departure and departure.reason else "WorkerLost"
        reason = "Signalled" if signalled and worker.stage.has_notice else reason
        if left_s <= 0 or signalled:
            due = min(killed_at, departure.due) if departure else killed_at
            state.transition(worker, Trigger.TERMINATE, time, due, claim, reason)
        elif not worker.busy and left_s <= state.shortest_grace_s:
            state.transition(worker, Trigger.TERMINATE, time, killed_at, claim, reason)
        elif not worker.busy:
            state.transition(worker, Trigger.TIME_OUT, time, killed_at, reason=reason)
        elif worker.stage.takes_tasks or worker.due < killed_at:
            state.cancel_departure(worker, time)

    def on_eviction(self, worker: WorkerInfo, time: float) -> None:
        if not worker.stage.allows(Trigger.EVICT):
            return
        claim, kill_by = worker.claim, None
        due = min(time + self._state.kill_after_s, worker.due if worker.departure else SOMEDAY)
        if claim is not None and claim.reason == "Rollout" and worker.grace_s is not None:
            due, kill_by = time + worker.grace_s, SOMEDAY
        self._state.transition(worker, Trigger.EVICT, time, due, claim, "Evicted", kill_by)

    def on_failed_deletion(self, failure: ActuationFailure, time: float) -> None:
        worker = self._state.workers.get(failure.key)
        if worker is None or not (worker.stage.awaits_deletion or worker.stage.has_notice):
            return
        if failure.why == "budget":
            self._on_budget_refusal(worker, time)
        elif worker.stage.is_removed and worker.claim is not None:
            self._state.serve_notice(worker, worker.claim)
        elif worker.stage.is_removed:
            self._state.cancel_departure(worker, time)
        self.remove_if_spent(worker, time)

    def _on_budget_refusal(self, worker: WorkerInfo, time: float) -> None:
        """A disruption budget has refused an eviction that Sublet expected it to allow."""
        pool, claim = worker.pool, worker.claim
        # The protection lasts long enough for another victim's notice to run.
        until = time + PROTECT_FOR_S + (claim.grace_s if claim else 0)
        for part in pool.whole.parts:
            part.budget_refused_until = until + PROTECT_FOR_S
        if claim is not None and worker.stage.is_removed:
            self._protect(worker, until)
            self._state.serve_notice(worker, claim)
            return
        # The pool's other victims whose deadlines have passed would only be refused one after the other.
        claims = {each: each.claim for part in pool.whole.parts for each in part.workers.noticed}
        overdue = [w for w, c in claims.items() if c and c.budget_wait_s is None and c.deadline <= time]
        for each in dict.fromkeys([worker, *overdue]):
            claim = each.claim
            if claim and claim.reason == "Reclaim" and (claimant := self._pools.get(claim.pool)):
                claimant.tenant.overrides_budgets_until = time + PROTECT_FOR_S
            self._protect(each, until)
            self._state.cancel_departure(each, time)

    def _protect(self, worker: WorkerInfo, until: float) -> None:
        worker.protected_until = until
        self.timers.set(worker.key, until)

    def _advance(self, worker: WorkerInfo, trigger: Trigger, like: Departure) -> None:
        self._state.transition(worker, trigger, like.since, like.due, like.claim, like.reason, like.kill_by)
