"""Follows each hold from its allocation to its grant and its release.

A hold gives one task exclusive use of some nodes. The scaler chooses the nodes and the actuator taints them.
A taint races with the scheduler's bindings, so the hold is granted only if the nodes are empty a little
later.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from sublet.api.events import HoldChanged
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.controller import Emit, Now, OperatorWarning
from sublet.controllers.framework.keys import name_of, tenant_of
from sublet.controllers.framework.messages.gangs import GangAllocation
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.serialization import stored_as
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import Timers

SETTLING_S = 2
"""A pod that the scheduler placed before it saw the taint is bound and observed within this time."""

_State = Literal["draining", "granted", "released"]
_MESSAGES = {
    "Locking": "Its nodes take no new work, and what runs there finishes.",
    "Empty": "Its nodes are locked, and nothing else runs there.",
    "Ended": "The task no longer needs its nodes.",
    "NodeLost": "One of its nodes is down or gone.",
    "Retry": "The attempt is over, and the task is to be placed again.",
    "Yielded": "The task has given up these nodes, and waits for its turn again.",
}


@dataclass(frozen=True, slots=True)
class TrackedHold:
    allocation: Annotated[GangAllocation, stored_as("site")]
    granted: bool = False


class HoldTracker:
    def __init__(self, store: Store, cache: Cache) -> None:
        self._cache = cache
        self._holds = store.table("holds", TrackedHold)
        self._worker_pods_on: defaultdict[str, set[str]] = defaultdict(set)
        self._waiting_for: defaultdict[str, set[str]] = defaultdict(set)
        """By node, the tasks whose holds there are not yet granted."""
        self._settled_at: dict[str, float] = {}
        """By task whose nodes are all tainted, the time after which no pod can still be bound to them."""
        self.timers = Timers[str]()
        self._dropped_at: dict[str, float] = {}
        """By task, when the scaler was first seen to have dropped its allocation."""
        self._warned: dict[str, str] = {}
        granted = {task: hold.allocation.id for task, hold in self._holds.items() if hold.granted}
        self.grants = ReplicatedTable(granted)
        for task, hold in self._holds.items():
            if not hold.granted:
                self._wait(task, hold.allocation)

    def reconcile(self, changes: CacheChanges, now: Now, *, full: bool) -> Iterator[Emit | OperatorWarning]:
        nodes = self._index_worker_pods(changes)
        tasks = {*changes.allocations, *(self._holds if full else ())}
        for node in (*nodes, *changes.nodes) if self._waiting_for else ():
            tasks.update(self._waiting_for.get(node, ()))
        tasks.update(self.timers.pop_due(now.watermark))
        # Releases come first, so that a consumer who adds up the held nodes never exceeds the capacity.
        for task in sorted(tasks, key=lambda task: (not self._has_gone(task), task)):
            yield from self._reconcile(task, now)

    def _index_worker_pods(self, changes: CacheChanges) -> list[str]:
        """Update the index of worker pods by node, and return the nodes whose earlier pods have changed."""
        nodes = []
        for key, old in changes.worker_pods.items():
            if old is not None and (node := old.pod.node) is not None:
                self._worker_pods_on[node].discard(key)
                if not self._worker_pods_on[node]:
                    del self._worker_pods_on[node]
                nodes.append(node)
            if (new := self._cache.worker_pods.get(key)) is not None and new.pod.node is not None:
                self._worker_pods_on[new.pod.node].add(key)
        return nodes

    def _has_gone(self, task: str) -> bool:
        """Whether the scaler has dropped or replaced the allocation of a tracked hold."""
        hold = self._holds.get(task)
        allocation = self._cache.allocations.get(task)
        return hold is not None and (allocation is None or allocation.id != hold.allocation.id)

    def _reconcile(self, task: str, now: Now) -> Iterator[Emit | OperatorWarning]:
        hold = self._holds.get(task)
        allocation = self._cache.allocations.get(task)
        self.timers.cancel(task)
        if hold is not None and self._has_gone(task):
            reason = self._why_released(task, hold.allocation)
            # The scaler's report can arrive before the report that caused it. Wait for the watermark to pass
            # it, so that the event gives the real reason.
            dropped_at = self._dropped_at.setdefault(task, now.time)
            if reason == "Yielded" and not self._is_reached(task, dropped_at, now):
                return
            self._dropped_at.pop(task, None)
            if hold.granted:
                self.grants.put(task, None)
            else:
                self._stop_waiting(task, hold.allocation)
            del self._holds[task]
            yield _hold_event(task, hold.allocation, "released", reason)
            hold = None
        if allocation is None or not allocation.gang.placement.exclusive:
            return
        if hold is None:
            hold = self._holds[task] = TrackedHold(allocation)
            self._wait(task, allocation)
            yield _hold_event(task, allocation, "draining", "Locking")
        if not hold.granted:
            yield from self._grant(task, allocation, now)

    def _grant(self, task: str, allocation: GangAllocation, now: Now) -> Iterator[Emit | OperatorWarning]:
        has_settled = self._has_settled(task, allocation, now)
        if not (has_settled and allocation.cleared) or self._has_workers(allocation):
            return
        if pods := [pod for host in allocation.hosts for pod in self._cache.nodes[host].blocking_pods]:
            message = f"The hold of {task} waits for these pods to end: {', '.join(pods)}."
            if self._warned.get(task) != message:
                self._warned[task] = message
                yield OperatorWarning("BlockingPods", message)
            return
        self._holds[task] = TrackedHold(allocation, granted=True)
        self.grants.put(task, allocation.id)
        self._stop_waiting(task, allocation)
        yield _hold_event(task, allocation, "granted", "Empty")

    def _has_settled(self, task: str, allocation: GangAllocation, now: Now) -> bool:
        if self._has_lost_node(allocation) or any(
            self._cache.nodes[host].lock != allocation.id for host in allocation.hosts
        ):
            self._settled_at.pop(task, None)
            return False
        # Count from the clock, since the watermark may still lie before the moment of the taint.
        return self._is_reached(task, self._settled_at.setdefault(task, now.time + SETTLING_S), now)

    def _is_reached(self, task: str, time: float, now: Now) -> bool:
        """Whether the watermark has reached `time`. If not, set a timer to reconcile the task then."""
        if time > now.watermark:
            self.timers.set(task, time)
        return time <= now.watermark

    def _has_workers(self, allocation: GangAllocation) -> bool:
        """Whether a worker that does not belong to the hold still runs on one of its nodes."""
        keys = (key for host in allocation.hosts for key in self._worker_pods_on.get(host, ()))
        worker_pods = (self._cache.worker_pods[key] for key in keys)
        return any(each.allocation != allocation.id and each.pod.ended is None for each in worker_pods)

    def _has_lost_node(self, allocation: GangAllocation) -> bool:
        nodes = map(self._cache.nodes.get, allocation.hosts)
        return any(node is None or node.down_since is not None for node in nodes)

    def _why_released(self, task: str, allocation: GangAllocation) -> str:
        if self._has_lost_node(allocation):
            return "NodeLost"
        if (gang := self._cache.gangs.get(task)) is None:
            return "Ended"
        return "Yielded" if allocation.is_for(gang) else "Retry"

    def _wait(self, task: str, allocation: GangAllocation) -> None:
        for host in allocation.hosts:
            self._waiting_for[host].add(task)

    def _stop_waiting(self, task: str, allocation: GangAllocation) -> None:
        for host in allocation.hosts:
            self._waiting_for[host].remove(task)
            if not self._waiting_for[host]:
                del self._waiting_for[host]
        self._settled_at.pop(task, None)
        self._warned.pop(task, None)


def _hold_event(task: str, allocation: GangAllocation, state: _State, reason: str) -> Emit:
    event = HoldChanged(
        task=name_of(task),
        tenant=tenant_of(task),
        nodes=allocation.hosts,
        state=state,
        reason=reason,
        message=_MESSAGES[reason],
    )
    return Emit(event, allocation.gang.cause)
