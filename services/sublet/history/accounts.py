"""Works out, from the view of an installation, what its tenants borrow and lend at one moment."""

from collections.abc import Mapping, Sequence

from sublet.accounting.amounts import covered, flavors_of
from sublet.accounting.lending import LendingAccount, settle
from sublet.history.state.view import InstallationView


def lending_accounts(
    view: InstallationView, tenants: Sequence[str], time: float, capacity: Mapping[str, float]
) -> dict[str, dict[str, LendingAccount]]:
    """Return the accounts by resource and tenant, for cores and for what counts by flavor.

    `tenants` are whole subtrees of one grid, in the tree's order, and `capacity` is what they share.
    """
    names = dict.fromkeys(["cpu", *(view.flavored_names(tenants[0]) if tenants else ())])
    accounts: dict[str, dict[str, LendingAccount]] = {name: {} for name in names}
    for tenant in tenants:
        reserved = view.in_force(tenant, time) or {}
        held = {name: view.held(tenant, name) for name in names}
        for name in names:
            accounts[name][tenant] = LendingAccount(covered(name, reserved, held), held[name])
    for name in names:
        settle(accounts[name], view.policy, view.tree, name, capacity.get(name, 0))
    # One flavor's idle reservation does not make up for borrowing another, so the flavors decide the total.
    for name in names:
        for tenant, total in accounts[name].items() if (flavors := flavors_of(name, names)) else ():
            parts = [accounts[each][tenant] for each in flavors]
            total.borrowed = max(total.borrowed, sum(part.borrowed for part in parts))
            if round(total.reserved - sum(part.reserved for part in parts), 3) <= 0:
                total.lent = sum(part.lent for part in parts)
    return accounts
