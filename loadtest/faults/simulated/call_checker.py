"""Checks each call to the cluster against the true state of the world, which events alone cannot show."""

import math

from loadtest.faults.simulated.world import World
from loadtest.stack.virtual_time import START, clock
from sublet.api.events import REMOVED_AS_IDLE, Eviction, Notice, QueueDepth, ReplicaChange, TaskStarted
from sublet.controllers.framework.cluster import Admit, CallResult, Evict, Scale
from sublet.controllers.framework.controller import LATE_AFTER_S, STALE_AFTER_S
from sublet.controllers.framework.resources import ONE


class CallChecker:
    def __init__(self, world: World, skew_s: float) -> None:
        self._world = world
        self._skew_s = skew_s
        self._least_notice_s = world.scenario.grace_s - LATE_AFTER_S - skew_s
        self.breaches: list[str] = []
        self.late_starts: list[tuple[str, str]] = []
        """Workers that were removed as idle, each with a task whose start reached the bus too late."""
        self._ended = set[str]()

    def check_call(self, answer: CallResult) -> None:
        world, call = self._world, answer.call
        if answer.outcome != "done":
            return
        if isinstance(call, Admit):
            cores = sum(pod.requests["cpu"] for pod in world.tenants_pods()) / ONE
            if cores > world.scenario.capacity:
                self._report(
                    f"{call.name} makes {cores:g} cores, but the capacity is {world.scenario.capacity}."
                )
        if isinstance(call, Evict | Scale):
            for pod in world.cluster.pods.values():
                if pod.deployment and pod.killed_at is not None and pod.name not in self._ended:
                    self._ended.add(pod.name)
                    self._check_termination(pod.name)
            if isinstance(call, Evict) and call.name not in self._ended:
                self._ended.add(call.name)
                self._check_termination(call.name)

    def check_announcements(self) -> None:
        """Check, after the run, that an eviction event has named each task in `late_starts`."""
        evictions = (each.event for _, each in self._world.history if isinstance(each.event, Eviction))
        named = {(event.worker, task) for event in evictions for task in event.tasks}
        for worker, task in self.late_starts:
            if (worker, task) not in named:
                self._report(f"no eviction has named {task}, which {worker} ran when it was removed as idle.")

    def _check_termination(self, worker: str) -> None:
        world = self._world
        if not (tasks := world.applications.tasks_on(worker)) and worker not in world.jobs.running:
            return
        about = [
            (at, each.event) for at, each in world.history if getattr(each.event, "worker", "") == worker
        ]
        if not any(isinstance(event, Eviction) and event.reason != REMOVED_AS_IDLE for _, event in about):
            if not tasks:
                self._report(f"the running pod {worker} is ended with no eviction.")
                return
            decided_at = self._last_decision_at(worker)
            if tasks[0].tenant == world.scenario.polled:
                self._check_readings(worker, decided_at)
                return
            starts = {
                (e.task, e.attempt) for at, e in about if isinstance(e, TaskStarted) and at < decided_at
            }
            own_queue = world.scenario.own_queue
            if known := [t for t in tasks if t.tenant == own_queue or (t.name, t.attempt) in starts]:
                self._report(f"{worker} is ended with no eviction while it runs {known[0].name}.")
            self.late_starts += [(worker, task.name) for task in tasks]
            return
        served_at = min(at for at, event in about if isinstance(event, Notice))
        if (notice_s := clock() - served_at) < self._least_notice_s:
            self._report(f"{worker} is ended {notice_s:.1f} s after its notice could first be read.")

    def _check_readings(self, worker: str, decided_at: float) -> None:
        """A busy worker may end as idle only if a reading that Sublet could have gone by left it out."""
        depths = [
            (at, each.time, each.event)
            for at, each in self._world.history
            if isinstance(each.event, QueueDepth)
        ]
        newest = max((time for at, time, _ in depths if at < decided_at), default=0)
        if not any(e.busy is not None and worker not in e.busy for _, time, e in depths if time >= newest):
            self._report(f"{worker} is ended with no eviction, though no reading shows it to be idle.")

    def _last_decision_at(self, worker: str) -> float:
        """Return the time before which Sublet must have known of a task's start on this worker.

        That is when it chose to remove the worker, or the limit of staleness if that is later.
        """
        chosen = [
            each.time
            for _, each in self._world.history
            if isinstance(each.event, ReplicaChange) and worker in each.event.remove
        ]
        return max(*chosen, clock() - STALE_AFTER_S) - self._skew_s if chosen else math.inf

    def _report(self, breach: str) -> None:
        self.breaches.append(f"At {clock() - START:.2f} s, {breach}")
