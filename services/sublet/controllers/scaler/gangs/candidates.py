"""The nodes that would do for a gang if they were empty. Finding them takes a look at every node."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from sublet.controllers.scaler.cache.nodes import NodeCache
from sublet.controllers.scaler.gangs.applicant import Applicant, Nodes
from sublet.controllers.scaler.gangs.sites import Sites
from sublet.controllers.scaler.sizes import Size, fits, times


class Found(NamedTuple):
    nodes: Nodes
    smallest: Size
    fresh_until: float


class Candidates:
    def __init__(self, nodes: NodeCache, allocations: Sites) -> None:
        self._nodes, self._allocations = nodes, allocations
        self._found: dict[Hashable, Found] = {}
        self._versions = (-1, -1)

    def of(self, applicant: Applicant, time: float, *, selected: bool = True) -> Found:
        if self._versions != (versions := (self._nodes.version, self._allocations.matches_version)):
            self._versions, self._found = versions, {}
        select = applicant.gang.placement.select if selected else None
        gang = applicant.gang
        found = self._found.get(key := (gang.pool, gang.token, gang.any_pool, applicant.per_host, select))
        if found is None or found.fresh_until <= time:
            found = self._found[key] = self._find(applicant, select, time)
        return found

    def forget(self) -> None:
        self._found.clear()

    def _find(self, applicant: Applicant, select: str | None, time: float) -> Found:
        host, gang, nodes, until = applicant.host, applicant.gang, Nodes(), math.inf
        if select is None:
            for pool in host.tenant.pools if gang.any_pool else [host]:
                if pool.spec.token == host.spec.token:
                    nodes |= self._nodes.suitable(pool, gang.token)
        else:
            nodes, matches = (
                self.of(applicant, time, selected=False).nodes,
                self._allocations.matches.get(select, {}),
            )
            nodes = {name: nodes[name] for name, fresh in matches.items() if fresh > time and name in nodes}
            until = min(map(matches.__getitem__, nodes), default=until)
        sizes, least = {node.size for node in nodes.values()}, times(host.size, applicant.per_host)
        if (enough := {size for size in sizes if fits(least, size)}) != sizes:
            nodes = {name: node for name, node in nodes.items() if node.size in enough}
        return Found(nodes, min(enough, default=host.size), until)
