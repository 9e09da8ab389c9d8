"""The life of a simulated pod: created, admitted, bound, ready, terminating and deleted."""

import ipaddress
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

from sublet.adapters.cluster.simulated.objects import ObjectStore, profile_of
from sublet.adapters.cluster.simulated.placeholders import PlaceholderSets
from sublet.adapters.cluster.simulated.scheduler import Scheduler, SchedulingNeeds
from sublet.controllers.framework.cluster import (
    ClusterDelta,
    Deployment,
    Failure,
    Node,
    Placeholders,
    Pod,
    Template,
)
from sublet.controllers.framework.timers import Timers

_POD_NETWORK = ipaddress.ip_network("198.18.0.0/15")
"""Set aside for tests, so that no real host has such an address."""


class Lifecycle(ABC):
    """Nodes are keyed by name, and other objects by `namespace/name`. `now` defaults to the latest given."""

    def __init__(self, pod_start_s: float, scheduler: Scheduler | None = None) -> None:
        self.pod_start_s = pod_start_s
        self.linger: Callable[[Pod], float] = lambda pod: 0
        """How long a pod takes to exit after SIGTERM, if its grace allows."""
        self.rename: Callable[[Pod], str | None] | None = None
        """Takes a pod that is being admitted, and may return the name of a new pod that replaces it."""

        self.scheduler = scheduler or Scheduler(ObjectStore())
        self._store = self.scheduler.store
        self.nodes: Mapping[str, Node] = self._store.nodes
        self.pods: Mapping[str, Pod] = self._store.pods
        self.deployments: Mapping[str, Deployment] = self._store.deployments
        self.templates: Mapping[str, Template] = self._store.templates
        self.placeholders: Mapping[str, Placeholders] = self._store.placeholders

        self._timers = Timers[str](fifo=True)
        """When each pod becomes ready or exits."""
        self._signals: dict[str, float] = {}
        """When each terminating pod would exit if its grace period were unlimited."""
        self._uids = (f"uid-{number}" for number in itertools.count(1))
        self._revisions = (f"revision-{number}" for number in itertools.count(1))
        self._placeholder_sets = PlaceholderSets(self._store, self._uids)
        self._addresses = map(str, itertools.chain.from_iterable(itertools.repeat(_POD_NETWORK)))
        self._now = 0.0

    # Changes to the cluster

    def put_node(self, node: Node, now: float | None = None) -> None:
        self._now = self._now if now is None else now
        self._store.put_node(node.name, node)
        self.scheduler.version += 1
        self._fill(node.name)

    def remove_node(self, name: str, now: float) -> None:
        self._store.put_node(name, None)
        for key in self.scheduler.pods_on(name):
            self.kill(key, now)

    def put_pod(self, pod: Pod, now: float) -> None:
        """Add a pending pod that has no controller."""
        self._now = now
        self._add_pod(pod)

    def kill(self, pod_key: str, now: float) -> None:
        """Delete the pod at once, with no grace period."""
        self._now = now
        owner = self._disown(pod_key)
        if (pod := self._remove(pod_key)).node is not None:
            self._fill(pod.node)
        self._replenish(owner)
        if pod.placeholder is not None:
            self._replenish_placeholders(pod.placeholder)

    def delete(self, pod_key: str, now: float, grace_s: float | None = None) -> None:
        """Like `kubectl delete pod`: use the pod's own grace period by default, and ignore budgets."""
        self._now = now
        if (pod := self.pods[pod_key]).killed_at is None:
            self._terminate(pod_key, pod.grace_s if grace_s is None else grace_s)

    def end(
        self,
        pod_key: str,
        outcome: Literal["succeeded", "failed", "oom"],
        now: float,
        failure: Failure | None = None,
    ) -> None:
        """A pod exits and frees its resources. It shows as deleted, unless it is of one of Sublet's Jobs."""
        self._now = now
        pod = self.pods[pod_key]
        if pod.killed_at is not None:
            self.kill(pod_key, now)
            return
        self._store.put_outcome(pod.uid, outcome)
        if pod.job is None:
            self.kill(pod_key, now)
            return
        oom_at = now if outcome == "oom" else None
        self._finish(pod_key, pod.changed(ended=outcome, oom_at=oom_at, failure=failure))

    # Time and deltas

    def advance(self, now: float) -> None:
        while (due := self._timers.next_due()) is not None and due <= now:
            self._now = due
            self._on_timer(next(self._timers.pop_due(due)))
        self._now = now

    def next_deadline(self) -> float | None:
        return self._now if self._store.behind else self._timers.next_due()

    def changes(self) -> ClusterDelta | None:
        """Return the next delta. A pod's deletion is never in the same delta as the start of its grace."""
        return self._store.changes()

    def everything(self) -> ClusterDelta:
        return self._store.everything()

    # The pods' owners

    @abstractmethod
    def _disown(self, key: str) -> str | None:
        """Stop counting the pod towards its Deployment's replicas, and return the Deployment's key."""

    @abstractmethod
    def _replenish(self, owner: str | None) -> None:
        """Create the pods that a Deployment lacks."""

    def _replenish_placeholders(self, name: str) -> None:
        for key, needs in self._placeholder_sets.replenish(name):
            self._schedule(key, needs)

    # The scheduler

    def _add_pod(self, pod: Pod) -> None:
        key = f"{pod.namespace}/{pod.name}"
        self._store.put_pod(key, pod)
        if not (pod.gated or pod.has_other_gates):
            self._schedule(key, SchedulingNeeds(pod.requests, profile_of(pod).constraints))

    def _schedule(self, key: str, needs: SchedulingNeeds) -> None:
        if (node := self.scheduler.place(key, needs)) is None:
            self._mark_unschedulable(key, self.scheduler.why_waiting(key))
        else:
            self._start(key, node)
            self._displace(node)

    def _mark_unschedulable(self, key: str, message: str) -> None:
        if self.pods[key].failure != (failure := Failure("Unschedulable", message)):
            self._store.put_pod(key, self.pods[key].changed(unschedulable=True, failure=failure))

    def _fill(self, node: str) -> None:
        for key in self.scheduler.fill(node):
            self._start(key, node)
        self._displace(node)

    def _displace(self, node: str) -> None:
        """Preempt one placeholder that no longer fits. Its deletion calls `_fill`, which repeats this."""
        if key := self.scheduler.displaced_from(node):
            self.kill(key, self._now)

    # The kubelet

    def _start(self, key: str, node: str) -> None:
        address = next(self._addresses)
        pod = self.pods[key].changed(node=node, unschedulable=False, failure=None, address=address)
        self._store.put_pod(key, pod)
        self._timers.set(key, self._now + self.pod_start_s)

    def _on_timer(self, key: str) -> None:
        if key in self._signals:
            self.kill(key, self._now)
        else:
            pod = self.pods[key]
            started_at = self._now if pod.started_at is None else pod.started_at
            self._store.put_pod(
                key, pod.changed(ready=True, failure=None, crashed=False, started_at=started_at)
            )

    def _finish(self, key: str, ended: Pod) -> None:
        assert ended.node is not None and self.pods[key].ended is None
        self._store.put_pod(key, replace(ended, ready=False, crashed=False))
        self._timers.cancel(key)
        self.scheduler.unbind(key, ended.node)
        self._fill(ended.node)

    def _terminate(self, key: str, grace_s: float) -> None:
        pod = self.pods[key]
        if pod.node is None or pod.ended or pod.placeholder:
            self.kill(key, self._now)
            return
        self._signals[key] = self._now + (self.linger(pod) if self._is_running(key) else 0)
        self._store.put_pod(key, pod.changed(killed_at=self._now + grace_s))
        self._set_timer(key)
        self._replenish(self._disown(key))

    def _is_running(self, key: str) -> bool:
        """A pod with no running container has nothing to wait for when it is terminated."""
        return self.pods[key].ready and not self.pods[key].failure

    def _set_timer(self, key: str) -> None:
        pod = self.pods[key]
        if pod.killed_at is not None:
            exits_at = min(pod.killed_at, self._signals[key])
            self._timers.set(key, max(self._now, exits_at))
        elif not pod.ready:
            self._timers.set(key, self._now + self.pod_start_s)

    def _remove(self, key: str) -> Pod:
        pod = self.pods[key]
        self._disown(key)
        if pod.placeholder is not None:
            self._placeholder_sets.disown(pod.placeholder, key)
        self._store.remove_pod(key)
        self._timers.cancel(key)
        self._signals.pop(key, None)
        if pod.node is None:
            self.scheduler.withdraw(key)
        elif not pod.ended:
            self.scheduler.unbind(key, pod.node)
        return pod
