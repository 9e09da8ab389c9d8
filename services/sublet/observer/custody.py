"""The workers that Sublet has known since before they could run. Any other may be busy."""

from collections.abc import Collection
from dataclasses import replace

from sublet.cluster.port import Pod
from sublet.frame.messages import Member
from sublet.frame.roster import worker_key
from sublet.frame.store import Store


class Custody:
    def __init__(self, store: Store) -> None:
        self._has_been_ready = store.table("custody", bool)

    def follow(self, pool: str, before: Pod | None, pod: Pod | None) -> None:
        """A pod has changed while it was being watched."""
        if pod is None and before is not None:
            self._has_been_ready.pop(worker_key(pool, before.name), None)
        elif pod is not None and pod.seat is not None and before is None:
            self._has_been_ready.setdefault(worker_key(pool, pod.name), False)

    def keep_only(self, workers: Collection[str]) -> None:
        for key in [key for key in self._has_been_ready if key not in workers]:
            del self._has_been_ready[key]

    def member(self, pool: str, pod: Pod, *, lost: bool) -> Member:
        key = worker_key(pool, pod.name)
        lost = lost or pod.passed_storage_limit
        if lost:
            self._has_been_ready.pop(key, None)
        elif pod.gated:
            # It may be admitted just when the watch is broken, or the observer away.
            self._has_been_ready.setdefault(key, False)
        was_ready = self._has_been_ready.get(key)
        if pod.ready and was_ready is False:
            self._has_been_ready[key] = True
        return Member(
            pool,
            replace(pod, profile=None),
            lost,
            strayed=was_ready is None,
            was_ready=was_ready is not False,
        )
