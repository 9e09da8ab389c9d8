"""The result of a check, and helpers that format its message."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from sublet.controllers.framework.resources import ONE

Severity = Literal["error", "warning", "skipped"]
"""An error breaks something now, a warning may do so later, and a skipped check could not be made."""

_NAMES_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Severity
    reason: str
    """One CamelCase word, for programs."""
    subject: str
    """What it is about, such as `Pool apps/render`."""
    message: str
    fix: str


def some_of(names: Iterable[str]) -> str:
    """The first few in order, as in `a, b, c and 4 more`."""
    ordered = sorted(names)
    more = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def amount_of(resource: str, thousandths: int) -> str:
    """As in `1.5 cpu` or `4Gi memory`."""
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{round(thousandths / ONE / 2**30, 3):.15g}Gi {resource}"
    return f"{thousandths / ONE:.15g} {resource}"


def sentence(text: object) -> str:
    """Put a message from Kubernetes or Kafka on one line, and end it with a full stop."""
    return " ".join(str(text).split()).rstrip(".") + "."
