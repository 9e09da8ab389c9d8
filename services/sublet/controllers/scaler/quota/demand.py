"""What goes into a division of the capacity, and what comes out of it, for one team or department."""

from collections.abc import Sequence
from typing import NamedTuple

from sublet.controllers.framework.resources import UNLIMITED
from sublet.controllers.scaler.quota.pool_allocator import PoolRequest
from sublet.controllers.scaler.quota.usage import Reserved
from sublet.controllers.scaler.sizes import Size


class Quota(NamedTuple):
    reserved: Reserved
    """The reservation in force."""
    weight: float
    borrow_limit: Size
    lend_limit: Size

    @property
    def limits_borrowing(self) -> bool:
        return min(self.borrow_limit) < UNLIMITED


class TenantDemand(NamedTuple):
    quota: Quota
    requests: tuple[PoolRequest, ...]
    committed: Size
    """What the tenant's gangs and holds have before anything is divided, whether reserved or borrowed."""
    parent: int | None = None
    """The index of the tenant's department. A department has no requests, and its `committed` is not read."""
    recent: float = 0
    """The dominant share that the tenant has borrowed of late."""
    since: float = 0
    """Since when a team has wanted workers."""
    holding: tuple[bool, ...] = ()
    """For each resource, whether a team's workers use any of it now."""


class Entitlement(NamedTuple):
    """What one tenant gets. `minimums` and `shares` have a number of workers for each of its pools."""

    minimums: Sequence[int]
    """As much of each `minReplicas` as lies inside the reservation."""
    shares: Sequence[int]
    reservation: Size
    """What the tenant may reclaim, and beyond which it borrows."""
    limit: Size
    """The most that the tenant may hold."""
    unlent: Size
    """What stays the tenant's own even while it is unused."""
    covered: Sequence[int] = ()
    """As much of `shares` as a reservation covers, the team's or a department's. Empty if it is all."""
