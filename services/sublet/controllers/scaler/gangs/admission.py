"""Whether a tenant's share has room for one more gang or hold.

What is admitted is committed: it comes off the top of the next deal, so the pools that are in its way find
themselves above their share. A gang that is larger than its tenant's share would wait for ever behind small
tasks, so once it is overdue it has a turn, though never inside another's reservation or beyond a limit.
"""

from enum import Enum

from sublet.controllers.scaler.cache.model import TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.quota.entitlements import TenantDemand, fit_gang
from sublet.controllers.scaler.sizes import Size, plus, times

PATIENCE_S = 600


class Turn(Enum):
    RESERVED = "It lies inside its tenant's reservation."
    SHARE = "It lies inside its tenant's share."
    OVERDUE = "It is more than its tenant's share, and has waited long enough."
    NEXT = "Other tenants' tasks have the room now, and no later one that borrows gets it first."
    BEHIND = "Its tenant's earlier tasks with a placement have the room."
    NOT_YET = "It needs more than its tenant's share."

    @property
    def has_come(self) -> bool:
        return self in (Turn.RESERVED, Turn.SHARE, Turn.OVERDUE)


class Admission:
    """Lasts for one plan."""

    def __init__(
        self, state: GridState, demands: list[TenantDemand], committed: dict[TenantInfo, Size]
    ) -> None:
        self._state, self.committed = state, committed
        self._demands = dict(zip(state.tenants, demands, strict=True))

    def commit(self, tenant: TenantInfo, size: Size) -> None:
        self.committed[tenant] = plus(self.committed[tenant], size)

    def is_reserved(self, tenant: TenantInfo, size: Size) -> bool:
        return tenant.quota.reserves_gang(size, self.committed[tenant])

    def judge(self, tenant: TenantInfo, size: Size, count: int, *, overdue: bool, has_turn: bool) -> Turn:
        """A tenant has a turn beyond its share for one gang alone, with nothing else committed."""
        whole, committed = times(size, count), self.committed[tenant]
        if self.is_reserved(tenant, whole):
            return Turn.RESERVED
        turn = self._turn(tenant, size, count, committed, has_turn or (overdue and not any(committed)))
        if turn is Turn.NOT_YET and any(committed):
            alone = self._turn(tenant, size, count, self._state.nothing, overdue)
            return Turn.NOT_YET if alone is Turn.NOT_YET else Turn.BEHIND
        return turn

    def _turn(self, tenant: TenantInfo, size: Size, count: int, committed: Size, overdue: bool) -> Turn:
        if tenant.quota.passes_limit(size, plus(committed, times(size, count))):
            return Turn.NOT_YET
        assumed = self.committed | {tenant: committed}
        demands = [demand._replace(committed=assumed[each]) for each, demand in self._demands.items()]
        fit = fit_gang(self._state.capacity.size, demands, self._state.tenants.index(tenant), size, count)
        if fit is None or not (fit.is_fair or overdue):
            return Turn.NOT_YET
        if fit.must_wait:
            return Turn.NEXT
        return Turn.SHARE if fit.is_fair else Turn.OVERDUE
