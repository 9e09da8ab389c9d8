"""The life of a simulated pod: made, admitted, bound, ready, terminating, gone."""

import ipaddress
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from sublet.cluster.constraints import Constraints
from sublet.cluster.port import (
    CreateJob,
    Deployment,
    Node,
    Placeholders,
    Pod,
    Profile,
    Rejection,
    Sight,
    Template,
)
from sublet.cluster.simulated.placeholders import PlaceholderSets
from sublet.cluster.simulated.replica_set import ReplicaSet
from sublet.cluster.simulated.scheduler import Needs, Scheduler
from sublet.cluster.simulated.store import Store
from sublet.cluster.simulated.timers import Timers

DEFAULT_GRACE_S = 30
"""What Kubernetes gives a pod that its ReplicaSet deletes."""

ANYWHERE = Constraints()
_POD_NETWORK = ipaddress.ip_network("198.18.0.0/15")
"""Set aside for tests, so that no real host has such an address."""


class _Signal(NamedTuple):
    sent_at: float
    obeyed_at: float


class Lifecycle:
    """All but nodes go by `namespace/name`. A `now` that is left out is the latest one given."""

    def __init__(self, pod_start_s: float) -> None:
        self.pod_start_s = pod_start_s
        self.linger: Callable[[Pod], float] = lambda pod: 0
        """How long a pod takes to exit after SIGTERM, if its grace allows."""
        self.rename: Callable[[Pod], str | None] | None = None
        """Given a pod as it is admitted, the name of a pod that is to take its place."""

        self._store = Store()
        self.nodes: Mapping[str, Node] = self._store.nodes
        self.pods: Mapping[str, Pod] = self._store.pods
        self.deployments: Mapping[str, Deployment] = self._store.deployments
        self.templates: Mapping[str, Template] = self._store.templates
        self.placeholders: Mapping[str, Placeholders] = self._store.placeholders

        self.scheduler = Scheduler(self.nodes)
        self._timers = Timers()
        self._replica_sets: dict[str, ReplicaSet] = {}
        self._owners: dict[str, str] = {}
        self._jobs: dict[str, CreateJob] = {}
        self._signals: dict[str, _Signal] = {}
        self._protected: set[str] = set()
        self._stuck: set[str] = set()
        self._uids = (f"uid-{number}" for number in itertools.count(1))
        self._placeholder_sets = PlaceholderSets(self._store, self._uids)
        self._addresses = map(str, itertools.chain.from_iterable(itertools.repeat(_POD_NETWORK)))
        self._now = 0.0

    # What happens to a cluster

    def put_node(self, node: Node, now: float | None = None) -> None:
        self._now = self._now if now is None else now
        before = self.nodes.get(node.name)
        self._store.put_node(node)
        self.scheduler.version += 1
        if before and (before.down_since is None) != (node.down_since is None):
            for key in self.scheduler.pods_on(node.name):
                self._store.put_pod(key, replace(self.pods[key], ready=False))
                self._set_timer(key)
        self._fill(node.name)

    def remove_node(self, name: str, now: float) -> None:
        self._store.remove_node(name)
        for key in self.scheduler.pods_on(name):
            self.kill(key, now)

    def put_deployment(self, deployment: Deployment, now: float) -> None:
        """There is no rollout: a new template is for new pods only."""
        self._now = now
        key = f"{deployment.namespace}/{deployment.name}"
        self._store.put_deployment(key, deployment)
        replica_set = self._replica_sets.setdefault(key, ReplicaSet())
        for pod in replica_set.surplus(deployment.replicas, self.pods):
            self._terminate(pod, DEFAULT_GRACE_S)
        self._replenish(key)

    def remove_deployment(self, key: str, now: float) -> None:
        self.put_deployment(replace(self.deployments[key], replicas=0), now)
        self._store.remove_deployment(key)

    def put_template(self, template: Template, now: float) -> None:
        self._now = now
        self._store.put_template(f"{template.namespace}/{template.name}", template)

    def remove_template(self, key: str, now: float) -> None:
        self._now = now
        self._store.remove_template(key)

    def put_pod(self, pod: Pod, now: float | None = None) -> None:
        """A pod that nothing replaces. One that names a node is there, whether it fits or not."""
        self._now = self._now if now is None else now
        key = f"{pod.namespace}/{pod.name}"
        before = self._remove(key) if key in self.pods else None
        self._store.put_pod(key, pod)
        if pod.killed_at is not None:
            self._signals[key] = _Signal(self._now, math.inf)
        if pod.node is not None:
            self.scheduler.bind(key, pod.requests, pod.node)
            self._set_timer(key)
            self._displace(pod.node)
        elif not pod.gated:
            self._schedule(key, Needs(pod.requests, ANYWHERE))
        if before and before.node is not None:
            self._fill(before.node)

    def kill(self, pod_key: str, now: float) -> None:
        """The pod is gone at once, even a stuck one."""
        self._now = now
        owner = self._disown(pod_key)
        if (pod := self._remove(pod_key)).node is not None:
            self._fill(pod.node)
        self._replenish(owner)
        if pod.placeholder is not None:
            self._replenish_placeholders(pod.placeholder)

    def reject(self, pod_key: str, now: float) -> None:
        """The kubelet of a pod that is bound finds no pod slot for it."""
        pod = self.pods[pod_key]
        assert pod.node is not None
        constraints = pod.profile.constraints if pod.profile else ANYWHERE
        self._store.put_rejection(
            pod_key,
            Rejection(
                pod.namespace, pod.name, pod.uid, pod.node, now, pod.requests, constraints, pod.resident
            ),
        )
        if pod.job is None:
            self.kill(pod_key, now)
        else:
            self.end(pod_key, "failed", now)

    def end(self, pod_key: str, outcome: Literal["succeeded", "failed", "oom"], now: float) -> None:
        """A Job's pod exits. It frees its room, and stays to be seen unless it was terminating."""
        self._now = now
        pod = self.pods[pod_key]
        assert pod.job is not None and pod.node is not None and pod.ended is None
        if pod.killed_at is not None:
            self.kill(pod_key, now)
            return
        oom_at = now if outcome == "oom" else None
        self._store.put_pod(pod_key, replace(pod, ready=False, ended=outcome, oom_at=oom_at))
        self._timers.cancel(pod_key)
        self.scheduler.unbind(pod_key, pod.node)
        self._fill(pod.node)

    def kill_for_memory(self, pod_key: str, now: float) -> None:
        """The container of a Deployment's pod is killed, and restarts in no time."""
        self._now = now
        self._store.put_pod(pod_key, replace(self.pods[pod_key], oom_at=now))

    def protect(self, pod_key: str, protected: bool = True) -> None:
        """Have a disruption budget refuse to evict the pod. As in Kubernetes, it guards no unbound pod."""
        (self._protected.add if protected else self._protected.discard)(pod_key)

    def stick(self, pod_key: str) -> None:
        """Once the pod is terminating it stays so, until `kill`."""
        self._stuck.add(pod_key)
        if pod_key in self._signals:
            self._timers.cancel(pod_key)

    # Time, and what there is to see

    def advance(self, now: float) -> None:
        while (due := self._timers.next_due()) is not None and due <= now:
            key = self._timers.pop()
            if key in self._signals:
                self.kill(key, due)
            else:
                self._store.put_pod(key, replace(self.pods[key], ready=True))
        self._now = now

    def next_deadline(self) -> float | None:
        return self._now if self._store.behind else self._timers.next_due()

    def changes(self) -> Sight | None:
        """What is new, up to the end of a pod not yet seen terminating: the next call has that."""
        return self._store.changes()

    def everything(self) -> Sight:
        return self._store.everything()

    def environment_of(self, pod_key: str) -> dict[str, str]:
        """The variables that `CreateJob` gave the pod."""
        pod = self.pods[pod_key]
        job = self._jobs.get(f"{pod.namespace}/{pod.job}") if pod.job else None
        return dict(job.environment) if job else {}

    # The controllers

    def _replenish(self, owner: str | None) -> None:
        if owner is None:
            return
        deployment, replica_set = self.deployments[owner], self._replica_sets[owner]
        while len(replica_set.members) < deployment.replicas:
            replica_set.made += 1
            if (key := f"{owner}-{replica_set.made}") in self.pods:
                continue
            name, uid = f"{deployment.name}-{replica_set.made}", next(self._uids)
            pod = Pod(
                namespace=deployment.namespace,
                name=name,
                uid=uid,
                requests=deployment.requests,
                deployment=deployment.name,
                gated=deployment.gated,
                service_account=deployment.service_account,
                revision=deployment.revision,
                profile=Profile(f"Deployment/{deployment.name}", constraints=deployment.constraints),
            )
            self._adopt(owner, key, pod, deployment.constraints)
            self._store.put_pod(key, pod)
            if not pod.gated:
                self._schedule(key, Needs(pod.requests, deployment.constraints))

    def _replenish_placeholders(self, name: str) -> None:
        for key, needs in self._placeholder_sets.replenish(name):
            self._schedule(key, needs)

    def _adopt(self, owner: str, key: str, pod: Pod, constraints: Constraints) -> None:
        self._owners[key] = owner
        self._replica_sets[owner].members[key] = constraints
        if pod.gated:
            self._replica_sets[owner].gated[key] = None

    def _disown(self, key: str) -> str | None:
        if owner := self._owners.pop(key, None):
            self._replica_sets[owner].discard(key)
        return owner

    def _schedule(self, key: str, needs: Needs) -> None:
        if (node := self.scheduler.place(key, needs)) is None:
            self._store.put_pod(key, replace(self.pods[key], unschedulable=True))
        else:
            self._start(key, node)
            self._displace(node)

    def _fill(self, node: str) -> None:
        for key in self.scheduler.fill(node):
            self._start(key, node)
        self._displace(node)

    def _displace(self, node: str) -> None:
        """One is enough here, since its going fills the node again."""
        if key := self.scheduler.displaced_from(node):
            self.kill(key, self._now)

    def _start(self, key: str, node: str) -> None:
        pod = replace(self.pods[key], node=node, unschedulable=False, address=next(self._addresses))
        self._store.put_pod(key, pod)
        self._timers.set(key, self._now + self.pod_start_s)

    def _terminate(self, key: str, grace_s: float) -> None:
        pod = self.pods[key]
        if pod.node is None or pod.ended or pod.placeholder:
            self.kill(key, self._now)
            return
        self._signals[key] = _Signal(self._now, self._now + self.linger(pod))
        self._store.put_pod(key, replace(pod, killed_at=self._now + grace_s))
        self._set_timer(key)
        self._replenish(self._disown(key))

    def _set_timer(self, key: str) -> None:
        pod = self.pods[key]
        node = self.nodes.get(pod.node or "")
        if node and node.down_since is not None:
            self._timers.cancel(key)
        elif pod.killed_at is not None:
            exits_at = math.inf if key in self._stuck else min(pod.killed_at, self._signals[key].obeyed_at)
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
        self._protected.discard(key)
        self._stuck.discard(key)
        if pod.node is None:
            self.scheduler.withdraw(key)
        elif not pod.ended:
            self.scheduler.unbind(key, pod.node)
        return pod
