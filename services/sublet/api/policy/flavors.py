"""Flavors: the kinds of node in a grid, and the amounts that are named `RESOURCE@FLAVOR`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, TypeVar

from pydantic import Field

from sublet.api.policy.base import Spec
from sublet.api.units import Quantities

FlavorName = Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
Amount = TypeVar("Amount", int, float)


class Flavor(Spec):
    name: FlavorName
    node_selector: dict[str, str] = {}
    """The labels that a node needs to have this flavor."""


def flavor_of(labels: Mapping[str, str], flavors: Iterable[Flavor]) -> str | None:
    """The first flavor that selects a node with these labels."""
    return next((each.name for each in flavors if each.node_selector.items() <= labels.items()), None)


def in_flavor(resource: str, flavor: str) -> str:
    return f"{resource}@{flavor}"


def split_flavor(name: str) -> tuple[str, str | None]:
    resource, at, flavor = name.partition("@")
    return resource, flavor if at else None


def counted_in(
    amounts: Mapping[str, Amount], flavor: str | None, resources: Collection[str]
) -> dict[str, Amount]:
    """What a worker or a node of this flavor counts as: each of `resources` also counts in the flavor."""
    if flavor is None:
        return dict(amounts)
    return {**amounts, **{in_flavor(name, flavor): amounts[name] for name in amounts if name in resources}}


def with_totals(reserved: Quantities, flavors: Iterable[Flavor]) -> Quantities:
    """If a resource is named only by flavor, the other flavors are 0, and the resource is their sum."""
    totals: Quantities = {}
    for name, amount in reserved.items():
        resource, flavor = split_flavor(name)
        if flavor is not None and resource not in reserved:
            totals[resource] = round(totals.get(resource, 0) + amount, 3)
    others = {in_flavor(resource, flavor.name): 0 for flavor in flavors for resource in totals}
    return others | reserved | totals
