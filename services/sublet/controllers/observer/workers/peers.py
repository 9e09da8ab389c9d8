"""Counts the pods that each pool's affinity, anti-affinity, topology spread and host ports refer to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.constraints import HOSTNAME, TopologyRule
from sublet.controllers.framework.replication import ReplicatedTable, apply_delta
from sublet.controllers.framework.shapes import TopologyPeers
from sublet.controllers.observer.workers.shapes import ShapeLearner, profile_of


class PeerCounter:
    def __init__(self, shapes: ShapeLearner) -> None:
        self.table = ReplicatedTable[tuple[TopologyPeers, ...]]()
        self._shapes = shapes
        self._others: dict[str, Pod] = {}
        """By UID, every bound pod that is not a worker."""
        self._anti_affine: dict[str, Pod] = {}
        """The pods of `_others` that have an anti-affinity."""
        self._examples: dict[str, list[Pod]] = {}
        self._subjects: dict[str, Pod] = {}
        """By pool, the pod for which the counts were made."""
        self._constrained: dict[str, Pod] = {}
        """The pods of `_subjects` that have topology rules or host ports of their own."""
        self._counts: dict[str, defaultdict[TopologyRule, Counter[str]]] = {}
        self._changed: dict[str, None] = {}

    def count(self, pod: Pod, *, present: bool) -> None:
        """Count a bound pod that is not a worker, or stop counting it."""
        has_anti_affinity = _has_anti_affinity(pod)
        for table in (self._others, self._anti_affine) if has_anti_affinity else (self._others,):
            table.pop(pod.uid, None)
            if present:
                table[pod.uid] = pod
        for pool in self._subjects if has_anti_affinity else self._constrained:
            self._tally(pool, pod, 1 if present else -1)

    def update(self, pools: Iterable[str]) -> None:
        """Bring `table` up to date. The pods of these pools may have new labels or constraints."""
        for pool in pools:
            self._observe_pool(pool)
        if not self._changed:
            return
        anti_affine = [pool for pool, pod in self._constrained.items() if _has_anti_affinity(pod)]
        for pool in self._changed:
            peers = self._peers_of(pool, anti_affine) if pool in self._subjects else ()
            self.table.put(pool, peers or None)
        self._changed = {}

    def _observe_pool(self, pool: str) -> None:
        examples, subject = self._shapes.examples_of(pool), self._shapes.example_of(pool)
        before = self._examples.get(pool, [])
        if [pod.revision for pod in examples] != [pod.revision for pod in before]:
            apply_delta(self._examples, {pool: examples or None})
            has_anti_affinity = any(map(_has_anti_affinity, (*before, *examples)))
            self._changed.update(dict.fromkeys(self._subjects if has_anti_affinity else self._constrained))
        if _identity(subject) == _identity(self._subjects.get(pool)):
            return
        self._changed[pool] = None
        for table in (self._subjects, self._constrained, self._counts):
            table.pop(pool, None)
        if subject is not None:
            self._subjects[pool] = subject
            self._counts[pool] = defaultdict(Counter)
            needs = profile_of(subject).dependencies
            if needs.rules or needs.host_ports:
                self._constrained[pool] = subject
            for pod in (self._others if pool in self._constrained else self._anti_affine).values():
                self._tally(pool, pod, 1)

    def _tally(self, pool: str, pod: Pod, change: int) -> None:
        for rule in _rules_that_count(self._subjects[pool], pod):
            # The scheduler leaves terminating pods out of a spread, but not out of an affinity.
            if pod.node is not None and (rule.kind != "spread" or pod.killed_at is None):
                self._counts[pool][rule][pod.node] += change
                self._changed[pool] = None

    def _peers_of(self, pool: str, anti_affine: list[str]) -> tuple[TopologyPeers, ...]:
        subject, counts = self._subjects[pool], self._counts[pool]
        workers: Mapping[TopologyRule, list[tuple[str, str | None]]] = defaultdict(list)
        for other in self._examples if pool in self._constrained else anti_affine:
            for pod in self._examples.get(other, ()):
                for rule in _rules_that_count(subject, pod):
                    workers[rule].append((other, pod.revision))
        own = set(_rules_that_count(subject, subject))
        rules = [*profile_of(subject).dependencies.rules, *workers, *(r for r in counts if +counts[r])]
        return tuple(
            TopologyPeers(rule, dict(+counts[rule]), tuple(workers[rule]), rule in own)
            for rule in dict.fromkeys(rules)
        )


def _identity(pod: Pod | None) -> object:
    return pod and (pod.namespace, pod.revision, profile_of(pod).dependencies)


def _has_anti_affinity(pod: Pod) -> bool:
    return any(rule.kind == "anti-affinity" for rule in profile_of(pod).dependencies.rules)


def _rules_that_count(subject: Pod, other: Pod) -> Iterator[TopologyRule]:
    """Yield the rules through which the other pod limits where the subject may run."""
    own, theirs = profile_of(subject), profile_of(other)
    yield from (rule for rule in own.dependencies.rules if rule.counts(other.namespace, theirs.labels))
    apart = [
        rule.topology_key
        for rule in theirs.dependencies.rules
        if rule.kind == "anti-affinity" and rule.counts(subject.namespace, own.labels)
    ]
    if not set(own.dependencies.host_ports).isdisjoint(theirs.dependencies.host_ports):
        apart.append(HOSTNAME)
    yield from (TopologyRule("anti-affinity", key, (), ()) for key in dict.fromkeys(apart))
