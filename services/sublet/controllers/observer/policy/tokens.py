"""Tracks which tokens are carried by nodes. Any other token only routes tasks to pools."""

from sublet.api.policy import Policy
from sublet.controllers.framework.store import Store, keep_only


class NodeTokens:
    """A token that the policy names is stored, or its tasks would run anywhere while its node is gone."""

    def __init__(self, store: Store) -> None:
        self._remembered = store.table("tokens", bool)
        self.of_node: dict[str, str] = {}
        self.carried: tuple[str, ...] = ()

    def update(self, policy: Policy) -> bool:
        """Return whether `carried` has changed."""
        on_nodes = set(self.of_node.values())
        if not (on_nodes or self._remembered or self.carried):
            return False
        named = {pool.spec.token for pool in policy.pools if pool.spec.token}
        named.update(token for tenant in policy.tenants for token in tenant.spec.tokens or ())
        keep_only(named, self._remembered)
        for token in sorted(on_nodes & named):
            self._remembered.setdefault(token, True)
        before, self.carried = self.carried, tuple(sorted(on_nodes.union(self._remembered)))
        return self.carried != before
