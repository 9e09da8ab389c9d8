"""Lays out a grid's room from the policy."""

from sublet.api.envelope import Cause
from sublet.api.policy import Grid, TenantSpec
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.resources import UNLIMITED, thousandths
from sublet.controllers.scaler.cache.model import PoolInfo, Scope, TenantInfo
from sublet.controllers.scaler.cache.state import GridState
from sublet.controllers.scaler.calendar import Calendar
from sublet.controllers.scaler.quota.entitlements import Entitlement, Quota
from sublet.controllers.scaler.sizes import along


def lay_out(grid: Grid, cache: Cache) -> GridState:
    """With its tenants and pools, and as yet no nodes or workers."""
    policy = cache.policy
    # By name, so that ties fall the same way in whatever order the policy was written.
    worker_pods = sorted(policy.tenants_of(grid), key=lambda tenant: tenant.name)
    requests = {
        pool.key: cache.requests_of(pool) for each in worker_pods for pool in policy.pools_of[each.name]
    }
    axes = sorted({"pods"}.union(*requests.values()))
    tenants = [_tenant(each.name, each.spec, grid, axes) for each in worker_pods]
    for tenant in tenants:
        tenant.pools += [
            PoolInfo(
                pool.key,
                pool.spec,
                tenant,
                along(axes, requests[pool.key]),
                Cause(f"policy:{pool.key}"),
                (0,) * len(axes),
                has_target=pool.key in cache.targets,
                paused=cache.is_paused(pool),
                frozen=cache.is_frozen(pool),
                fingerprint=cache.shape_of(pool.key).fingerprint,
            )
            for pool in sorted(policy.pools_of[tenant.name], key=lambda pool: pool.name)
        ]
    return GridState(axes, tenants, grid.spec.kill_after)


def _tenant(name: str, spec: TenantSpec, grid: Grid, axes: list[str]) -> TenantInfo:
    nothing = (0,) * len(axes)
    terms = Quota(
        reserved=tuple(map(thousandths(spec.reserved).get, axes)),
        weight=spec.weight,
        borrow_limit=along(axes, thousandths(spec.borrow_limit), UNLIMITED),
        lend_limit=along(axes, thousandths(spec.lend_limit), UNLIMITED),
    )
    return TenantInfo(
        name,
        terms,
        grace_s=grid.spec.grace if spec.grace is None else spec.grace,
        due=Entitlement([], [], nothing, nothing, nothing),
        used=nothing,
        noticed=nothing,
        share=nothing,
        committed=nothing,
        unlent=Calendar(nothing) if spec.lend_limit else None,
        limit=Scope(nothing) if spec.borrow_limit else None,
    )
