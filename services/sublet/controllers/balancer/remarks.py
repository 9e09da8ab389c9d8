"""Keeps what is said of single nodes from flooding the log."""

from sublet.controllers.framework.controller import OperatorWarning

QUIET_FOR_S = 600
MOST_NODES = 10


class Remarks:
    """Within a period, each reason is given once for a node, and for only a few nodes."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[float, set[str]]] = {}
        self._waiting: list[OperatorWarning] = []

    def add(self, node: str, reason: str, message: str, time: float) -> None:
        if reason not in self._said or self._said[reason][0] <= time:
            self._said[reason] = (time + QUIET_FOR_S, set())
        nodes = self._said[reason][1]
        if node not in nodes and len(nodes) < MOST_NODES:
            nodes.add(node)
            last = " No more such nodes are named for a while." * (len(nodes) == MOST_NODES)
            self._waiting.append(OperatorWarning(reason, message + last))

    def take(self) -> list[OperatorWarning]:
        taken, self._waiting = self._waiting, []
        return taken
