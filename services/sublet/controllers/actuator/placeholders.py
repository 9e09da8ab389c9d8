"""Makes the Deployments of placeholders match what the warmer wants."""

from sublet.controllers.actuator.attempts import Attempts
from sublet.controllers.framework.cache import Cache, Changes
from sublet.controllers.framework.cluster import CallResult, KeepPlaceholders, Placeholders
from sublet.controllers.framework.controller import Now


class PlaceholderDeployments:
    """Each is written once by every leader, since what is seen of it does not include the whole template."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._calls = Attempts()
        self._names: dict[str, None] = {}
        self._written: dict[str, Placeholders] = {}

    def note(self, changes: Changes) -> None:
        self._names.update(dict.fromkeys(changes.placeholders))
        if changes.warmer and self._cache.warmer:
            self._names.update(dict.fromkeys([*self._cache.placeholders, *self._cache.warmer.placeholders]))

    def answered(self, answer: CallResult, now: Now) -> None:
        assert isinstance(answer.call, KeepPlaceholders)
        name = self._calls.answered(answer, now.time)
        self._names[name] = None
        self._written.pop(name, None)
        if answer.call.wanted and answer.outcome != "failed":
            self._written[name] = answer.call.wanted

    def attend(self, now: Now) -> list[KeepPlaceholders]:
        # Until the warmer has spoken, those that exist may all be wanted.
        if (warmer := self._cache.warmer) is None or (not self._names and self._calls.is_idle):
            return []
        names, self._names, calls = [*self._names, *self._calls.due(now.watermark)], {}, []
        for name in dict.fromkeys(names):
            wanted, seen = warmer.placeholders.get(name), self._cache.placeholders.get(name)
            if wanted and seen:
                is_so = wanted == self._written.get(name) and _has_all_of(wanted, seen)
            else:
                is_so = wanted == seen
            calls += self._calls.pursue(name, None if is_so else KeepPlaceholders(name, wanted))
        return calls

    def next_due(self) -> float | None:
        return self._calls.next_due()


def _has_all_of(wanted: Placeholders, seen: Placeholders) -> bool:
    """Admission may add to a template, and raise its requests, as GKE Autopilot does."""
    requests = dict(seen.requests)
    return (
        (seen.replicas, seen.owner) == (wanted.replicas, wanted.owner)
        and wanted.scheduler_name in (None, seen.scheduler_name)
        and set(wanted.node_selector) <= set(seen.node_selector)
        and set(wanted.tolerations) <= set(seen.tolerations)
        and all(amount <= requests.get(name, 0) for name, amount in wanted.requests)
    )
