"""Rate-limits warnings about single nodes, so that they do not flood the log."""

from sublet.controllers.framework.controller import OperatorWarning

PERIOD_S = 600
MAX_NODES = 10


class WarningLimiter:
    """Within a period, each reason is logged once for a node, and for only a few nodes."""

    def __init__(self) -> None:
        self._warned: dict[str, tuple[float, set[str]]] = {}
        self._pending: list[OperatorWarning] = []

    def add(self, node: str, reason: str, message: str, time: float) -> None:
        if reason not in self._warned or self._warned[reason][0] <= time:
            self._warned[reason] = (time + PERIOD_S, set())
        nodes = self._warned[reason][1]
        if node not in nodes and len(nodes) < MAX_NODES:
            nodes.add(node)
            last = " No more such nodes are named for a while." * (len(nodes) == MAX_NODES)
            self._pending.append(OperatorWarning(reason, message + last))

    def take(self) -> list[OperatorWarning]:
        taken = self._pending
        self._pending = []
        return taken
