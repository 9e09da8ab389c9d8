"""Walks a policy's tenants as a tree of departments and teams."""

from collections.abc import Iterable
from typing import NamedTuple

from sublet.api.policy import Policy


class TreePosition(NamedTuple):
    parent: str | None = None
    depth: int = 0
    is_department: bool = False

    def indented(self, name: str) -> str:
        return "  " * self.depth + name

    def as_json(self) -> dict[str, object]:
        return {"parent": self.parent, "isDepartment": self.is_department}

    @property
    def roles(self) -> list[str]:
        """Return what a caption says of this position, which is nothing in a flat policy."""
        kind = "department" if self.is_department else "team"
        return [f"{kind} in {self.parent}"] if self.parent else [kind] * self.is_department


class TenantTree:
    """A name that the policy lacks counts as a team with no department."""

    def __init__(self, policy: Policy) -> None:
        self._paths = {
            name: [name, *(each.name for each in policy.ancestors_of(name))] for name in policy.tenant_named
        }
        self._subtrees: dict[str, list[str]] = {}
        for name in self.in_order(self._paths):
            for level in self._paths[name]:
                self._subtrees.setdefault(level, []).append(name)

    def path(self, name: str) -> list[str]:
        """Return the tenant and then its departments, nearest first."""
        return self._paths.get(name) or [name]

    def subtree(self, name: str) -> list[str]:
        """Return the tenant and everything below it, each department before its children."""
        return self._subtrees.get(name) or [name]

    def position(self, name: str) -> TreePosition:
        _, *above = self.path(name)
        return TreePosition(above[0] if above else None, len(above), len(self.subtree(name)) > 1)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Put each department directly before its subtree. Siblings keep their order."""
        rank = {name: index for index, name in enumerate(names)}
        return sorted(rank, key=lambda name: [rank[each] for each in self.path(name)[::-1] if each in rank])
