"""Works out what each team and department borrows and lends of one resource, at one moment.

Among siblings, borrowers first use what their department or grid has beyond its children's reservations, and
then each sibling's idle reservation in proportion. What the department lends to outsiders comes from the same
places. So at each level, what is borrowed equals what is lent, unreserved, or borrowed by the level above.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from sublet.accounting.tree import TenantTree
from sublet.api.policy import Policy
from sublet.api.policy.flavors import split_flavor


@dataclass(slots=True)
class LendingAccount:
    reserved: float
    used: float
    """For a department, both amounts include its whole subtree."""
    borrowed: float = 0
    lendable: float = 0
    lent: float = 0


def settle(
    accounts: Mapping[str, LendingAccount],
    policy: Policy,
    tree: TenantTree,
    resource: str,
    capacity: float = 0,
) -> None:
    """Fill in the accounts, which are whole subtrees in the tree's order. `capacity` is what they share."""
    children: defaultdict[str | None, list[LendingAccount]] = defaultdict(list)
    for name, account in reversed(list(accounts.items())):
        # A department that reserves a resource in any flavor still backs its children's amounts by flavor.
        account.reserved = max(account.reserved, sum(each.reserved for each in children[name]))
        spare = account.reserved - account.used
        # What a child keeps idle behind its lend limit is of no use to anyone else.
        spare -= sum(
            max(0, each.reserved - each.used + each.borrowed - each.lendable) for each in children[name]
        )
        limits = policy.tenant_named[name].spec.lend_limit if name in policy.tenant_named else {}
        limit = min(limits.get(each, math.inf) for each in (resource, split_flavor(resource)[0]))
        account.borrowed = max(0, -spare)
        account.lendable = min(max(0, spare), limit)
        parent = tree.position(name).parent
        children[parent if parent in accounts else None].append(account)
    _share_out(children[None], capacity, 0)
    for name, account in accounts.items():
        _share_out(children[name], account.reserved, account.lent - account.borrowed)


def _share_out(siblings: list[LendingAccount], whole: float, to_outsiders: float) -> None:
    if lendable := sum(each.lendable for each in siblings):
        unreserved = max(0, whole - sum(each.reserved for each in siblings))
        needed = sum(each.borrowed for each in siblings) + to_outsiders - unreserved
        for each in siblings:
            each.lent = each.lendable * min(1, max(0, needed) / lendable)
