"""What the warmer asks for, and what it has found."""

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
    """A Headroom's, for its status."""

    wanted: int
    warm: int
    booting: int
    size: Resources
    """Empty while none is known."""
    findings: tuple[HeadroomCondition, ...]


@dataclass(slots=True)
class WarmerReport:
    """It is small, so it is always full."""

    placeholders: dict[str, Placeholders] = field(default_factory=dict)
    """All that there should be, by name."""
    headroom_summaries: Annotated[dict[str, HeadroomSummary], stored_as("warmth")] = field(
        default_factory=dict
    )
    """By Headroom."""


def describe_rejection(rejection: PodRejection, node: Node | None) -> str:
    limit = f"its limit of {node.whole('pods') // ONE} pods" if node else "its limit of pods"
    pod = f"{rejection.namespace}/{rejection.name}"
    return f"Node {rejection.node} turned away pod {pod} (OutOfpods): its kubelet found it at {limit}."
