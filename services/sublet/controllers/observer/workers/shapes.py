"""Learns from each pool's real pods what its next pod will request, and which constraints it will have.

Admission webhooks can make a pod differ from its template. A gated pod is the best evidence, because it has
only just passed admission, and Sublet has added nothing to it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from sublet.api.policy import key_of
from sublet.controllers.framework.cluster import Failure, Pod, PodProfile, VolumeClaim
from sublet.controllers.framework.constraints import Constraints
from sublet.controllers.framework.controller import Now, earliest
from sublet.controllers.framework.messages.observer import PodSet, Target
from sublet.controllers.framework.replication import ReplicatedTable, apply_delta
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.shapes import PodShape
from sublet.controllers.framework.store import keep_only

TRUSTED_FOR_S = 600
"""A learned shape expires, because admission can change while the template does not.

So a pod that was too large to run is tried again after this long.
"""

_NO_PROFILE = PodProfile()


@dataclass(slots=True)
class _PodGroup:
    """Pods of one pool that have the same revision, requests and gate, and if gated the same constraints."""

    example: Pod
    count: int = 0


@dataclass(slots=True)
class _LearnedShape:
    template: tuple[Resources, Constraints]
    """The template's requests and constraints at the time when this shape was learned."""
    requests: Resources
    constraints: Constraints
    example: Pod | None = None
    """A pod of the current template, for its labels and dependencies. It may have been deleted since."""
    revision: str | None = None
    gated: set[str] = field(default_factory=set)
    """The UIDs of the gated pods from which this shape was last learned."""


class ShapeLearner:
    def __init__(self) -> None:
        self.table = ReplicatedTable[PodShape]()
        """The shape of each pool whose pods differ from its template."""
        self._groups: defaultdict[str, list[_PodGroup]] = defaultdict(list)
        self._newest_job: dict[str, Pod] = {}
        self._learned: dict[str, _LearnedShape] = {}
        self._trusted_until: dict[str, float] = {}
        self._claims: dict[str, VolumeClaim] = {}
        self._changed: dict[str, None] = {}

    def next_due(self) -> float | None:
        return earliest(self._trusted_until.values())

    def example_of(self, pool: str) -> Pod | None:
        """Return a pod with the labels and dependencies that the pool's next pod will have."""
        return learned.example if (learned := self._learned.get(pool)) else None

    def examples_of(self, pool: str) -> list[Pod]:
        """Return one pod for each revision that the pool has or is about to have."""
        pods = [*(group.example for group in self._groups.get(pool, ())), self.example_of(pool)]
        return list({pod.revision: pod for pod in pods if pod}.values())

    def count_of(self, pool: str) -> int:
        return sum(group.count for group in self._groups[pool])

    def begin_resync(self, pools: Mapping[str, object]) -> None:
        """Forget the counts, because every pod is about to be counted again."""
        self._groups.clear()
        self._newest_job.clear()
        self._changed = dict.fromkeys(pools)
        keep_only(pools, self.table.rows, self._learned, self._trusted_until)

    def observe_target(self, pool: str) -> None:
        self._changed[pool] = None

    def observe_claims(self, changes: Mapping[str, VolumeClaim | None], *, full: bool) -> None:
        if full:
            self._claims.clear()
        apply_delta(self._claims, changes)
        for pool, learned in self._learned.items() if changes else ():
            if learned.example and profile_of(learned.example).dependencies.claims:
                self._changed[pool] = None

    def observe_new_job(self, pool: str, pod: Pod) -> None:
        """A task's pod is never gated, but a new one's requests are as good evidence as a gated pod's."""
        self._newest_job[pool] = pod
        self._changed[pool] = None

    def count(self, pool: str, pod: Pod, *, present: bool) -> None:
        if pod.killed_at is not None or pod.ended is not None:
            return
        groups = self._groups[pool]
        group = next((each for each in groups if _are_alike(each.example, pod)), None)
        if group is None and present:
            groups.append(group := _PodGroup(pod))
            self._changed[pool] = None
        if group is not None:
            group.count += 1 if present else -1
            if not group.count:
                groups.remove(group)
                self._changed[pool] = None

    def update(self, target_of: Callable[[str], Target | PodSet | None], now: Now) -> list[str]:
        """Learn the shapes again of the pools whose pods or targets have changed, and return those pools."""
        if not (self._changed or self._trusted_until):
            return []
        expired = [pool for pool, until in self._trusted_until.items() if until <= now.watermark]
        pools = list(dict.fromkeys([*self._changed, *expired]))
        self._changed = {}
        for pool in pools:
            if (target := target_of(pool)) is None:
                if not self._groups.get(pool):
                    self._groups.pop(pool, None)
                self._learned.pop(pool, None)
                self._trusted_until.pop(pool, None)
                self.table.put(pool, None)
            else:
                shape = self._shape(self._learn(pool, target, now))
                is_plain = shape == PodShape(target.requests, target.constraints)
                self.table.put(pool, None if is_plain else shape)
        return pools

    def _learn(self, pool: str, target: Target | PodSet, now: Now) -> _LearnedShape:
        template = target.requests, target.constraints
        learned = self._learned.get(pool)
        if learned is None or learned.template != template:
            learned = self._learned[pool] = _LearnedShape(template, *template)
            self._trusted_until.pop(pool, None)
        if target.revision not in (None, learned.revision):
            learned.example = None
            learned.revision = target.revision
        current = [group.example for group in self._groups[pool] if not target.outdates(group.example)]
        job = self._newest_job.pop(pool, None)
        if gated := [pod for pod in current if pod.gated]:
            # Keep the newest gated pod as the example after its deletion, or the shape would flip back.
            if gated[-1].uid not in learned.gated or learned.example is None:
                learned.example = gated[-1]
            newest = learned.example
            learned.gated = {pod.uid for pod in gated}
            learned.requests = _largest([*gated, newest])
            learned.constraints = newest.profile.constraints if newest.profile else target.constraints
            self._trusted_until[pool] = math.inf
        elif job is not None and not target.outdates(job):
            learned.requests = job.requests
            learned.example = job
            self._trusted_until[pool] = now.time + TRUSTED_FOR_S
        elif self._trusted_until.get(pool) == math.inf:
            self._trusted_until[pool] = now.time + TRUSTED_FOR_S
        elif self._trusted_until.get(pool, -math.inf) <= now.watermark:
            self._trusted_until.pop(pool, None)
            # Just after a change of template, the running pods may not yet show as outdated.
            running = [pod for pod in current if target.revision in (None, pod.revision)]
            learned.constraints = target.constraints
            if all(pod.requests != learned.requests for pod in running):
                learned.requests = _largest(running) if running else target.requests
            learned.example = learned.example or next(iter(running), None)
        # A gated pod's evidence must outlast the pod if older pods would otherwise contradict it.
        is_plain = all(pod.requests == target.requests for pod in current)
        if is_plain and (learned.requests, learned.constraints) == template:
            self._trusted_until.pop(pool, None)
        return learned

    def _shape(self, learned: _LearnedShape) -> PodShape:
        shape = PodShape(learned.requests, learned.constraints)
        if (pod := learned.example) is None:
            return shape
        needs = profile_of(pod).dependencies
        claims = {name: self._claims.get(key_of(pod.namespace, name)) for name in needs.claims}
        if missing := [name for name, claim in claims.items() if claim is None]:
            # This is the scheduler's message, which the pod would get only after a victim had been evicted.
            message = f'persistentvolumeclaim "{missing[0]}" not found'
            return replace(shape, failure=Failure("Unschedulable", message))
        is_known = not needs.opaque and all(claim and claim.bound for claim in claims.values())
        return replace(
            shape,
            volumes=tuple(claim.affinity for claim in claims.values() if claim and claim.affinity),
            pinned=is_known and bool(needs.claims or needs.rules or needs.host_ports),
        )


def profile_of(pod: Pod) -> PodProfile:
    return pod.profile or _NO_PROFILE


def _are_alike(one: Pod, other: Pod) -> bool:
    if (one.gated, one.revision, one.requests) != (other.gated, other.revision, other.requests):
        return False
    return not one.gated or profile_of(one).constraints == profile_of(other).constraints


def _largest(pods: list[Pod]) -> Resources:
    names = {name: None for pod in pods for name in pod.requests}
    return {name: max(pod.requests.get(name, 0) for pod in pods) for name in names}
