"""Builds a grid's teams and departments, each with its quota account."""

from collections.abc import Sequence

from sublet.api.policy import Grid, Policy
from sublet.api.policy.departments import borrow_limit_of, completed_reservations
from sublet.api.policy.flavors import split_flavor
from sublet.controllers.framework.resources import thousandths
from sublet.controllers.scaler.cache.model import Scope, TenantInfo
from sublet.controllers.scaler.quota.tenant import TenantQuota


def build_tenants(grid: Grid, policy: Policy, axes: Sequence[str]) -> list[TenantInfo]:
    """The tenants have no pools yet. They are sorted by name, so the order of the policy decides no tie."""
    tenants = policy.tenants_of(grid)
    reserved = completed_reservations(policy, {each.name: each.spec.reserved for each in tenants})
    named = {name for each in reserved.values() for name, amount in each.items() if amount}
    contested = {axis: name for axis, name in enumerate(axes) if name in named and not split_flavor(name)[1]}
    built: dict[str, TenantInfo] = {}
    for each in [each for each in policy.top_down if each.name in reserved]:
        name, spec, parent = each.name, each.spec, built.get(each.spec.parent or "")
        inherited_s = parent.grace_s if parent else grid.spec.grace
        if spec.borrow_limit:
            spec = spec.model_copy(update={"borrow_limit": borrow_limit_of(policy, name, reserved)})
        quota = TenantQuota(name, spec, thousandths(reserved[name]), axes, parent.quota if parent else None)
        quota.only_of_others = [axis for axis, each in contested.items() if each not in reserved[name]]
        borrow_limit = Scope((0,) * len(axes)) if spec.borrow_limit else None
        built[name] = TenantInfo(name, inherited_s if spec.grace is None else spec.grace, quota, borrow_limit)
        built[name].parent = parent
    return [built[name] for name in sorted(built)]
