"""The simulated API server's objects, and the deltas that its watcher has yet to read."""

from collections import deque
from typing import Literal, TypeVar

from sublet.controllers.framework.cluster import (
    ClusterDelta,
    Deployment,
    Node,
    Placeholders,
    Pod,
    PodProfile,
    Template,
)

T = TypeVar("T")
PLAIN = PodProfile()
_NO_CHANGES = ClusterDelta()


def profile_of(pod: Pod) -> PodProfile:
    return pod.profile or PLAIN


class ObjectStore:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}
        self.deployments: dict[str, Deployment] = {}
        self.templates: dict[str, Template] = {}
        self.placeholders: dict[str, Placeholders] = {}
        self.behind = False
        """Whether the last call of `changes` left more deltas in the queue."""
        self._unseen = deque([ClusterDelta()])
        self._newly_terminating: set[str] = set()

    def put_node(self, name: str, node: Node | None) -> None:
        put_object(self.nodes, self._unseen[-1].nodes, name, node)

    def put_deployment(self, key: str, deployment: Deployment | None) -> None:
        put_object(self.deployments, self._unseen[-1].deployments, key, deployment)

    def put_template(self, key: str, template: Template | None) -> None:
        put_object(self.templates, self._unseen[-1].templates, key, template)

    def put_placeholders(self, name: str, placeholders: Placeholders | None) -> None:
        put_object(self.placeholders, self._unseen[-1].placeholders, name, placeholders)

    def put_pod(self, key: str, pod: Pod) -> None:
        if pod.killed_at is not None and self.pods.get(key, pod).killed_at is None:
            self._newly_terminating.add(key)
        self.pods[key] = self._unseen[-1].pods[key] = pod

    def remove_pod(self, key: str) -> None:
        if key in self._newly_terminating:
            # In the same delta, the pod's deletion would hide that it was ever terminating.
            self._start_delta()
        del self.pods[key]
        self._unseen[-1].pods[key] = None

    def put_outcome(self, uid: str, outcome: Literal["succeeded", "failed", "oom"]) -> None:
        self._unseen[-1].outcomes[uid] = outcome

    def changes(self) -> ClusterDelta | None:
        self.behind = len(self._unseen) > 1
        if self._unseen[0] == _NO_CHANGES:
            return None
        if not self.behind:
            self._start_delta()
        return self._unseen.popleft()

    def everything(self) -> ClusterDelta:
        return ClusterDelta(
            True,
            dict(self.nodes),
            dict(self.pods),
            dict(self.deployments),
            dict(self.templates),
            placeholders=dict(self.placeholders),
        )

    def _start_delta(self) -> None:
        self._unseen.append(ClusterDelta())
        self._newly_terminating.clear()


def put_object(objects: dict[str, T], unseen: dict[str, T | None], key: str, item: T | None) -> None:
    """Store the object, or delete it if `item` is None, and record the change in the delta."""
    if item is not None:
        objects[key] = unseen[key] = item
    elif objects.pop(key, None) is not None:
        unseen[key] = None
