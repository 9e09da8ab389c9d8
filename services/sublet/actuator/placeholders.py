"""Makes the Deployments of placeholders match what the warmer wants."""

from sublet.actuator.attempts import Attempts
from sublet.cluster.port import Answer, KeepPlaceholders
from sublet.frame.core import Now
from sublet.frame.roster import Changes, Roster


class PlaceholderDeployments:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._calls = Attempts()
        self._names: dict[str, None] = {}

    def note(self, changes: Changes) -> None:
        self._names.update(dict.fromkeys(changes.placeholders))
        if changes.warmer and self._roster.warmer:
            self._names.update(dict.fromkeys([*self._roster.placeholders, *self._roster.warmer.placeholders]))

    def answered(self, answer: Answer, now: Now) -> None:
        self._names[self._calls.answered(answer, now.time)] = None

    def attend(self, now: Now) -> list[KeepPlaceholders]:
        # Until the warmer has spoken, those that exist may all be wanted.
        if (warmer := self._roster.warmer) is None or (not self._names and self._calls.is_idle):
            return []
        names, self._names, calls = [*self._names, *self._calls.due(now.heard)], {}, []
        for name in dict.fromkeys(names):
            call = KeepPlaceholders(name, warmer.placeholders.get(name))
            is_so = call.wanted == self._roster.placeholders.get(name)
            calls += self._calls.pursue(name, None if is_so else call)
        return calls

    def next_due(self) -> float | None:
        return self._calls.next_due()
