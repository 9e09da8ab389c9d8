"""Quota for gangs and holds, which get all that they ask for or nothing.

An admitted gang's size is committed: it is taken from its tenant's quota before the pools get their shares,
so the pools in its way end up above their share. A gang that is larger than its tenant's share would starve
behind small tasks. So it is also admitted once it is overdue, but never into another tenant's reservation or
beyond a limit.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.demand import TenantDemand
from sublet.controllers.scaler.quota.entitlements import fit_gang
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size, fits, minus, plus, times, total


class GangVerdict(StrEnum):
    """The value of a verdict that does not admit the gang is the `reason` that its task is given."""

    RESERVED = auto()
    """It is admitted inside its tenant's reservation."""
    DEPARTMENT = auto()
    """It is admitted inside the reservation of a department above its tenant."""
    FAIR_SHARE = auto()
    """It is admitted inside its tenant's fair share."""
    OVERDUE = auto()
    """It is admitted beyond that share, because it has waited long enough."""
    NEXT = "AwaitingTurn"
    """It waits for other tenants' gangs. Its size is committed, so that no later borrower overtakes it."""
    BEHIND = "BehindOthers"
    """It waits for its own tenant's earlier gangs."""
    BEYOND_SHARE = "BeyondShare"

    @property
    def admits(self) -> bool:
        return self not in (GangVerdict.NEXT, GangVerdict.BEHIND, GangVerdict.BEYOND_SHARE)

    @property
    def is_reserved(self) -> bool:
        return self in (GangVerdict.RESERVED, GangVerdict.DEPARTMENT)


@dataclass
class GangQuota:
    """Judges gangs one after the other during one plan, and adds up what is committed to them."""

    _capacity: Size
    _demands: Mapping[TenantQuota, TenantDemand]
    committed: dict[TenantQuota, Size]
    """A department has the sum of its teams'."""
    _taken_by_pools: Callable[[TenantQuota], Size]
    """What the pools below a department use or may claim, without their dedicated workers."""

    def commit(self, tenant: TenantQuota, size: Size) -> None:
        for level in tenant.path:
            self.committed[level] = plus(self.committed[level], size)

    def reserved_by(self, tenant: TenantQuota, whole: Size) -> TenantQuota | None:
        """The nearest level whose reservation covers a gang of this total size.

        A gang goes before its own tenant's pools, but gets only what other pools leave of a department's.
        """
        if tenant.reserves_gang(whole, self.committed[tenant]):
            return tenant
        for level in tenant.path[1:]:
            if level.reserves_gang(whole, plus(self.committed[level], self._taken_by_pools(level))):
                return level
        return None

    def judge(
        self, tenant: TenantQuota, size: Size, count: int, overdue: bool, admitted: bool
    ) -> GangVerdict:
        """A gang may pass the share if it is already admitted, or is overdue and its tenant's only one."""
        if (level := self.reserved_by(tenant, times(size, count))) is tenant:
            return GangVerdict.RESERVED
        committed = self.committed[tenant]
        verdict = self._borrow(tenant, size, count, committed, admitted or (overdue and not any(committed)))
        if verdict is not GangVerdict.BEYOND_SHARE:
            return GangVerdict.DEPARTMENT if level else verdict
        if any(committed):
            alone = self._borrow(tenant, size, count, times(committed, 0), overdue)
            return verdict if alone is GangVerdict.BEYOND_SHARE else GangVerdict.BEHIND
        return verdict

    def _borrow(self, tenant: TenantQuota, size: Size, count: int, used: Size, overdue: bool) -> GangVerdict:
        with_gang = plus(used, times(size, count))
        if any(level.passes_limit(size, with_gang) for level in tenant.path):
            return GangVerdict.BEYOND_SHARE
        assumed = self.committed | {tenant: used}
        demands = [d if t.children else d._replace(committed=assumed[t]) for t, d in self._demands.items()]
        fit = fit_gang(self._capacity, demands, list(self._demands).index(tenant), size, count)
        if fit is None or not (fit.is_fair or overdue):
            return GangVerdict.BEYOND_SHARE
        growth = minus(with_gang, self.committed[tenant])
        if fit.must_wait or any(
            d.passes_limit(size, plus(self.committed[d], growth)) for d in tenant.path[1:]
        ):
            return GangVerdict.NEXT
        return GangVerdict.FAIR_SHARE if fit.is_fair else GangVerdict.OVERDUE


def can_lose_dedicated(usage: TrialUsage, team: TenantQuota, size: Size, claimant: TenantQuota) -> bool:
    """Whether the claimant may take a hold, or a gang's worker, of this size.

    Gangs come first in their team's reservation, so there they borrow only if the gangs alone do.
    """
    if not (levels := team.levels_against(claimant)) or not team.borrows(size, team.committed):
        return False
    # A hold's worker and the rest of its nodes may be counted in different groups.
    return usage.can_lose(team, size, claimant) or all(level.borrows(size, size) for level in levels)


def is_overcommitted(tenants: Collection[TenantQuota], capacity: Size) -> bool:
    return not fits(total([each.committed for each in tenants if not each.children], len(capacity)), capacity)
