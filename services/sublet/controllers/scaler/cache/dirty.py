"""The pools that a plan must look at. In a large grid most are settled, and no decision can be theirs."""

from collections.abc import Sequence

from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo
from sublet.controllers.scaler.sizes import fits


class DirtyTenants:
    """It holds whole tenants, and lists them in the grid's order."""

    def __init__(self, tenants: Sequence[TenantInfo]) -> None:
        self._rank = {tenant: rank for rank, tenant in enumerate(tenants)}
        self._on = set(tenants)
        self._pools: list[PoolInfo] | None = None

    @property
    def tenants(self) -> list[TenantInfo]:
        return sorted(self._on, key=self._rank.__getitem__)

    @property
    def pools(self) -> list[PoolInfo]:
        if self._pools is None:
            self._pools = [pool for tenant in self.tenants for pool in tenant.pools]
        return self._pools

    def add(self, tenant: TenantInfo) -> None:
        if tenant not in self._on:
            self._on.add(tenant)
            self._pools = None

    def add_all(self) -> None:
        self._on, self._pools = set(self._rank), None

    def drop_settled(self) -> None:
        """Once a plan has been made and written down."""
        self._on = {t for t in self._on if not (all(map(_is_settled, t.pools)) and fits(t.used, t.share))}
        self._pools = None


def _is_settled(pool: PoolInfo) -> bool:
    """It has just its share, all at work, and nothing is on its way in or out."""
    return (
        pool.replicas == pool.share <= pool.needed
        and not (pool.idle or pool.claims or pool.loans or pool.noticed or pool.marked or pool.draining)
        and not (pool.rolling or pool.drains_unseen or pool.replicas < pool.min_replicas or pool.unsettled)
    )
