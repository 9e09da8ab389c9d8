"""One Deployment behind its scheduling gate.

A ReplicaSet chooses for itself which pods to delete when its replicas are lowered, and it takes unscheduled
ones first. So every new pod is born gated, and runs only once it is given a seat. To shrink, the chosen
pods are evicted, and replicas are lowered only by as many gated replacements as have been seen.

In a rollout, the Deployment takes old pods, busy or not, when its replicas are lowered or when more pods than
its replicas are available. So neither is allowed then.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from sublet.controllers.framework.cluster import Deployment, Pod


class Gate:
    def __init__(self) -> None:
        self.empty_seats: dict[str, None] = {}
        self._waiting: dict[str, Pod] = {}
        self._entering: set[str] = set()
        self._admitted: set[str] = set()

    @property
    def workers(self) -> int:
        """Those that have been admitted, and those that have a seat."""
        return len(self._admitted) + len(self._entering) + len(self.empty_seats)

    def has_admitted(self, key: str) -> bool:
        return key in self._admitted

    def see(self, key: str, pod: Pod | None) -> None:
        active = pod is not None and pod.killed_at is None
        if active and pod is not None and pod.gated:
            if key not in self._entering:
                self._waiting[key] = pod
            return
        self._waiting.pop(key, None)
        self._entering.discard(key)
        (self._admitted.add if active else self._admitted.discard)(key)

    def pair(self, deployment: Deployment, seats: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Give empty seats to waiting pods, unless the ReplicaSet is about to delete some of those."""
        if self._is_shrinking(deployment):
            return
        current: Iterator[str] = (key for key, pod in self._waiting.items() if not deployment.outdates(pod))
        if deployment.rolling:
            current = islice(current, max(0, deployment.replicas - len(self._admitted) - len(self._entering)))
        for seat, key in list(zip(seats, current, strict=False)):
            del self.empty_seats[seat], self._waiting[key]
            self._entering.add(key)
            yield seat, key

    def replicas(self, deployment: Deployment, pods_ahead: int) -> int:
        """What the Deployment's replicas can safely be set to now."""
        needed = self.workers + pods_ahead
        if deployment.rolling:
            return max(deployment.replicas, needed) if self.empty_seats or pods_ahead else deployment.replicas
        if needed >= deployment.replicas:
            return needed
        if self.empty_seats or self._entering or self._is_shrinking(deployment):
            return deployment.replicas
        # Pods that are refused will never be seen, and a ReplicaSet that lacks some deletes none.
        unmade = deployment.replicas - len(self._admitted) - len(self._waiting) if deployment.failure else 0
        return max(needed, deployment.replicas - len(self._waiting) - unmade)

    def outdated(self, deployment: Deployment) -> list[str]:
        """The waiting pods that will never have a seat, and keep current ones from being made."""
        waiting = self._waiting.items() if deployment.rolling else ()
        return [key for key, pod in waiting if deployment.outdates(pod)]

    def _is_shrinking(self, deployment: Deployment) -> bool:
        pods = len(self._admitted) + len(self._entering) + len(self._waiting)
        return pods > deployment.replicas and not deployment.rolling
