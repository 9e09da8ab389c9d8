"""Compares the ledger's counts of open tasks with what was written.

A shard's watermark says that it has counted everything written before that time. So a tenant that has written
nothing since has exactly one right count, in every report of that shard. No count gets time to converge.
"""

import math
from collections.abc import Iterable

from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.ledger import DemandReport


class Counts:
    def __init__(self, tenants: Iterable[str], shards: int) -> None:
        self._written = dict.fromkeys(tenants, 0)
        self._written_at = dict.fromkeys(self._written, 0.0)
        self._reported: dict[str, int] = {}
        self._tenants_of = [list(filter(Shard(n, shards).has, self._written)) for n in range(shards)]
        self._watermarks = [0.0] * shards
        self.compared = 0
        self.faults: dict[str, None] = {}

    @property
    def watermark(self) -> float:
        """Every shard has counted what was written before this time."""
        return min(self._watermarks)

    def begin_writing(self, tenant: str) -> None:
        self._written_at[tenant] = math.inf

    def end_writing(self, tenant: str, open_tasks: int, time: float) -> None:
        self._written[tenant], self._written_at[tenant] = open_tasks, time

    def take_report(self, report: DemandReport) -> None:
        self._reported.update((tenant_of(pool), demand.open) for pool, demand in report.demand.items())
        self._compare(report.shard, map(tenant_of, report.demand))

    def take_watermark(self, shard: int, watermark: float) -> None:
        """A new leader's first watermark may be older than the last one, but it must have lost nothing."""
        self._watermarks[shard] = max(self._watermarks[shard], watermark)
        self._compare(shard, self._tenants_of[shard])

    def _compare(self, shard: int, tenants: Iterable[str]) -> None:
        for tenant in tenants:
            if self._written_at[tenant] < self._watermarks[shard]:
                self.compared += 1
                if (reported := self._reported.get(tenant)) != (written := self._written[tenant]):
                    fault = f"{tenant} has {written} open tasks, and shard {shard} says {reported}."
                    self.faults[fault] = None
