"""Binds a Tenant that lists no `namespaces` to those of its first Pools.

Otherwise anyone who may create a Pool could join the tenant, and be given its tasks. A binding is kept when
its Pools or its Tenant are deleted, and only `spec.namespaces` changes it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sublet.api.policy import Conflict, Policy, Pool
from sublet.controllers.framework.cluster import PolicyObject
from sublet.controllers.framework.store import Store

TOGETHER_S = 5
"""Pools that are created this soon after the first count as first too: `kubectl apply` sends one by one."""
EARLIEST_S = 300
"""A Pool that is older than its Tenant by more than this could be anyone's, so it binds nothing."""


@dataclass(frozen=True, slots=True)
class Binding:
    namespaces: tuple[str, ...]
    open_until: float = 0
    """Until this time, the namespace of a new Pool is added to the binding."""


class Bindings:
    def __init__(self, store: Store) -> None:
        self._of_tenant = store.table("bindings", Binding)

    def namespaces_of(self, tenant: str) -> tuple[str, ...]:
        return binding.namespaces if (binding := self._of_tenant.get(tenant)) else ()

    def restore(self, resources: Iterable[PolicyObject]) -> None:
        """Restore bindings from the Tenants' statuses, for when the journal was lost or is only in memory."""
        for each in resources:
            if each.bound_to and each.name not in self._of_tenant:
                self._of_tenant[each.name] = Binding(each.bound_to)

    def conflicts(self, policy: Policy, lead_s: Callable[[Pool], float], time: float) -> Iterator[Conflict]:
        """`lead_s` returns how long before its Tenant a Pool was created, or 0 if it is in force already."""
        for tenant in policy.tenants:
            binding = self._of_tenant.get(tenant.name, Binding((), math.inf))
            for pool in policy.pools_of[tenant.name] if tenant.spec.namespaces is None else ():
                if (namespace := pool.metadata.namespace) in binding.namespaces:
                    continue
                if time >= binding.open_until:
                    cause = f"Tenant {tenant.name} is bound to the namespaces of its first Pools"
                elif lead_s(pool) > EARLIEST_S:
                    cause = f"Tenant {tenant.name} is not bound by a Pool that was created long before it"
                else:
                    continue
                allowed = ", ".join((*binding.namespaces, namespace))
                message = f"{cause}. To allow this one, set its spec.namespaces to [{allowed}]"
                yield Conflict(pool, ("spec", "tenant"), message)

    def record(self, policy: Policy, time: float) -> None:
        """Update the bindings from the policy in force, which has no conflicts."""
        for tenant in policy.tenants:
            before = self._of_tenant.get(tenant.name)
            in_use = {pool.metadata.namespace for pool in policy.pools_of[tenant.name]}
            if tenant.spec.namespaces is not None:
                # The list is stored, so that removing it later does not open the tenant to every namespace.
                binding = Binding(tuple(sorted(set(tenant.spec.namespaces))))
            elif before is not None:
                binding = Binding(tuple(sorted(in_use.union(before.namespaces))), before.open_until)
            elif in_use:
                binding = Binding(tuple(sorted(in_use)), time + TOGETHER_S)
            else:
                continue
            if binding != before:
                self._of_tenant[tenant.name] = binding
