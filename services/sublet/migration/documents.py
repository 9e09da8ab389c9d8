"""The options and the result of an import, and how it writes Sublet's objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sublet.api.policy import API_VERSION
from sublet.migration.keda.secrets import SecretPlan
from sublet.migration.manifest import Manifest, Remark


@dataclass(frozen=True)
class ImportOptions:
    namespace: str = "default"
    """The namespace of objects that name none."""
    tenant: str | None = None
    """One Tenant for all Pools. Without it, each namespace is a Tenant."""
    grid: str = "main"
    grid_spec: Mapping[str, Any] | None = field(default_factory=dict)
    """None if the Grid exists already, and so may have tenants that reclaim what others borrow."""


@dataclass
class Conversion:
    policy: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[Remark] = field(default_factory=list)
    """Why an object has nothing in the policy that stands for it."""
    differences: list[Remark] = field(default_factory=list)
    secrets: list[SecretPlan] = field(default_factory=list)
    others: list[Manifest] = field(default_factory=list)
    """The objects that have nothing to do with scaling."""
    carried_over: set[Manifest] = field(default_factory=set)
    """The objects that the policy stands for, or for whose absence `left_out` already has a reason."""

    def names_of(self, kind: str) -> list[str]:
        return [each["metadata"]["name"] for each in self.policy if each["kind"] == kind]


def quantity(thousandths: int) -> int | str:
    if thousandths % 1000:
        return f"{thousandths}m"
    whole = thousandths // 1000
    units = ((2**30, "Gi"), (2**20, "Mi"))
    return next((f"{whole // unit}{name}" for unit, name in units if whole and not whole % unit), whole)


def document(kind: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
