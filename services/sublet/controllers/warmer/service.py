"""The warmer's core: Headrooms, nodes and rejections in, the placeholders that there should be out.

It stores nothing. A size that must outlast its nodes is read back from the placeholders' Deployment.
"""

from collections.abc import Iterator, Sequence

from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Placeholders
from sublet.controllers.framework.controller import (
    Input,
    Now,
    OperatorWarning,
    Output,
    Resync,
    Shard,
    earliest,
)
from sublet.controllers.framework.messages.warmer import WarmerReport
from sublet.controllers.framework.store import Store
from sublet.controllers.warmer.crowding import Crowding
from sublet.controllers.warmer.relief import relief
from sublet.controllers.warmer.spares import Spares

_CAUSES = ("NoNodeMatches", "UntoleratedTaint", "RequestsFitNoNode", "NoNodeCame")


class Warmer:
    def __init__(self, store: Store, shard: Shard) -> None:
        self._cache = Cache()
        self._crowding = Crowding(self._cache)
        self._spares: dict[str, Spares] = {}
        self._relief: dict[str, Placeholders] = {}
        self._reported: WarmerReport | None = None
        self._troubles: set[tuple[str, str]] = set()

    def step(self, inputs: Sequence[Input], now: Now) -> list[Output]:
        changes = self._cache.read(inputs)
        outputs: list[Output] = [*self._crowding.note(changes)]
        asked = any(isinstance(each, Resync) for each in inputs)
        due = self.next_deadline()
        news = changes.nodes or changes.placeholders or changes.placeholder_pods or self._crowding.changed
        is_due = due is not None and due <= now.watermark
        if not (asked or changes.policy or changes.rejections or is_due or (news and self._spares)):
            return outputs
        if changes.policy:
            self._follow_policy(now)
        if changes.rejections:
            self._relief = relief(self._cache)
        report = WarmerReport(dict(self._relief))
        for name, spares in self._spares.items():
            spares.see(changes.nodes, now)
            report.headroom_summaries[name] = spares.headroom_summaries(self._crowding, now)
            if placeholders := spares.placeholders():
                report.placeholders[name] = placeholders
        if asked or report != self._reported:
            self._reported = report
            outputs += [*self._remarks(report), report]
        return outputs

    def next_deadline(self) -> float | None:
        return earliest(each.next_due() for each in self._spares.values())

    def _follow_policy(self, now: Now) -> None:
        before, self._spares = self._spares, {}
        for headroom in self._cache.policy.headrooms:
            spares = before.get(headroom.name)
            if spares is None or not spares.suits(headroom):
                # Stated requests are no measure of a node.
                recall = spares is None or not spares.headroom.spec.requests
                spares = Spares(headroom, self._cache, now, recall=recall)
            spares.headroom = headroom
            self._spares[headroom.name] = spares

    def _remarks(self, report: WarmerReport) -> Iterator[OperatorWarning]:
        troubles = {
            (name, finding.reason): finding.message
            for name, headroom_summaries in report.headroom_summaries.items()
            for finding in headroom_summaries.findings
            if finding.reason in _CAUSES
        }
        said, self._troubles = self._troubles, set(troubles)
        for (name, reason), message in troubles.items():
            if (name, reason) not in said:
                yield OperatorWarning(reason, f"Headroom {name}: {message}")
