"""Keeps the tasks of a pod that has taken over a name from being interrupted with those of the old pod.

An event names its worker, but gives no UID. While `NameReuseGuard` withholds the new pod, the name looks
deleted, and a start could be either pod's. It counts as the new pod's, so that a busy worker never looks
idle. Only the tasks that had started in earlier steps are lost with the old pod.
"""

from collections.abc import Container

from sublet.controllers.framework.cache import CacheChanges
from sublet.controllers.framework.store import Store


class ReplacementStarts:
    def __init__(self, store: Store, withheld: Container[str]) -> None:
        self.withheld = withheld
        self.worker_of = store.table("replacement_starts", str)
        """By task, the withheld pod that has started it. A restarted ledger withholds that pod again."""

    def record(self, key: str, worker: str) -> None:
        if worker in self.withheld:
            self.worker_of[key] = worker

    def follow(self, changes: CacheChanges) -> None:
        """The cache shows no change if a withheld pod is deleted, so mark each such worker as changed."""
        for key, worker in list(self.worker_of.items()) if self.worker_of else ():
            if worker not in self.withheld:
                del self.worker_of[key]
                changes.worker_pods.setdefault(worker, None)
