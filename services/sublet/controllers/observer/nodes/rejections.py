"""Tracks the pods that a kubelet has recently rejected with `OutOfpods`. Their nodes count as full."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from sublet.controllers.framework.cluster import ClusterDelta, Pod, PodRejection
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.replication import ReplicatedTable
from sublet.controllers.framework.store import Store
from sublet.controllers.framework.timers import Timers

FULL_FOR_S = 300
"""About as long as a new node takes to start."""


class Rejections:
    def __init__(self, store: Store) -> None:
        self.recent = ReplicatedTable(store.table("rejections", PodRejection))
        """By UID. A rejection outlives its pod, which the pod's owner may delete at once."""
        self._on_node = Counter(each.node for each in self.recent.rows.values())
        self._uid_of: dict[str, str] = {}
        self._expiries = Timers[str]()
        self.next_due = self._expiries.next_due
        for uid, rejection in self.recent.rows.items():
            self._expiries.set(uid, rejection.at + FULL_FOR_S)

    def is_full(self, node: str) -> bool:
        return node in self._on_node

    def observe(
        self, delta: ClusterDelta, pods: Mapping[str, Pod], report: ClusterReport, time: float
    ) -> list[PodRejection]:
        """Return the new rejections. `pods` must not yet include this delta."""
        known, added = self._uid_of, []
        if delta.full:
            self._uid_of = {}
        for key, rejection in delta.rejections.items():
            if rejection is None:
                self._uid_of.pop(key, None)
                continue
            is_new = known.get(key) != rejection.uid and rejection.uid not in self.recent.rows
            self._uid_of[key] = rejection.uid
            # `at` may be only the pod's creation time, so a rejection that arrives by watch is dated now.
            at = min(rejection.at, time) if delta.full else time
            if is_new and time < at + FULL_FOR_S:
                # A placeholder is recreated anyway, so it needs no second placeholder to bring up a node.
                is_placeholder = key in pods and pods[key].placeholder is not None
                added.append(replace(rejection, at=at, resident=rejection.resident or is_placeholder))
                self.recent.put(rejection.uid, added[-1])
                self._expiries.set(rejection.uid, at + FULL_FOR_S)
                self._on_node[rejection.node] += 1
                report.nodes[rejection.node] = None
        return added

    def expire(self, report: ClusterReport, now: Now) -> None:
        for uid in self._expiries.pop_due(now.watermark):
            node = self.recent.rows[uid].node
            self.recent.put(uid, None)
            self._on_node -= Counter([node])
            report.nodes[node] = None
