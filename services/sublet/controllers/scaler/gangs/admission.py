"""Whether a tenant's share has room for one more gang or hold.

What is admitted is committed: it comes off the top of the next deal, so the pools that are in its way find
themselves above their share. A gang that is larger than its tenant's share would wait for ever behind small
tasks, so once it is overdue it has a turn, though never inside another's reservation or beyond a limit.
"""

from enum import Enum
from functools import reduce

from sublet.controllers.scaler.cache.model import TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.quota.entitlements import TenantDemand, divide, leeway
from sublet.controllers.scaler.quota.pool_allocator import PoolRequest
from sublet.controllers.scaler.sizes import Size, exceeds, fits, minus, plus, times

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
        self, room: GridState, parties: list[TenantDemand], committed: dict[TenantInfo, Size]
    ) -> None:
        self._room, self.committed = room, committed
        self._parties = dict(zip(room.tenants, parties, strict=True))

    def commit(self, tenant: TenantInfo, size: Size) -> None:
        self.committed[tenant] = plus(self.committed[tenant], size)

    def is_reserved(self, tenant: TenantInfo, size: Size) -> bool:
        total = plus(self.committed[tenant], size)
        axes = zip(size, total, tenant.terms.reserved, tenant.due.reservation, strict=True)
        inside = all(not need or named is None or used <= most for need, used, named, most in axes)
        return inside and tenant.terms.covers(size) and not exceeds(total, tenant.due.limit, size)

    def judge(
        self, tenant: TenantInfo, worker_pod: Size, count: int, *, overdue: bool, has_turn: bool
    ) -> Turn:
        """A tenant has a turn beyond its share for one gang alone, with nothing else committed."""
        whole, committed = times(worker_pod, count), self.committed[tenant]
        if self.is_reserved(tenant, whole):
            return Turn.RESERVED
        turn = self._turn(tenant, worker_pod, count, committed, has_turn or (overdue and not any(committed)))
        if turn is Turn.NOT_YET and any(committed):
            alone = self._turn(tenant, worker_pod, count, self._room.nothing, overdue)
            return Turn.NOT_YET if alone is Turn.NOT_YET else Turn.BEHIND
        return turn

    def _turn(self, tenant: TenantInfo, worker_pod: Size, count: int, committed: Size, overdue: bool) -> Turn:
        room, index = self._room, self._room.tenants.index(tenant)
        total = plus(committed, times(worker_pod, count))
        parties = [party._replace(committed=self.committed[each]) for each, party in self._parties.items()]
        parties[index] = TenantDemand(tenant.terms, (), total)
        unreserved, excesses = leeway(room.grid.size, parties)
        if exceeds(total, tenant.due.limit, worker_pod) or not fits(excesses[index], unreserved):
            return Turn.NOT_YET
        # What the others' gangs borrow is left out of this deal: they have their turn before or after.
        parties = [
            p._replace(committed=minus(p.committed, e)) for p, e in zip(parties, excesses, strict=True)
        ]
        parties[index] = TenantDemand(tenant.terms, (PoolRequest(worker_pod, 0, 0, count),), committed)
        fair = divide(room.grid.size, parties)[index].shares[0] == count
        if not (fair or overdue):
            return Turn.NOT_YET
        if exceeds(reduce(plus, excesses), unreserved, worker_pod):
            return Turn.NEXT
        return Turn.SHARE if fair else Turn.OVERDUE
