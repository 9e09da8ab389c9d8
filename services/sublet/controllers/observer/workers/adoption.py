"""Tells adopted workers from those whose task events Sublet has had the chance to read from the start.

An adopted worker ran before Sublet tracked its pool, or on a node that was written off, so it may be busy
with a task that no event has named. A pod that starts during an outage is not adopted, because its events
wait in Kafka.
"""

from collections.abc import Collection, Mapping

from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.keys import worker_key
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.store import Store, keep_only


class PodAdoption:
    def __init__(self, store: Store) -> None:
        self._has_been_ready = store.table("custody", bool)
        self._adopted = store.table("adopted", bool)
        self._uids = store.table("pod_uids", str)
        """The UID of the pod that a row of those two tables is about, since a name may be reused."""
        self._followed = store.table("followed", str)
        """By pool, the Deployment or PodTemplate whose pods have all been entered in those tables."""
        self._known_pools: set[str] = set()

    def begin_resync(self, targets: Mapping[str, str]) -> None:
        """Call this before every pod is passed to `worker_pod` again. `targets` has each pool's target."""
        self._known_pools = {pool for pool, target in targets.items() if self._followed.get(pool) == target}
        keep_only(self._known_pools, self._followed)

    def end_resync(self, targets: Mapping[str, str], workers: Collection[str]) -> None:
        """Drop the rows of pods that no longer exist. A new pool counts as followed only from here."""
        self._followed.update({pool: targets[pool] for pool in targets.keys() - self._known_pools})
        self._known_pools = set(self._followed)
        keep_only(workers, self._has_been_ready, self._adopted, self._uids)

    def observe(self, pool: str, before: Pod | None, pod: Pod | None) -> None:
        """Handle a change that came by watch, and not by a relist."""
        if pod is None and before is not None:
            self._forget(worker_key(pool, before.name))
        elif pod is not None and before is None:
            self._has_been_ready.setdefault(self._key_for(pool, pod), False)

    def worker_pod(self, pool: str, pod: Pod, budget: str | None, *, lost: bool) -> WorkerPod:
        key = self._key_for(pool, pod)
        lost = lost or pod.passed_storage_limit
        if lost:
            self._has_been_ready.pop(key, None)
        elif pod.gated:
            # The pod may be admitted just when the watch is broken or the observer is down.
            self._has_been_ready.setdefault(key, False)
        elif pool in self._known_pools and key not in self._adopted:
            # The pod started while the observer was not watching, and may have been ready meanwhile.
            self._has_been_ready.setdefault(key, True)
        was_ready = self._has_been_ready.get(key)
        if is_adopted := was_ready is None:
            self._adopted.setdefault(key, True)
        if pod.ready and was_ready is False:
            self._has_been_ready[key] = True
        pod = pod.changed(profile=None)
        return WorkerPod(pool, pod, lost, is_adopted, was_ready is not False, budget)

    def _key_for(self, pool: str, pod: Pod) -> str:
        """Return the pod's key, after dropping any rows that an earlier pod of that name has left."""
        key = worker_key(pool, pod.name)
        if self._uids.get(key, pod.uid) != pod.uid:
            self._forget(key)
        self._uids.setdefault(key, pod.uid)
        return key

    def _forget(self, key: str) -> None:
        for table in (self._has_been_ready, self._adopted, self._uids):
            table.pop(key, None)
