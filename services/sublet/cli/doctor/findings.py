"""The result of a check, helpers that format its message, and the report of all findings, worst first."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Literal, get_args

from sublet.adapters.display.text import counted, printable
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
    if resource.partition("@")[0] in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{round(thousandths / ONE / 2**30, 3):.15g}Gi {resource}"
    return f"{thousandths / ONE:.15g} {resource}"


def sentence(text: object) -> str:
    """Put a message from Kubernetes or Kafka on one line, and end it with a full stop."""
    return " ".join(str(text).split()).rstrip(".") + "."


def report(findings: list[Finding], *, as_json: bool) -> str:
    findings = sorted(findings, key=lambda each: get_args(Severity).index(each.severity))
    if as_json:
        return json.dumps({"findings": list(map(asdict, findings))}, indent=2)
    # Escape each line, since messages quote tenants' containers, which must not control the terminal.
    return "\n".join(map(printable, _lines(findings)))


def _lines(findings: list[Finding]) -> Iterator[str]:
    for each in findings:
        yield f"{each.severity.upper()} {each.subject} ({each.reason})"
        yield from (f"  {each.message}", f"  Fix: {each.fix}", "")
    counts = Counter(each.severity for each in findings)
    skipped = ", but skipped some checks" if counts["skipped"] else ""
    yield f"Found {counted(counts['error'], 'error')} and {counted(counts['warning'], 'warning')}{skipped}."
