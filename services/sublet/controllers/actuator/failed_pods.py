"""Deletes the workers' pods that passed their storage limit, which a ReplicaSet would leave for ever."""

from sublet.controllers.actuator.attempts import Attempts
from sublet.controllers.framework.cache import Changes, Roster
from sublet.controllers.framework.cluster import Answer, Call, Evict
from sublet.controllers.framework.controller import Now


class FailedPods:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._calls = Attempts()
        self._pods: dict[str, None] = {}

    def note(self, changes: Changes) -> None:
        for key in changes.members:
            if (member := self._roster.members.get(key)) and member.pod.passed_storage_limit:
                self._pods[key] = None

    def awaits(self, call: Call) -> bool:
        return self._calls.awaits(call)

    def answered(self, answer: Answer, now: Now) -> None:
        self._pods[self._calls.answered(answer, now.time)] = None

    def attend(self, now: Now) -> list[Evict]:
        self._calls.due(now.heard)
        return [call for key in list(self._pods) for call in self._calls.pursue(key, self._deletion(key))]

    def next_due(self) -> float | None:
        return self._calls.next_due()

    def _deletion(self, key: str) -> Evict | None:
        roster = self._roster
        if (member := roster.members.get(key)) is None or not (pod := member.pod).passed_storage_limit:
            del self._pods[key]
            return None
        # The ledger retires the worker once it has read the cause, which goes with the pod.
        if (activity := roster.activity.get(key)) is None or not activity.retired:
            return None
        if roster.is_paused(roster.policy.pool_keyed[member.pool]):
            return None
        return Evict(pod.namespace, pod.name, pod.uid, 0, is_replica=True)
