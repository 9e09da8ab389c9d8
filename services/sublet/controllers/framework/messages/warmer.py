"""The warmer's report: the placeholder pods that keep spare nodes up, and each Headroom's status."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from sublet.controllers.framework.cluster import Node, Placeholders, PodRejection
from sublet.controllers.framework.resources import ONE, Resources
from sublet.controllers.framework.serialization import stored_as


@dataclass(frozen=True, slots=True)
class HeadroomCondition:
    """A condition of a Headroom."""

    kind: Literal["Sized", "Warm", "EnoughPodSlots"]
    holds: bool
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class HeadroomSummary:
    """The figures for a Headroom's status."""

    wanted: int
    warm: int
    booting: int
    size: Resources
    """The size of one spare node. This is empty while no size is known."""
    findings: tuple[HeadroomCondition, ...]


@dataclass(slots=True)
class WarmerReport:
    """This report is small, so it is always full."""

    placeholders: dict[str, Placeholders] = field(default_factory=dict)
    """Every Deployment of placeholders that should exist, by name."""
    headroom_summaries: Annotated[dict[str, HeadroomSummary], stored_as("warmth")] = field(
        default_factory=dict
    )
    """By Headroom."""


def describe_rejection(rejection: PodRejection, node: Node | None) -> str:
    limit = f"its limit of {node.whole('pods') // ONE} pods" if node else "its limit of pods"
    pod = f"{rejection.namespace}/{rejection.name}"
    return f"Node {rejection.node} turned away pod {pod} (OutOfpods): its kubelet found it at {limit}."
