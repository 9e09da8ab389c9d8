"""Quota for gangs and holds, which get all that they ask for or nothing.

An admitted gang's size is committed: it is taken from its tenant's quota before the pools get their shares,
so the pools in its way end up above their share. A gang that is larger than its tenant's share would starve
behind small tasks. So it is also admitted once it is overdue, but never into another tenant's reservation or
beyond a limit.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

from sublet.controllers.scaler.quota.demand import TenantDemand
from sublet.controllers.scaler.quota.entitlements import fit_gang
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size, fits, minus, plus, times, total


class GangVerdict(StrEnum):
    """The value of a verdict that does not admit the gang is the `reason` that its task is given."""

    RESERVED = auto()
    """It is admitted inside its tenant's reservation."""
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
        return self in (GangVerdict.RESERVED, GangVerdict.FAIR_SHARE, GangVerdict.OVERDUE)


@dataclass
class GangQuota:
    """Judges gangs one after the other during one plan, and adds up what is committed to them."""

    _capacity: Size
    _demands: Mapping[TenantQuota, TenantDemand]
    committed: dict[TenantQuota, Size]

    def commit(self, tenant: TenantQuota, size: Size) -> None:
        self.committed[tenant] = plus(self.committed[tenant], size)

    def is_reserved(self, tenant: TenantQuota, size: Size, count: int) -> bool:
        return tenant.reserves_gang(times(size, count), self.committed[tenant])

    def judge(
        self, tenant: TenantQuota, size: Size, count: int, overdue: bool, admitted: bool
    ) -> GangVerdict:
        """A gang may pass the share if it is already admitted, or is overdue and its tenant's only one."""
        if self.is_reserved(tenant, size, count):
            return GangVerdict.RESERVED
        committed = self.committed[tenant]
        verdict = self._borrow(tenant, size, count, committed, admitted or (overdue and not any(committed)))
        if verdict is GangVerdict.BEYOND_SHARE and any(committed):
            alone = self._borrow(tenant, size, count, times(committed, 0), overdue)
            return verdict if alone is GangVerdict.BEYOND_SHARE else GangVerdict.BEHIND
        return verdict

    def _borrow(self, tenant: TenantQuota, size: Size, count: int, used: Size, overdue: bool) -> GangVerdict:
        if tenant.passes_limit(size, plus(used, times(size, count))):
            return GangVerdict.BEYOND_SHARE
        assumed = self.committed | {tenant: used}
        demands = [demand._replace(committed=assumed[each]) for each, demand in self._demands.items()]
        fit = fit_gang(self._capacity, demands, list(self._demands).index(tenant), size, count)
        if fit is None or not (fit.is_fair or overdue):
            return GangVerdict.BEYOND_SHARE
        if fit.must_wait:
            return GangVerdict.NEXT
        return GangVerdict.FAIR_SHARE if fit.is_fair else GangVerdict.OVERDUE


class RemainingUsage:
    """What tenants keep while victims are chosen one by one, so that none loses more than it borrows."""

    def __init__(self, tenants: Iterable[TenantQuota]) -> None:
        self._kept = {tenant: tenant.used_after_notices for tenant in tenants}

    def borrows(self, tenant: TenantQuota, size: Size, *, dedicated: bool = False) -> bool:
        """Gangs come first in a reservation, so a dedicated worker borrows only if the gangs alone do."""
        return tenant.borrows(size, tenant.committed if dedicated else self._kept[tenant])

    def remove(self, tenant: TenantQuota, size: Size) -> None:
        self._kept[tenant] = minus(self._kept[tenant], size)


def is_overcommitted(tenants: Collection[TenantQuota], capacity: Size) -> bool:
    return not fits(total([tenant.committed for tenant in tenants], len(capacity)), capacity)
