"""Predicts a task's memory from the peaks of earlier tasks with the same `key`, or else the same `kind`."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Container
from dataclasses import dataclass

from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.store import Store

PEAKS_KEPT = {"key": 3, "kind": 20}
NAMES_KEPT = {"key": 20_000, "kind": 2_000}
"""The limits for each tenant. The least recently used name is forgotten first."""
KEPT_WITHOUT_TENANT_S = 7 * 86400
"""How long a deleted Tenant's peaks are kept, since the Tenant may be reapplied."""


@dataclass(frozen=True, slots=True)
class PeakHistory:
    peaks: tuple[int, ...]
    at: float


class MemoryEstimator:
    """Rows are keyed by `tenant/key/name` or `tenant/kind/name`. Peaks are in thousandths of a byte."""

    def __init__(self, store: Store) -> None:
        self._histories = store.table("peaks", PeakHistory)
        self._by_age: defaultdict[tuple[str, str], OrderedDict[str, None]] = defaultdict(OrderedDict)
        for name in sorted(self._histories, key=lambda name: self._histories[name].at):
            self._by_age[tenant_of(name), name.split("/")[1]][name] = None

    def expected(self, tenant: str, key: str | None, kind: str | None) -> int | None:
        """The 90th percentile: the highest of a few peaks, but one outlier in many does not count."""
        for scope, name in (("key", key), ("kind", kind)):
            if name is not None and (history := self._histories.get(f"{tenant}/{scope}/{name}")):
                return sorted(history.peaks)[math.ceil(0.9 * len(history.peaks)) - 1]
        return None

    def forget_all_but(self, tenants: Container[str], time: float) -> None:
        for (tenant, scope), rows in list(self._by_age.items()):
            last_used = self._histories[next(reversed(rows))].at
            if tenant not in tenants and last_used + KEPT_WITHOUT_TENANT_S < time:
                for row in self._by_age.pop((tenant, scope)):
                    del self._histories[row]

    def record(self, tenant: str, key: str | None, kind: str | None, peak: int, time: float) -> None:
        for scope, name in (("key", key), ("kind", kind)):
            if name is None:
                continue
            row, by_age = f"{tenant}/{scope}/{name}", self._by_age[tenant, scope]
            earlier = self._histories.get(row, PeakHistory((), time)).peaks
            self._histories[row] = PeakHistory((*earlier, min(peak, 2**63 - 1))[-PEAKS_KEPT[scope] :], time)
            by_age[row] = None
            by_age.move_to_end(row)
            if len(by_age) > NAMES_KEPT[scope]:
                del self._histories[by_age.popitem(last=False)[0]]
