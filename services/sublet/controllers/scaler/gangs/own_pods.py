"""Derives gangs from a tenant's own pods, and follows each from its seats until its last pod has gone.

The waiting pods of a gang that are to start together are a batch, which the queue takes as one `Gang`:

- In a gang that has never run, a batch is as many pods as the gang's size.
- In a gang that runs, it is the pods that replace lost or finished ones, however few.
- In a gang that has run and has no pod left, it is the gang's size again. But a Job may have fewer pods left
  to make, so once no new pod has come for a while, those that wait are the batch.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from sublet.api.envelope import Cause
from sublet.api.events import Placement
from sublet.controllers.framework.cache import Cache, CacheChanges
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.gangs import BROKEN_UP, Gang, GangAllocation, GangMember
from sublet.controllers.framework.messages.observer import WorkerPod
from sublet.controllers.framework.messages.scaler import PodWait
from sublet.controllers.framework.timers import Timers
from sublet.controllers.scaler.cache.grid import GridCache
from sublet.controllers.scaler.cache.model import WorkerInfo
from sublet.controllers.scaler.gangs.allocations import AllocationStore

LAST_POD_WITHIN_S = 60
"""How long a gang that has run waits for a further pod, once its old ones have gone."""
REMEMBERED_FOR_S = 600
"""How long a gang may have no pod and still be the same gang. A Job's longest backoff is 6 minutes."""

_SIZE = "the annotation sublet.dev/gang-size"
_NO_SIZE = PodWait("GangSizeInvalid", f"Each pod of a gang needs a positive number in {_SIZE}.", True)
_TWO_SIZES = PodWait("GangSizeInvalid", f"The pods of its gang differ in {_SIZE}.", True)
_NOTICED = PodWait("GangUnderNotice", "The running pods of its gang have notice.")
_STARTING = PodWait("GangStarting", "Other pods of its gang are being admitted.")
_CROWDED = PodWait("TooManyPodSets", "Its gang waits behind too many other kinds of pod in its Pool.")


class OwnGangs:
    """Serves one grid. Its work grows with the gangs that change, and not with those that wait."""

    def __init__(self, grid: GridCache, cache: Cache, store: AllocationStore) -> None:
        self._grid = grid
        self._state = grid.state
        self._cache = cache
        self._store = store
        self.waiting: dict[str, Gang] = {}
        """The batches that have no seats."""
        self.waits: dict[str, PodWait | Gang | None] = {}
        """For each gang that has changed, its batch or why it has none. The status takes these out."""
        self._gated: defaultdict[str, set[str]] = defaultdict(set)
        self._batch_of: dict[str, str] = {}
        self._seated: defaultdict[str, set[str]] = defaultdict(set)
        """By gang, its batches that have an allocation."""
        self._timers = Timers[str](fifo=True)
        self.next_due = self._timers.next_due
        for key, allocation in store.by_gang.items():
            if allocation.gang.members and self._has(key):
                self._seated[allocation.gang.members[0].gang].add(key)
        self._state.changed_gangs.update(dict.fromkeys([*self._seated, *filter(self._has, store.runs)]))
        for key, seen in cache.worker_pods.items() if grid.pod_sets.selector_pools else ():
            self._sync_pod(key, None, seen)
        self.update(grid.loaded_at)

    def sync(self, changes: CacheChanges) -> None:
        for key, before in changes.worker_pods.items() if self._grid.pod_sets.selector_pools else ():
            self._sync_pod(key, before, self._cache.worker_pods.get(key))

    def update(self, time: float) -> list[str]:
        """Return the keys of the batches that have changed."""
        state, changed = self._state, list[str]()
        state.changed_gangs.update(dict.fromkeys(self._timers.pop_due(time)))
        for gang in list(state.changed_gangs):
            self._timers.cancel(gang)
            self._share_notice(gang)
            changed += self._review_allocations(gang, time)
            self._remember_run(gang, time)
            self.waits[gang] = batch = self._next_batch(gang, time)
            changed += self._put_batch(gang, batch if isinstance(batch, Gang) else None)
        state.changed_gangs.clear()
        return changed

    def _has(self, key: str) -> bool:
        return tenant_of(key) in self._state.tenant_named

    def _sync_pod(self, key: str, before: WorkerPod | None, seen: WorkerPod | None) -> None:
        if before and (gang := before.gang) and self._has(gang):
            self._gated[gang].discard(key)
            self._state.changed_gangs[gang] = None
        if seen and (gang := seen.gang) and self._has(gang):
            if self._cache.is_waiting(seen):
                self._gated[gang].add(key)
            self._state.changed_gangs[gang] = None

    def _workers(self, gang: str) -> list[WorkerInfo]:
        pods = self._state.tenant_named[tenant_of(gang)].gangs.get(gang)
        return list(pods.workers.values()) if pods else []

    def _present(self, gang: str) -> list[WorkerInfo]:
        pods = self._state.tenant_named[tenant_of(gang)].gangs.get(gang)
        return pods.present() if pods else []

    def _share_notice(self, gang: str) -> None:
        """A pod may have passed the gate since its gang got notice."""
        if noticed := next((each for each in self._present(gang) if each.stage.has_notice), None):
            self._state.share_notice(noticed)

    def _review_allocations(self, gang: str, time: float) -> list[str]:
        """An allocation lasts while it has a pod. Return the keys of those that have ended."""
        if (key := self._batch_of.get(gang)) and key in self._store.by_gang:
            self._seated[gang].add(key)
            del self.waiting[key], self._batch_of[gang]
        ended = []
        for key in sorted(self._seated.get(gang, ())):
            allocation = self._store.by_gang[key]
            workers = [each for each in self._workers(gang) if each.allocation == allocation.id]
            if not (
                workers if allocation.gang.running else self._is_starting(key, allocation, workers, time)
            ):
                self._store.drop(key, time)
                self._seated[gang].remove(key)
                ended.append(key)
        if not self._seated.get(gang):
            self._seated.pop(gang, None)
        return ended

    def _is_starting(
        self, key: str, allocation: GangAllocation, workers: list[WorkerInfo], time: float
    ) -> bool:
        """If the batch has lost a pod before any has started, give up all of it that may be given up."""
        present = [each for each in workers if each.stage.is_replica and each.killed_at is None]
        seats = [each for each in present if each.is_seat]
        if any(each.ready for each in workers):
            self._store.put(key, replace(allocation, gang=replace(allocation.gang, running=True)))
            return True
        if len(present) == len(allocation.nodes) and not any(each.claim for each in seats):
            return True
        is_alone = len(present) == len(self._present(allocation.gang.members[0].gang))
        for worker in present:
            if worker.is_seat or (is_alone and worker.pool.is_preemptible):
                self._state.remove(worker, BROKEN_UP, time)
        return bool(workers)

    def _remember_run(self, gang: str, time: float) -> None:
        runs, workers = self._store.runs, self._workers(gang)
        if any(each.ready or (gang in runs and not each.is_seat) for each in workers):
            if runs.get(gang) != math.inf:
                runs[gang] = math.inf
        elif runs.get(gang) == math.inf:
            runs[gang] = time
        if gang in runs and not (workers or self._gated.get(gang)):
            if runs[gang] + REMEMBERED_FOR_S <= time:
                del runs[gang]
            else:
                self._timers.set(gang, runs[gang] + REMEMBERED_FOR_S)

    def _next_batch(self, gang: str, time: float) -> Gang | PodWait | None:
        if not self._gated.get(gang):
            self._gated.pop(gang, None)
            return None
        cache, present = self._cache, self._present(gang)
        gated = sorted(self._gated[gang], key=lambda key: cache.worker_pods[key].rank)
        pods = [cache.worker_pods[key] for key in gated]
        sizes = {(seen.own.gang_size or 0) for seen in pods if seen.own}
        if min(sizes) < 1 or len(sizes) > 1:
            return _NO_SIZE if min(sizes) < 1 else _TWO_SIZES
        if any(each.is_seat for each in self._workers(gang)):
            return _STARTING
        if any(each.stage.has_notice for each in present):
            return _NOTICED
        size = min(sizes)
        if not present and len(pods) < size and not self._has_all_its_pods(gang, pods, time):
            return PodWait("GangIncomplete", f"Its gang starts once all its {size} pods exist.")
        batch = gated[: max(1, size - len(present))]
        if any(cache.worker_pods[key].planned_as not in self._grid.pools for key in batch):
            return _CROWDED
        return self._batch(gang, batch, [each.key for each in present])

    def _has_all_its_pods(self, gang: str, pods: list[WorkerPod], time: float) -> bool:
        quiet_since = max(self._store.runs.get(gang, math.inf), *(seen.pod.created_at for seen in pods))
        if time < (due := quiet_since + LAST_POD_WITHIN_S) < math.inf:
            self._timers.set(gang, due)
        return due <= time

    def _batch(self, gang: str, keys: list[str], running: Iterable[str]) -> Gang:
        """A batch has the place of its gang's first pod, so a running gang is completed before later ones."""
        pods, pools = self._cache.worker_pods, self._grid.pools
        first = min((pods[key] for key in (*keys, *running)), key=lambda seen: seen.rank)
        assert first.own is not None
        members = [GangMember(key, pods[key].pod.uid, pods[key].planned_as, gang) for key in keys]
        members.sort(key=lambda each: (pools[each.pod_set].size, each.pod_set), reverse=True)
        pool = pools[members[0].pod_set]
        return Gang(
            pool.key,
            Placement(count=len(members)),
            pool.spec.token,
            first.own.priority,
            first.pod.created_at,
            first.own.number,
            Cause(members[0].uid),
            members=tuple(members),
        )

    def _put_batch(self, gang: str, batch: Gang | None) -> list[str]:
        old = self._batch_of.pop(gang, None)
        before = self.waiting.pop(old, None) if old else None
        new = self._key_for(batch) if batch else None
        if new and batch:
            self._batch_of[gang], self.waiting[new] = new, batch
        return [] if before == batch else list(filter(None, [old, new]))

    def _key_for(self, batch: Gang) -> str:
        """A pod that has lost its seat must not take the key of the batch that it was in."""
        keys = (f"{batch.members[0].gang}@{batch.members[0].uid}/{attempt}" for attempt in count())
        return next(key for key in keys if key not in self._store.by_gang)
