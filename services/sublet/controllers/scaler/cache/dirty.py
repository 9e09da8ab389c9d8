"""The tenants that the next plan must visit. In a large grid most are settled, and a plan skips those.

A team that is below its share, or has a worker under notice, is never settled. So every plan sees what a
sibling's usage has changed for it in their department. Any other team is affected only through its share.
"""

from collections.abc import Sequence
from functools import cached_property

from sublet.controllers.scaler.cache.model import PoolInfo, TenantInfo


class DirtyTenants:
    """Lists tenants and their pools in the grid's order, whatever the order in which they became dirty."""

    def __init__(self, tenants: Sequence[TenantInfo]) -> None:
        self._rank = {tenant: rank for rank, tenant in enumerate(tenants)}
        self._tenants = set(tenants)
        self._pinned: set[PoolInfo] = set()
        self.changes = 0
        """Rises with every change to a tenant's workers, bookings or shares, and when one is undone."""

    @cached_property
    def tenants(self) -> list[TenantInfo]:
        return sorted(self._tenants, key=self._rank.__getitem__)

    @cached_property
    def pools(self) -> list[PoolInfo]:
        return [pool for tenant in self.tenants for pool in tenant.pools]

    def add(self, tenant: TenantInfo) -> None:
        self.changes += 1
        if tenant not in self._tenants:
            self._tenants.add(tenant)
            self._forget_lists()

    def add_all(self) -> None:
        self.changes += 1
        self._tenants = set(self._rank)
        self._forget_lists()

    def on_new_pools(self, tenant: TenantInfo) -> None:
        self.add(tenant)
        self._forget_lists()

    def pin(self, pool: PoolInfo, pinned: bool) -> None:
        """The tenant of a pinned pool stays dirty, even if that pool has all its workers."""
        (self._pinned.add if pinned else self._pinned.discard)(pool)

    def drop_settled(self) -> None:
        """Call this once a plan has been made and stored."""
        for tenant in self.tenants:
            if all(map(self._is_settled, tenant.pools)) and (
                not tenant.pools or tenant.quota.is_within_share()
            ):
                self._tenants.remove(tenant)
                self._forget_lists()

    def _forget_lists(self) -> None:
        vars(self).pop("tenants", None)
        vars(self).pop("pools", None)

    def _is_settled(self, pool: PoolInfo) -> bool:
        """Whether the pool has exactly its share, all of it busy, and no worker is coming or going."""
        workers = pool.workers
        return (
            workers.staying == workers.replicas == pool.sizing.share <= pool.sizing.needed
            and not (workers.idle or pool.claims or pool.loans or pool in self._pinned)
            and not (pool.template.rolling or pool.drains_blindly or workers.replicas < pool.min_replicas)
        )
