"""Tells the workers whose every task Sublet has had the chance to hear of from those that it has adopted.

An adopted worker ran before its pool was followed, or on a node that was written off, so it may be busy with
a task that no event has named. A pod that starts during an outage is not adopted: its events wait in Kafka.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.keys import worker_key
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.store import Store


class PodAdoption:
    def __init__(self, store: Store) -> None:
        self._has_been_ready = store.table("custody", bool)
        self._adopted = store.table("adopted", bool)
        self._followed = store.table("followed", str)
        """By pool, the Deployment or PodTemplate whose pods have all been entered in one of those tables."""
        self._known_pools: set[str] = set()

    def start_over(self, targets: Mapping[str, str]) -> None:
        """Before all pods are looked at again. It takes each pool's target."""
        self._known_pools = {pool for pool, target in targets.items() if self._followed.get(pool) == target}
        for pool in self._followed.keys() - targets.keys():
            del self._followed[pool]
        self._followed.update({pool: targets[pool] for pool in targets.keys() - self._known_pools})

    def keep_only(self, workers: Collection[str]) -> None:
        """After all pods have been looked at again."""
        self._known_pools = set(self._followed)
        for table in (self._has_been_ready, self._adopted):
            for key in [key for key in table if key not in workers]:
                del table[key]

    def follow(self, pool: str, before: Pod | None, pod: Pod | None) -> None:
        """A pod has changed while it was being watched."""
        if pod is None and before is not None:
            self._has_been_ready.pop(key := worker_key(pool, before.name), None)
            self._adopted.pop(key, None)
        elif pod is not None and before is None:
            self._has_been_ready.setdefault(worker_key(pool, pod.name), False)

    def worker_pod(self, pool: str, pod: Pod, *, lost: bool) -> WorkerPod:
        key = worker_key(pool, pod.name)
        lost = lost or pod.passed_storage_limit
        if lost:
            self._has_been_ready.pop(key, None)
        elif pod.gated:
            # It may be admitted just when the watch is broken, or the observer away.
            self._has_been_ready.setdefault(key, False)
        elif pool in self._known_pools and key not in self._adopted:
            # It has started unseen, and may have been ready meanwhile.
            self._has_been_ready.setdefault(key, True)
        was_ready = self._has_been_ready.get(key)
        if was_ready is None and key not in self._adopted:
            self._adopted[key] = True
        if pod.ready and was_ready is False:
            self._has_been_ready[key] = True
        return WorkerPod(
            pool,
            replace(pod, profile=None),
            lost,
            untracked=was_ready is None,
            was_ready=was_ready is not False,
        )
