"""What objects other than a pod say of it: disruption budgets, and warning Events."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from sublet.cluster.constraints import matches
from sublet.cluster.port import Budget, Failure, Pod, Sight, WarningEvent
from sublet.contract.policy import Policy, key_of
from sublet.frame.jobs import may_be_job_of
from sublet.frame.messages import Member
from sublet.observer.shapes import Shapes, profile_of

FRESH_FOR_S = 120
"""An Event is kept for an hour, long after its Job has gone."""


class Hindrances:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._budgets: defaultdict[str, dict[str, Budget]] = defaultdict(dict)
        """By namespace."""
        self._warnings: dict[str, WarningEvent] = {}
        """By the `namespace/name` of the pod that it is about, the latest."""
        self._job_warnings: list[WarningEvent] = []
        self._refusals: dict[str, tuple[Failure, int]] = {}
        """By pool, why a Job could not create its pod, and how many pods the pool then had."""

    def see(self, sight: Sight, pods: Mapping[str, Pod], time: float) -> list[Pod]:
        """Return the pods of which there is something new to say."""
        if sight.full:
            self._budgets.clear()
            self._warnings.clear()
        for key, pod in sight.pods.items() if self._warnings else ():
            if pod is None or pod.ready:
                self._warnings.pop(key, None)
        for key, budget in sight.budgets.items():
            budgets = self._budgets[key.partition("/")[0]]
            budgets.pop(key, None)
            if budget is not None:
                budgets[key] = budget
        namespaces = {key.partition("/")[0] for key in sight.budgets}
        concerned = [pod for pod in pods.values() if pod.namespace in namespaces] if namespaces else []
        for warning in sorted(filter(None, sight.warnings.values()), key=lambda each: each.at):
            pod = pods.get(key := key_of(warning.namespace, warning.name))
            if warning.kind == "Job":
                self._job_warnings += [warning] if not sight.full or time < warning.at + FRESH_FOR_S else []
            elif pod is not None and pod.uid == warning.uid and not pod.ready:
                self._warnings[key] = warning
                concerned.append(pod)
        return concerned

    def budget_of(self, pod: Pod) -> str | None:
        budgets = self._budgets[pod.namespace].values()
        return next((each.name for each in budgets if matches(each.selector, profile_of(pod).labels)), None)

    def describe(self, member: Member, pod: Pod) -> Member:
        """The member has no profile any more, so its pod is given too."""
        if (budget := self.budget_of(pod)) is not None:
            member = replace(member, budget=budget)
        if self._warnings and (warning := self._warnings.get(key_of(pod.namespace, pod.name))):
            member = replace(member, warning=warning.failure)
            if warning.lasting and pod.failure is None and not (member.was_ready or pod.ended):
                member = replace(member, pod=replace(member.pod, failure=warning.failure))
        return member

    def refusal_of(self, pool: str) -> Failure | None:
        return self._refusals[pool][0] if pool in self._refusals else None

    def forget_refusal(self, pool: str) -> None:
        self._refusals.pop(pool, None)

    def settle_refusals(self, policy: Policy) -> list[str]:
        """Return the pools whose refusal has changed. One stands until the pool has more pods than it had."""
        changed = [pool for pool, (_, had) in self._refusals.items() if self._shapes.count_of(pool) > had]
        for pool in changed:
            del self._refusals[pool]
        for warning in self._job_warnings:
            for each in policy.pools:
                if each.metadata.namespace == warning.namespace and may_be_job_of(each, warning.name):
                    self._refusals[each.key] = warning.failure, self._shapes.count_of(each.key)
                    changed.append(each.key)
        self._job_warnings = []
        return changed
