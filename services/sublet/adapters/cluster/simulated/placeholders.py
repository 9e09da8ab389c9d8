"""The simulated Deployments of placeholder pods."""

from collections.abc import Iterator
from itertools import count

from sublet.adapters.cluster.simulated.objects import ObjectStore
from sublet.adapters.cluster.simulated.scheduler import SchedulingNeeds
from sublet.controllers.framework.cluster import PLACEHOLDER_PRIORITY, Placeholders, Pod, PodProfile
from sublet.controllers.framework.resources import ONE

NAMESPACE = "sublet"


class PlaceholderSets:
    def __init__(self, store: ObjectStore, uids: Iterator[str]) -> None:
        self._store = store
        self._uids = uids
        self._numbers = count(1)
        self._pods: dict[str, dict[str, None]] = {}

    def keep(self, name: str, wanted: Placeholders | None) -> list[str]:
        """Return the pods to delete: all if the template has changed, or else the surplus, unbound first."""
        before, pods = self._store.placeholders.get(name), self._pods.setdefault(name, {})
        if before != wanted:
            self._store.put_placeholders(name, wanted)
        staying = wanted.replicas if before and wanted and _needs(before) == _needs(wanted) else 0
        return sorted(pods, key=lambda key: self._store.pods[key].node is None)[staying:]

    def disown(self, name: str, key: str) -> None:
        self._pods.get(name, {}).pop(key, None)

    def replenish(self, name: str) -> Iterator[tuple[str, SchedulingNeeds]]:
        """Create the missing pods, and yield them for the caller to schedule."""
        while (wanted := self._store.placeholders.get(name)) and len(self._pods[name]) < wanted.replicas:
            needs, pod_name = _needs(wanted), f"placeholder-{next(self._numbers)}"
            profile = PodProfile(priority=PLACEHOLDER_PRIORITY, constraints=needs.constraints)
            uid, key = next(self._uids), f"{NAMESPACE}/{pod_name}"
            self._store.put_pod(
                key,
                Pod(NAMESPACE, pod_name, uid, needs.requests, grace_s=0, profile=profile, placeholder=name),
            )
            self._pods[name][key] = None
            yield key, needs


def _needs(wanted: Placeholders) -> SchedulingNeeds:
    return SchedulingNeeds(dict(wanted.requests, pods=ONE), wanted.constraints, yields=True)
