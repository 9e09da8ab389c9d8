"""The label selector by which a Pool has a tenant's own pods."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sublet.api.policy.base import Spec

_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LabelKey = Annotated[str, Field(max_length=317, pattern=f"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{_NAME}$")]
LabelValue = Annotated[str, Field(max_length=63, pattern=f"^({_NAME})?$")]


class LabelRequirement(Spec):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[tuple[LabelValue, ...], Field(max_length=64)] = ()

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values, and Exists and DoesNotExist take none")
        return self

    def holds_for(self, labels: Mapping[str, str]) -> bool:
        is_met = labels.get(self.key) in self.values if self.values else self.key in labels
        return is_met == (self.operator in ("In", "Exists"))

    def __str__(self) -> str:
        if self.values:
            return f"{self.key} {self.operator.lower()} ({','.join(sorted(self.values))})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


class PodSelector(Spec):
    match_labels: Annotated[dict[str, LabelValue], Field(max_length=32)] = {}
    """The labels that a pod must have."""
    match_expressions: Annotated[tuple[LabelRequirement, ...], Field(max_length=32)] = ()
    """Further requirements, as in any Kubernetes label selector."""

    @property
    def is_empty(self) -> bool:
        return not (self.match_labels or self.match_expressions)

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_labels = self.match_labels.items() <= labels.items()
        return has_labels and all(each.holds_for(labels) for each in self.match_expressions)

    def __str__(self) -> str:
        """As `kubectl --selector` takes it. Equal selectors give equal text."""
        labels = (f"{key}={value}" for key, value in self.match_labels.items())
        return ",".join(sorted([*labels, *map(str, self.match_expressions)]))
