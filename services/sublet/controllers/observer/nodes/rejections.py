"""The pods that a kubelet has lately turned away. Their nodes count as full."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from sublet.controllers.framework.cluster import ClusterDelta, Pod, PodRejection
from sublet.controllers.framework.controller import Now
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.store import Store

FULL_FOR_S = 300
"""About as long as a new node takes to come."""


class Rejections:
    def __init__(self, store: Store) -> None:
        self.recent = store.table("rejections", PodRejection)
        """By uid. Each outlives its pod, which a launcher may delete at once."""
        self._on_node = Counter(each.node for each in self.recent.values())
        self._in_delta: dict[str, str] = {}
        self._news: list[PodRejection] = []
        self.due = self._next_due()

    def is_full(self, node: str) -> bool:
        return node in self._on_node

    def see(self, delta: ClusterDelta, pods: Mapping[str, Pod], report: ClusterReport, time: float) -> None:
        """`pods` are as they were before this sight."""
        known = self._in_delta
        if delta.full:
            self._in_delta = {}
        for key, rejection in delta.rejections.items():
            if rejection is None:
                self._in_delta.pop(key, None)
                continue
            is_new = known.get(key) != rejection.uid and rejection.uid not in self.recent
            self._in_delta[key] = rejection.uid
            # Its own date may be that of its making, so one that is seen to happen is dated now.
            at = min(rejection.at, time) if delta.full else time
            if is_new and time < at + FULL_FOR_S:
                # A placeholder is made again anyway, so it needs no other to bring its node.
                is_placeholder = key in pods and pods[key].placeholder is not None
                self._add(replace(rejection, at=at, resident=rejection.resident or is_placeholder), report)

    def expire(self, report: ClusterReport, now: Now) -> None:
        if self.due > now.watermark:
            return
        for each in [each for each in self.recent.values() if each.at + FULL_FOR_S <= now.watermark]:
            del self.recent[each.uid]
            self._on_node -= Counter([each.node])
            report.rejections[each.uid] = report.nodes[each.node] = None
        self.due = self._next_due()

    def take_news(self) -> list[PodRejection]:
        news, self._news = self._news, []
        return news

    def _add(self, rejection: PodRejection, report: ClusterReport) -> None:
        self.recent[rejection.uid] = report.rejections[rejection.uid] = rejection
        report.nodes[rejection.node] = None
        self._on_node[rejection.node] += 1
        self._news.append(rejection)
        self.due = min(self.due, rejection.at + FULL_FOR_S)

    def _next_due(self) -> float:
        return min((each.at + FULL_FOR_S for each in self.recent.values()), default=float("inf"))
