"""The base classes and field types that all custom resources share."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from sublet.api.units import Name, Quantities

Count = Annotated[int, Field(ge=0, lt=2**31, strict=True)]
ObjectName = Annotated[Name, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]


class Spec(BaseModel):
    """A part of a manifest that people write. A misspelt field is an error, and is never ignored."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )


API_VERSION = "sublet.dev/v1alpha1"
_STANDARD_RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")


def _known_resources(amounts: Quantities) -> Quantities:
    for name in (key.partition("@")[0] for key in amounts):
        if name not in _STANDARD_RESOURCES and "/" not in name and not name.startswith("hugepages-"):
            raise ValueError(
                f"{name!r} is not a resource: use {', '.join(_STANDARD_RESOURCES)}, "
                "or an extended resource such as nvidia.com/gpu"
            )
    return amounts


def _without_flavors(amounts: Quantities) -> Quantities:
    if name := next((name for name in amounts if "@" in name), None):
        raise ValueError(
            f"{name!r} names a flavor, but a pod counts in the flavor of its node. "
            f"Write {name.partition('@')[0]!r} here. A Pool chooses flavors in spec.flavors"
        )
    return amounts


QuotaAmounts = Annotated[Quantities, AfterValidator(_known_resources)]
"""Amounts by resource, or by `RESOURCE@FLAVOR`."""
Amounts = Annotated[QuotaAmounts, AfterValidator(_without_flavors)]


class Metadata(Spec):
    model_config = ConfigDict(extra="ignore")

    name: ObjectName
    namespace: ObjectName = "default"
    """For a Pool, the namespace of its workers. All other kinds are cluster-scoped."""


class Object(Spec):
    api_version: Literal["sublet.dev/v1alpha1"]
    metadata: Metadata
    status: dict[str, Any] | None = Field(None, exclude=True)
    """This is ignored, so that the output of `kubectl get` is also a valid policy."""

    @property
    def name(self) -> str:
        return self.metadata.name


def key_of(scope: str, name: str) -> str:
    """Qualifies a name with its tenant or namespace, neither of which can contain a slash."""
    return f"{scope}/{name}"
