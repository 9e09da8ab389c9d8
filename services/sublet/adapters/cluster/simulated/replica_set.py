"""A simulated ReplicaSet: which pods count towards its replicas, and which it deletes first."""

import heapq
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from sublet.controllers.framework.cluster import Pod


@dataclass(slots=True)
class ReplicaSet:
    members: dict[str, None] = field(default_factory=dict)
    """The pods that are not terminating, oldest first."""
    gated: OrderedDict[str, None] = field(default_factory=OrderedDict)
    made: int = 0

    def discard(self, pod: str) -> None:
        self.members.pop(pod, None)
        self.gated.pop(pod, None)

    def surplus(self, replicas: int, pods: Mapping[str, Pod]) -> list[str]:
        """Choose the pods to delete: gated, then unbound, then unready ones, and the newest of each."""
        count = len(self.members) - replicas
        if count <= 0:
            return []
        if count <= len(self.gated):
            return list(islice(reversed(self.gated), count))

        def progress(key: str) -> tuple[bool, bool, bool]:
            pod = pods[key]
            return (not pod.gated, pod.node is not None, pod.ready)

        return heapq.nsmallest(count, reversed(self.members), key=progress)
