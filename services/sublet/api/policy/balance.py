"""A Grid's `balance`: the marks between which its nodes' load is kept."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from sublet.api.policy.base import Count, ObjectName, Spec
from sublet.api.units import Duration, quoted

MEASURED = ("cpu", "memory", "pods")

_ORDER = (
    ("low_thresholds", "high_thresholds"),
    ("prod_high_thresholds", "high_thresholds"),
    ("prod_low_thresholds", "prod_high_thresholds"),
    ("prod_low_thresholds", "high_thresholds"),
)


def _measured(marks: dict[str, float]) -> dict[str, float]:
    for name in marks:
        if name not in MEASURED:
            raise ValueError(f"{quoted(name)} is not measured: use {', '.join(MEASURED)}")
    return marks


Percent = Annotated[float, Field(ge=0, le=100, strict=True)]
Thresholds = Annotated[dict[str, Percent], AfterValidator(_measured)]


class Balance(Spec):
    low_thresholds: Thresholds = {}
    """Percent of allocatable, for cpu, memory or pods. A node at or below all of them can take pods."""
    high_thresholds: Thresholds = {}
    """A node above any of them loses pods."""
    prod_low_thresholds: Thresholds = {}
    """A node whose prod pods are at or below all of them can take those of a node with too many."""
    prod_high_thresholds: Thresholds = {}
    """A node whose prod pods are above any of them loses prod pods."""
    use_deviation_thresholds: bool = False
    """Whether the marks are points below and above the mean of the grid's nodes."""
    samples: Annotated[Count, Field(ge=1)] = 5
    """How many readings in a row must be over a mark."""
    interval: Duration = 30
    """The least time between two rounds of moves."""
    max_evictions_per_node: Annotated[Count, Field(ge=1)] = 2
    """In one round, with those still under way."""
    max_evictions_per_workload: Annotated[Count, Field(ge=1)] | None = None
    """In five minutes. The default is a tenth of its pods, at least 2, and 1 of a pair."""
    prod_selector: dict[str, str] = {}
    """Labels that make a pod prod, as do Koordinator's priority class and a priority of 9000 to 9999."""
    excluded_namespaces: tuple[ObjectName, ...] = ("kube-system",)
    """Their pods are never moved."""

    @model_validator(mode="after")
    def _marks_in_order(self) -> Self:
        if not (self.high_thresholds or self.prod_high_thresholds):
            raise ValueError("needs highThresholds or prodHighThresholds, since no node is hot without one")
        for lower, upper in _ORDER:
            for name, mark in getattr(self, lower).items():
                if mark > (limit := getattr(self, upper).get(name, 100)):
                    raise ValueError(
                        f"{to_camel(lower)}.{name} ({mark:g}) is above {to_camel(upper)}.{name} ({limit:g})"
                    )
        return self
