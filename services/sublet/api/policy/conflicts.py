"""Checks across objects: duplicate names, dangling references, and reservations that exceed a capacity."""

from collections.abc import Iterator

from sublet.api.policy import AnyObject, Conflict, Policy, Pool
from sublet.api.policy.bookings import Bookings
from sublet.api.policy.structure import flavor_conflicts, tree_conflicts

_LONGEST_NAME_WITH_A_TOPIC = 249 - len("sublet.tenant.")
"""Kafka allows 249 characters in a topic's name."""


def conflicts_in(policy: Policy) -> Iterator[Conflict]:
    yield from _duplicates(policy)
    yield from (homeless := list(_without_a_grid(policy)))
    for tenant in policy.tenants:
        if tenant.spec.own_topic and len(tenant.name) > _LONGEST_NAME_WITH_A_TOPIC:
            message = (
                f"the Tenant's name has {len(tenant.name)} characters, "
                f"and a topic's name has room for {_LONGEST_NAME_WITH_A_TOPIC}"
            )
            yield Conflict(tenant, ("spec", "ownTopic"), message)
    for pool in policy.pools:
        yield from _against_its_tenant(pool, policy)
    unsound = [*tree_conflicts(policy), *flavor_conflicts(policy)]
    yield from unsound
    if unsound or (homeless and policy.children_of) or len(policy.tenant_named) < len(policy.tenants):
        return
    for grid in policy.grids:
        tenants = policy.tenants_of(grid)
        yield from Bookings(policy, grid, certain=True).update({t.name: t.spec.reservations for t in tenants})


def _duplicates(policy: Policy) -> Iterator[Conflict]:
    taken: dict[tuple[str, str], AnyObject] = {}
    objects: tuple[AnyObject, ...] = (*policy.grids, *policy.tenants, *policy.pools, *policy.headrooms)
    for each in objects:
        scopes: list[str] = [each.kind]
        if isinstance(each, Pool):
            scopes = [f"Pool of {each.spec.tenant}", f"Pool in {each.metadata.namespace}"]
        if clash := next((scope for scope in scopes if (scope, each.name) in taken), None):
            message = f"another {clash} is already named {each.name}"
            yield Conflict(each, ("metadata", "name"), message, rival=taken[clash, each.name])
        for scope in scopes:
            taken.setdefault((scope, each.name), each)
    owners: dict[tuple[str, str], Pool] = {}
    for pool in policy.pools:
        if (owner := owners.setdefault((pool.target_kind, pool.target), pool)).key == pool.key:
            continue
        if pool.spec.selector:
            message = f"Pool {owner.name} already has the same selector"
            yield Conflict(pool, ("spec", "selector"), message, rival=owner)
        else:
            message = f"{pool.target_kind} {pool.target} already belongs to Pool {owner.name}"
            field = ("spec", "targetRef" if pool.spec.target_ref else "templateRef", "name")
            yield Conflict(pool, field, message, rival=owner)


def _without_a_grid(policy: Policy) -> Iterator[Conflict]:
    grids = [grid.name for grid in policy.grids]
    for tenant in policy.tenants:
        if tenant.spec.grid is None and tenant.spec.parent is None and len(grids) != 1:
            message = f"name one of the grids: {', '.join(grids)}" if grids else "there is no Grid"
            yield Conflict(tenant, ("spec", "grid"), message)
        elif tenant.spec.grid not in (None, *grids):
            yield Conflict(tenant, ("spec", "grid"), f"there is no Grid named {tenant.spec.grid}")


def _against_its_tenant(pool: Pool, policy: Policy) -> Iterator[Conflict]:
    if (tenant := policy.tenant_named.get(pool.spec.tenant)) is None:
        yield Conflict(pool, ("spec", "tenant"), f"there is no Tenant named {pool.spec.tenant}")
    elif tenant.spec.namespaces is not None and pool.metadata.namespace not in tenant.spec.namespaces:
        message = (
            f"Tenant {tenant.name} does not list the namespace {pool.metadata.namespace} in spec.namespaces"
        )
        yield Conflict(pool, ("spec", "tenant"), message)
    elif not tenant.spec.may_use(pool.spec.token):
        message = f"Tenant {tenant.name} does not list the token {pool.spec.token}"
        yield Conflict(pool, ("spec", "token"), message)
    elif pool.spec.template_ref and tenant.spec.queue != "sublet":
        message = f"needs queue: sublet in Tenant {tenant.name}, to know each Job's task"
        yield Conflict(pool, ("spec", "templateRef"), message)
    elif pool.spec.sources and tenant.spec.queue == "sublet":
        message = f"is for an external queue, and Tenant {tenant.name} has queue: sublet"
        yield Conflict(pool, ("spec", "sources"), message)
    elif pool.spec.drains_on_sigterm and tenant.spec.queue == "sublet":
        message = "is for an external queue: Sublet's own queue tells its workers of a notice"
        yield Conflict(pool, ("spec", "drainsOnSigterm"), message)
