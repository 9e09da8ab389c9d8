"""Learns from each pool's real pods what its next pod will be like.

A gated pod is the best witness: admission has only just shaped it, and Sublet has added nothing to it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from sublet.api.policy import key_of
from sublet.controllers.framework.cluster import Failure, Pod, PodProfile, VolumeClaim
from sublet.controllers.framework.constraints import Constraints
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.messages.observer import Target
from sublet.controllers.framework.resources import Resources
from sublet.controllers.framework.shapes import PodShape

TRUSTED_FOR_S = 600
"""Admission can change while a template does not. So a pod that was too large to run is tried again."""

_NO_PROFILE = PodProfile()


@dataclass(slots=True)
class _Alike:
    """Some pods of one pool that differ in nothing that matters here."""

    example: Pod
    count: int = 0


@dataclass(slots=True)
class _Learned:
    template: tuple[Resources, Constraints]
    """What the template said when this was learnt."""
    requests: Resources
    constraints: Constraints
    example: Pod | None = None
    """A pod of the current template, for its labels and dependencies. It may have gone since."""
    revision: str | None = None
    gated: set[str] = field(default_factory=set)
    """The uids of the gated pods that it was last learned from."""


@dataclass(slots=True)
class _Pods:
    groups: list[_Alike] = field(default_factory=list)
    newest_job: Pod | None = None


class Shapes:
    def __init__(self) -> None:
        self.of: dict[str, PodShape] = {}
        """By pool, where it differs from the template."""
        self._pods: defaultdict[str, _Pods] = defaultdict(_Pods)
        self._learned: dict[str, _Learned] = {}
        self._trusted_until: dict[str, float] = {}
        self._claims: dict[str, VolumeClaim] = {}
        self._changed: dict[str, None] = {}

    @property
    def due(self) -> float:
        return min(self._trusted_until.values(), default=math.inf)

    def example_of(self, pool: str) -> Pod | None:
        """A pod with the labels and dependencies that the pool's next one will have."""
        return learned.example if (learned := self._learned.get(pool)) else None

    def examples_of(self, pool: str) -> list[Pod]:
        """One pod for each revision that the pool has or is about to have."""
        pods = [*(group.example for group in self._pods[pool].groups), self.example_of(pool)]
        return list({pod.revision: pod for pod in pods if pod}.values())

    def count_of(self, pool: str) -> int:
        return sum(group.count for group in self._pods[pool].groups)

    def start_over(self, pools: Mapping[str, object]) -> None:
        """Every pod is about to be counted again."""
        self._pods.clear()
        self._changed = dict.fromkeys(pools)
        for table in (self.of, self._learned, self._trusted_until):
            for pool in table.keys() - pools.keys():
                del table[pool]

    def see_target(self, pool: str) -> None:
        self._changed[pool] = None

    def see_claims(self, changes: Mapping[str, VolumeClaim | None], *, full: bool) -> None:
        if full:
            self._claims.clear()
        for key, claim in changes.items():
            self._claims.pop(key, None)
            if claim is not None:
                self._claims[key] = claim
        for pool, learned in self._learned.items() if changes else ():
            if learned.example and profile_of(learned.example).dependencies.claims:
                self._changed[pool] = None

    def see_new_job(self, pool: str, pod: Pod) -> None:
        """A Job's pod is born with its seat, but its requests are as fresh as a gated pod's."""
        self._pods[pool].newest_job, self._changed[pool] = pod, None

    def count(self, pool: str, pod: Pod, *, present: bool) -> None:
        if pod.killed_at is not None or pod.ended is not None:
            return
        groups = self._pods[pool].groups
        group = next((each for each in groups if _are_alike(each.example, pod)), None)
        if group is None and present:
            groups.append(group := _Alike(pod))
            self._changed[pool] = None
        if group is not None:
            group.count += 1 if present else -1
            if not group.count:
                groups.remove(group)
                self._changed[pool] = None

    def settle(self, target_of: Callable[[str], Target | None], now: Now) -> dict[str, PodShape | None]:
        """Return the pools whose pods have changed in kind, each with its shape as it was before."""
        expired = [pool for pool, until in self._trusted_until.items() if until <= now.watermark]
        before = {pool: self.of.pop(pool, None) for pool in dict.fromkeys([*self._changed, *expired])}
        self._changed = {}
        for pool in before:
            if (target := target_of(pool)) is None:
                self._learned.pop(pool, None)
                self._trusted_until.pop(pool, None)
                continue
            shape = self._shape(self._learn(pool, target, now))
            if shape != PodShape(target.requests, target.constraints):
                self.of[pool] = shape
        return before

    def _learn(self, pool: str, target: Target, now: Now) -> _Learned:
        template, pods = (target.requests, target.constraints), self._pods[pool]
        learned = self._learned.get(pool)
        if learned is None or learned.template != template:
            learned = self._learned[pool] = _Learned(template, *template)
            self._trusted_until.pop(pool, None)
        if target.revision not in (None, learned.revision):
            learned.example, learned.revision = None, target.revision
        current = [group.example for group in pods.groups if not target.outdates(group.example)]
        job, pods.newest_job = pods.newest_job, None
        if gated := [pod for pod in current if pod.gated]:
            # The newest counts even once it is scaled away, or the pool would swing between two shapes.
            if gated[-1].uid not in learned.gated or learned.example is None:
                learned.example = gated[-1]
            newest, learned.gated = learned.example, {pod.uid for pod in gated}
            learned.requests = _largest([*gated, newest])
            learned.constraints = newest.profile.constraints if newest.profile else target.constraints
            self._trusted_until[pool] = math.inf
        elif job is not None and not target.outdates(job):
            learned.requests, learned.example = job.requests, job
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
        # What a gated pod has shown must outlast that pod, if older ones would otherwise speak against it.
        is_plain = all(pod.requests == target.requests for pod in current)
        if is_plain and (learned.requests, learned.constraints) == template:
            self._trusted_until.pop(pool, None)
        return learned

    def _shape(self, learned: _Learned) -> PodShape:
        shape = PodShape(learned.requests, learned.constraints)
        if (pod := learned.example) is None:
            return shape
        needs = profile_of(pod).dependencies
        claims = {name: self._claims.get(key_of(pod.namespace, name)) for name in needs.claims}
        if missing := [name for name, claim in claims.items() if claim is None]:
            # These are the scheduler's words, which the pod would get only after someone had made way.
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
