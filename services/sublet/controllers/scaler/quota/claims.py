"""Counts what reservations still cover, as wanted workers are added and victims are taken one by one."""

from collections import defaultdict

from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.quota.usage import GroupedUsage
from sublet.controllers.scaler.sizes import Size, minus, times, total


class TrialUsage:
    """The usage of every level after some workers have come or gone. The accounts stay as they are."""

    def __init__(self, *, after_notices: bool = False) -> None:
        self._after_notices = after_notices
        self._usage: dict[TenantQuota, GroupedUsage] = {}
        self._uncounted: defaultdict[TenantQuota, list[tuple[Size, int]]] = defaultdict(list)
        """A change counts at a level only once that is asked about, as most departments never are."""
        self._ahead: list[tuple[TenantQuota, Size, int]] = []

    def add(self, team: TenantQuota, size: Size, count: int = 1) -> None:
        """Count so many more workers of the team, or fewer if `count` is negative."""
        for level in team.path if count else ():
            self._uncounted[level].append((size, count))

    def put_ahead(self, team: TenantQuota, size: Size, count: int) -> None:
        """While the team does not borrow these workers, none takes precedence over them in a department."""
        self._ahead.append((team, size, count))

    def take(self, team: TenantQuota, level: TenantQuota, size: Size, workers: int) -> int:
        """Add as many of the team's workers as the reservation of this level covers. Return their number."""
        if workers <= 0 or not (count := min(workers, self._room_for(team, level, size))):
            return 0
        for each in team.path[: team.path.index(level)]:
            count = min(count, each.room_below_limit(size, self._of(each)))
        self.add(team, size, count)
        return count

    def has_room(self, level: TenantQuota, size: Size) -> bool:
        """Whether the reservation of this level covers one more such worker."""
        return level.room_for(size, self._of(level)) > 0

    def borrows(self, level: TenantQuota, size: Size) -> bool:
        return level.borrows_with(size, self._of(level))

    def can_lose(self, team: TenantQuota, size: Size, claimant: TenantQuota | None) -> bool:
        """Whether the claimant may take one of the team's workers of this size."""
        levels = team.levels_against(claimant)
        return bool(levels) and all(self.borrows(level, size) for level in levels)

    def _room_for(self, team: TenantQuota, level: TenantQuota, size: Size) -> int:
        """What lend limits keep from the team is no room in its department's reservation."""
        usage = self._of(level)
        if level.withholding_children:
            usage = usage.copy()
            usage.add(level.group_of(size), self._withheld_below(level, team), 1)
        if self._ahead and level.children:
            usage = usage.copy()
            usage.add(level.group_of(size), self._ahead_of(level, size), 1)
        return level.room_for(size, usage)

    def _ahead_of(self, level: TenantQuota, size: Size) -> Size:
        """The workers that were put ahead, and that would otherwise not count against one of this size."""
        group = level.group_of(size)
        amounts = [
            times(each, count)
            for team, each, count in self._ahead
            if level in team.path and not self.borrows(team, each)
            if level.group_of(each) != group and not level.group_of(each) & ~group
        ]
        return total(amounts, len(size))

    def _withheld_below(self, level: TenantQuota, team: TenantQuota) -> Size:
        amounts = []
        for child in level.withholding_children:
            amount = self._withheld_below(child, team)
            if child not in team.path:
                amount = tuple(map(max, amount, minus(child.entitlement.unlent, self._of(child).total)))
            amounts.append(amount)
        return total(amounts, len(level.used))

    def _of(self, level: TenantQuota) -> GroupedUsage:
        for size, count in self._uncounted.pop(level, ()):
            self._own(level).add(level.group_of(size), size, count)
        return self._usage.get(level) or self._actual(level)

    def _own(self, level: TenantQuota) -> GroupedUsage:
        if level not in self._usage:
            self._usage[level] = self._actual(level).copy()
        return self._usage[level]

    def _actual(self, level: TenantQuota) -> GroupedUsage:
        return level.usage_after_notices if self._after_notices else level.usage
