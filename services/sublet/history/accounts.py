"""Works out, from the view of an installation, what its tenants borrow and lend at one moment."""

from collections.abc import Iterable

from sublet.accounting.amounts import covered
from sublet.accounting.lending import LendingAccount, settle
from sublet.history.state.view import InstallationView


def lending_accounts(
    view: InstallationView, tenants: Iterable[str], resource: str, time: float, capacity: float = 0
) -> dict[str, LendingAccount]:
    """`tenants` are whole subtrees, in the tree's order. With no `capacity`, nothing is unreserved."""
    accounts = {}
    for tenant in tenants:
        reserved = view.in_force(tenant, time) or {}
        held = {resource: view.held(tenant, resource)}
        if "@" in resource and resource not in reserved and held[resource]:
            held = {name: view.held(tenant, name) for name in view.flavored_names(tenant)}
        accounts[tenant] = LendingAccount(covered(resource, reserved, held), held[resource])
    settle(accounts, view.policy, view.tree, resource, capacity)
    return accounts
