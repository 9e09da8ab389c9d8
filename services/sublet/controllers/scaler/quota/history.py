"""How much each tenant has borrowed of late, and each pool has used, as a decaying average.

The averages that others see change only at the start of a period, and have two digits. So divisions can be
cached in between, and a scaler that restarts sees the same figures as the one before it.
"""

import math
from collections.abc import MutableMapping
from dataclasses import dataclass, replace

HALF_LIFE_S = 3600
PERIOD_S = 300
_NEGLIGIBLE = 1e-5


@dataclass(frozen=True, slots=True)
class RecentUse:
    """The stored history of a tenant or a pool. Amounts are dominant shares of the grid's capacity."""

    share: float = 0
    """What it has had since `changed_at`."""
    changed_at: float = 0
    average: float = 0
    """The average at `changed_at`."""
    period_average: float = 0
    """The average at the start of the period in which `changed_at` lies."""
    wanting_since: float | None = None
    """Since when a team has wanted workers without a break, or a pool has wanted one and had none."""

    def average_at(self, time: float) -> float:
        gap = (self.average - self.share) * 0.5 ** (max(0, time - self.changed_at) / HALF_LIFE_S)
        return self.share + (gap if abs(gap) >= _NEGLIGIBLE else 0)

    def average_in_period(self, time: float) -> float:
        start = period_start(time)
        return self.period_average if self.changed_at >= start else self.average_at(start)


_UNUSED = RecentUse()


def period_start(time: float) -> float:
    return math.floor(time / PERIOD_S) * PERIOD_S


class UseHistory:
    """Its keys are the names of tenants and the keys of pools."""

    def __init__(self, rows: MutableMapping[str, RecentUse]) -> None:
        self._rows = rows

    def recent(self, key: str, time: float) -> float:
        row = self._rows.get(key)
        return _coarse(row.average_in_period(time)) if row else 0

    def will_change(self, key: str, time: float) -> bool:
        """Whether the average has yet to reach the share that is being used."""
        return self.recent(key, time) != self._rows.get(key, _UNUSED).share

    def record(self, key: str, share: float, time: float) -> bool:
        """Return whether the share is a new one."""
        row, share = self._rows.get(key, _UNUSED), _coarse(share)
        if share == row.share:
            return False
        averages = row.average_at(time), row.average_in_period(time)
        self._rows[key] = RecentUse(share, time, *averages, row.wanting_since)
        return True

    def wanting_since(self, key: str, time: float, *, wants: bool) -> float:
        row = self._rows.get(key, _UNUSED)
        if wants == (row.wanting_since is None):
            row = self._rows[key] = replace(row, wanting_since=time if wants else None)
        return row.wanting_since or 0


def _coarse(share: float) -> float:
    return float(f"{share:.2g}")
