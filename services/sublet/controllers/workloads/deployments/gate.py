"""The rules for scaling a Deployment safely behind a scheduling gate.

When its replicas are lowered, a ReplicaSet chooses which pods to delete, and takes unscheduled ones first. So
every new pod is created gated, and runs only once it has a seat. To scale down, Sublet evicts the chosen
pods, and lowers the replicas only by as many gated replacements as it has seen.

During a rollout, a Deployment deletes old pods, busy or not, when its replicas are lowered or when more pods
than its replicas are available. So Sublet does neither during a rollout.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from sublet.controllers.framework.cluster import Deployment, Pod


class GatedPods:
    def __init__(self) -> None:
        self.empty_seats: dict[str, None] = {}
        self._waiting: dict[str, Pod] = {}
        self._admitting: set[str] = set()
        self.admitted: set[str] = set()

    @property
    def workers(self) -> int:
        """The number of admitted pods, pods that are being admitted, and seats that still need a pod."""
        return len(self.admitted) + len(self._admitting) + len(self.empty_seats)

    def update(self, key: str, pod: Pod | None) -> None:
        active = pod is not None and pod.killed_at is None
        if active and pod is not None and pod.gated:
            if key not in self._admitting:
                self._waiting[key] = pod
            return
        self._waiting.pop(key, None)
        self._admitting.discard(key)
        (self.admitted.add if active else self.admitted.discard)(key)

    def pair(self, deployment: Deployment, seats: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Give empty seats to waiting pods, unless the ReplicaSet is about to delete some of those."""
        if self._is_shrinking(deployment):
            return
        current: Iterator[str] = (key for key, pod in self._waiting.items() if not deployment.outdates(pod))
        if deployment.rolling:
            unfilled = deployment.replicas - len(self.admitted) - len(self._admitting)
            current = islice(current, max(0, unfilled))
        for seat, key in list(zip(seats, current, strict=False)):
            del self.empty_seats[seat], self._waiting[key]
            self._admitting.add(key)
            yield seat, key

    def replicas(self, deployment: Deployment, pods_ahead: int) -> int:
        """Return the number of replicas that can safely be set now."""
        needed = self.workers + pods_ahead
        if deployment.rolling:
            return max(deployment.replicas, needed) if self.empty_seats or pods_ahead else deployment.replicas
        if needed >= deployment.replicas:
            return needed
        if self.empty_seats or self._admitting or self._is_shrinking(deployment):
            return deployment.replicas
        # Pods that admission refuses never appear, and a ReplicaSet that lacks pods deletes none.
        return needed if deployment.failure else max(needed, deployment.replicas - len(self._waiting))

    def outdated(self, deployment: Deployment) -> list[str]:
        """Return the gated pods of old templates. They never get a seat, and block new pods' creation."""
        waiting = self._waiting.items() if deployment.rolling else ()
        return [key for key, pod in waiting if deployment.outdates(pod)]

    def _is_shrinking(self, deployment: Deployment) -> bool:
        pods = len(self.admitted) + len(self._admitting) + len(self._waiting)
        return pods > deployment.replicas and not deployment.rolling
