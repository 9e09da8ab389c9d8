"""Finds the Pool whose selector has a pod, and sorts each such Pool's pods into pod sets.

The scaler's work grows with the number of pod sets, and a tenant can give every pod another size. So only so
many sets with waiting pods are reported at a time, and the pods of further ones wait for a place among them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from sublet.api.policy import Policy
from sublet.api.units import LONGEST_NAME
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.cluster.objects import GANG
from sublet.controllers.framework.keys import pod_set_key, pool_of, tenant_of, worker_key
from sublet.controllers.framework.messages.observer import OwnPod, PodSet, WorkerPod
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.serialization import checksum
from sublet.controllers.observer.workers.shapes import ShapeLearner, profile_of

MOST_WAITING_SETS = 200
UNUSED_SETS_KEPT = 20
"""A CronJob's next pod then finds its set still planned, and known to run."""
_NODES_OWN = ("DaemonSet/", "Node/")


@dataclass(slots=True)
class _Member:
    number: int
    key: str = ""
    pod_set: PodSet | None = None
    started_at: float | None = None


@dataclass(slots=True)
class _PoolSets:
    pods: Counter[str] = field(default_factory=Counter)
    gated: Counter[str] = field(default_factory=Counter)
    unused: dict[str, None] = field(default_factory=dict)
    deferred: dict[str, dict[str, Pod]] = field(default_factory=dict)
    """By set and UID, the gated pods of the sets that are not reported yet."""
    emptied: set[str] = field(default_factory=set)
    """The deferred sets that have lost a pod in this step. A pod that is only updated comes back."""
    gangs: dict[tuple[str, str], Counter[str]] = field(default_factory=dict)
    """By gang and set, the number of its gated pods."""

    def count_in_gang(self, pod: Pod, key: str, sign: int) -> Counter[str]:
        """Return the sets of the pod's gang."""
        if not (pod.gated and (name := profile_of(pod).labels.get(GANG))):
            return Counter()
        keys = self.gangs.setdefault((pod.namespace, name), Counter())
        keys[key] += sign
        if not keys[key]:
            del keys[key]
        if not keys:
            del self.gangs[pod.namespace, name]
        return keys

    def must_complete(self, gang: Counter[str]) -> bool:
        """A gang that is reported in part may pass the limit, or such gangs could fill it and never start."""
        return len(self.gated) < 2 * MOST_WAITING_SETS and any(self.gated[key] for key in gang)


class OwnPods:
    def __init__(self, shapes: ShapeLearner) -> None:
        self.sets = ReplicatedTable[PodSet]()
        self._shapes = shapes
        self._policy = Policy()
        self._namespaces = Counter[str]()
        """By tenant, in how many namespaces it has a Pool with a selector."""
        self._members: dict[str, _Member] = {}
        self._of_pool: defaultdict[str, _PoolSets] = defaultdict(_PoolSets)
        self._changed: dict[str, None] = {}
        self._numbers = count()

    def begin_resync(self, policy: Policy, uids: set[str]) -> None:
        """Forget the counts, because every pod is about to be counted again."""
        self._policy = policy
        by_namespace = policy.selector_pools_in.values()
        self._namespaces = Counter(name for pools in by_namespace for name in {p.spec.tenant for p in pools})
        self._members = {uid: member for uid, member in self._members.items() if uid in uids}
        self._of_pool.clear()
        self.sets.replace({})

    def pool_of(self, pod: Pod) -> str | None:
        if pod.namespace not in self._policy.selector_pools_in or pod.job or pod.placeholder or pod.ended:
            return None
        profile = profile_of(pod)
        if (profile.workload or "").startswith(_NODES_OWN):
            return None
        return pool.key if (pool := self._policy.selecting(pod.namespace, profile.labels)) else None

    def key_of(self, pool: str, pod: Pod) -> str:
        """Two namespaces can each have a pod of one name, as with StatefulSets."""
        name = f"{pod.name}.{pod.namespace}" if self._namespaces[tenant_of(pool)] > 1 else pod.name
        if len(name) > LONGEST_NAME:
            suffix = f"-{checksum(name):08x}"
            name = name[: LONGEST_NAME - len(suffix)] + suffix
        return worker_key(pool, name)

    def add(self, pool: str, pod: Pod, time: float) -> None:
        sets, member = self._of_pool[pool], self._member(pool, pod)
        if member.started_at is None and pod.ready:
            member.started_at = time
        is_full = len(sets.gated) >= MOST_WAITING_SETS or member.key in sets.deferred
        completes = sets.must_complete(sets.count_in_gang(pod, member.key, +1))
        if pod.gated and member.key not in sets.gated and is_full and not completes:
            sets.deferred.setdefault(member.key, {})[pod.uid] = pod
        else:
            self._join(sets, member, pod)
            if pod.gated and sets.deferred:
                self._changed[pool] = None

    def remove(self, pool: str, pod: Pod) -> None:
        sets, key = self._of_pool[pool], self._members[pod.uid].key
        self._changed[pool] = None
        sets.count_in_gang(pod, key, -1)
        if sets.deferred.get(key, {}).pop(pod.uid, None) is None:
            self._shapes.count(key, _of_no_revision(pod), present=False)
            sets.pods[key] -= 1
            if pod.gated:
                sets.gated[key] -= 1
            if not sets.pods[key]:
                sets.unused[key] = None
        else:
            sets.emptied.add(key)

    def forget(self, pod: Pod) -> None:
        self._members.pop(pod.uid, None)

    def settle(self) -> Iterator[Pod]:
        """Drop the sets that have long had no pod. Yield the waiting pods whose sets are now reported."""
        changed, self._changed = self._changed, {}
        for sets in map(self._of_pool.__getitem__, changed):
            sets.gated = +sets.gated
            while sets.emptied:
                if not sets.deferred.get(key := sets.emptied.pop()):
                    sets.deferred.pop(key, None)
            while sets.deferred and len(sets.gated) < MOST_WAITING_SETS:
                yield from self._report(sets, next(iter(sets.deferred)))
            for gang in filter(sets.must_complete, sets.gangs.values() if sets.deferred else ()):
                for key in gang:
                    yield from self._report(sets, key)
            for key in list(sets.unused)[:-UNUSED_SETS_KEPT]:
                del sets.unused[key], sets.pods[key]
                self.sets.put(key, None)
                self._shapes.observe_target(key)

    def worker_pod(self, pool: str, pod: Pod, budget: str | None, *, lost: bool) -> WorkerPod:
        """Such a pod counts as Ready once it runs, since a batch pod may never pass a probe."""
        member, profile = self._members[pod.uid], profile_of(pod)
        is_deferred = pod.uid in self._of_pool[pool].deferred.get(member.key, ())
        own = OwnPod(
            None if is_deferred else member.key,
            member.number,
            profile.priority,
            profile.preemptible,
            profile.labels.get(GANG),
            profile.gang_size,
            mistakes=profile.mistakes,
        )
        started_at = member.started_at if pod.started_at is None else pod.started_at
        runs = started_at is not None
        pod = pod.changed(profile=None, revision=None, started_at=started_at, ready=runs)
        return WorkerPod(pool, pod, lost, was_ready=runs, budget=budget, own=own)

    def _member(self, pool: str, pod: Pod) -> _Member:
        """Admission adds selectors and tolerations to a pod, so an admitted pod keeps its set."""
        if (member := self._members.get(pod.uid)) is None:
            member = self._members[pod.uid] = _Member(next(self._numbers))
        profile, before = profile_of(pod), member.pod_set
        kind = pod.requests, profile.preemptible, bool(profile.labels.get(GANG))
        is_same = before and (before.requests, before.preemptible, before.in_gangs) == kind
        if pod.gated or not is_same or pool_of(member.key) != pool:
            member.pod_set = PodSet(pod.requests, profile.constraints, *kind[1:])
            member.key = pod_set_key(pool, checksum([member.pod_set, profile.dependencies, profile.images]))
        return member

    def _report(self, sets: _PoolSets, key: str) -> Iterator[Pod]:
        for pod in sets.deferred.pop(key, {}).values():
            self._join(sets, self._members[pod.uid], pod)
            yield pod

    def _join(self, sets: _PoolSets, member: _Member, pod: Pod) -> None:
        sets.unused.pop(member.key, None)
        sets.pods[member.key] += 1
        if pod.gated:
            sets.gated[member.key] += 1
        self.sets.put(member.key, member.pod_set)
        self._shapes.count(member.key, _of_no_revision(pod), present=True)


def _of_no_revision(pod: Pod) -> Pod:
    return pod if pod.revision is None else pod.changed(revision=None)
