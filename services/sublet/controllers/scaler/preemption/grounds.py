"""Tells which pools the quota lets a claim take a worker from, and finds them without visiting every team."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from sublet.controllers.scaler.cache.model import PoolInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.preemption.unpreemptible import is_shielded
from sublet.controllers.scaler.quota.claims import TrialUsage
from sublet.controllers.scaler.quota.tenant import TenantQuota
from sublet.controllers.scaler.sizes import Size


@dataclass(eq=False, slots=True)
class Ground:
    """The victims of a claim must be borrowed from this account. `None` stands for any outsider."""

    _account: TenantQuota | None
    _usages: Mapping[TenantQuota, TrialUsage] = field(default_factory=dict)
    """By its root, the usage that counts in a tree. In other trees it is the usage once notices end."""

    def covers(self, pool: PoolInfo) -> bool:
        """Whether one more of the pool's workers may get notice."""
        workers, team = pool.workers, pool.tenant.quota
        if workers.replicas - len(workers.noticed) <= pool.sizing.minimum and not workers.dedicated:
            return False
        if pool.pods and is_shielded(pool):
            return False
        if usage := self._usages.get(team.path[-1]):
            return usage.can_lose(team, pool.size, self._account)
        return team.can_lose(pool.size, self._account)

    def likely_pools(self, state: GridState) -> Iterable[PoolInfo]:
        """The grid's pools, in its order, but for those that a department's reservation protects."""
        if not state.sizes_below:
            return state.pools
        return sorted(self._below(state, state.roots, None), key=state.pool_rank.__getitem__)

    def _below(
        self, state: GridState, levels: Iterable[TenantQuota], sizes: set[Size] | None
    ) -> Iterator[PoolInfo]:
        """`sizes` are the workers that the departments above borrow, or `None` if none of those counts."""
        shared = self._account.path if self._account else ()
        for level in levels:
            if not level.children:
                pools = state.tenant_named[level.name].pools
                yield from (pool for pool in pools if sizes is None or pool.size in sizes)
            elif level not in shared:
                asked = state.sizes_below[level] if sizes is None else state.sizes_below[level] & sizes
                if borrowed := {size for size in asked if self._borrows(level, size)}:
                    yield from self._below(state, level.children, borrowed)
            elif level is not self._account:
                yield from self._below(state, level.children, None)

    def _borrows(self, level: TenantQuota, size: Size) -> bool:
        if usage := self._usages.get(level.path[-1]):
            return usage.borrows(level, size)
        return level.borrows_with(size, level.usage_after_notices)
