"""A Grid's `balance`: the load thresholds at which pods are moved between its nodes."""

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


def _measured(thresholds: dict[str, float]) -> dict[str, float]:
    for name in thresholds:
        if name not in MEASURED:
            raise ValueError(f"{quoted(name)} is not measured: use {', '.join(MEASURED)}")
    return thresholds


Percent = Annotated[float, Field(ge=0, le=100, strict=True)]
Thresholds = Annotated[dict[str, Percent], AfterValidator(_measured)]


class Balance(Spec):
    low_thresholds: Thresholds = {}
    """Percentages of allocatable cpu, memory or pods. A node at or below all of them can receive pods."""
    high_thresholds: Thresholds = {}
    """Percentages of allocatable. Pods are moved off a node that is above any of them."""
    prod_low_thresholds: Thresholds = {}
    """Like `lowThresholds`, but counting only prod pods. A node at or below all of them can receive those."""
    prod_high_thresholds: Thresholds = {}
    """Like `highThresholds`, but counting only prod pods. They are moved off a node above any of these."""
    use_deviation_thresholds: bool = False
    """Whether the thresholds are percentage points below and above the mean of the grid's nodes."""
    samples: Annotated[Count, Field(ge=1)] = 5
    """How many consecutive readings must be above a threshold before pods are moved."""
    interval: Duration = 30
    """The minimum time between two rounds of evictions."""
    max_evictions_per_node: Annotated[Count, Field(ge=1)] = 2
    """The most evictions from one node in a round, counting those that are still in progress."""
    max_evictions_per_workload: Annotated[Count, Field(ge=1)] | None = None
    """The most evictions from one workload in five minutes. The default is a tenth of its pods and at least
    2, but 1 for a workload of two pods."""
    prod_selector: dict[str, str] = {}
    """The labels that mark a pod as prod. So do Koordinator's prod class and a priority of 9000 to 9999."""
    excluded_namespaces: tuple[ObjectName, ...] = ("kube-system",)
    """Pods in these namespaces are never moved."""

    @model_validator(mode="after")
    def _thresholds_in_order(self) -> Self:
        if not (self.high_thresholds or self.prod_high_thresholds):
            raise ValueError("needs highThresholds or prodHighThresholds, since no node is hot without one")
        for lower, upper in _ORDER:
            for name, value in getattr(self, lower).items():
                if value > (limit := getattr(self, upper).get(name, 100)):
                    raise ValueError(
                        f"{to_camel(lower)}.{name} ({value:g}) is above {to_camel(upper)}.{name} ({limit:g})"
                    )
        return self
