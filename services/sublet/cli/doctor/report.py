"""Writes the findings for a person or for a program, the worst first."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import get_args

from sublet.adapters.display.text import counted, printable
from sublet.cli.doctor.findings import Finding, Severity


def as_json(findings: list[Finding]) -> str:
    return json.dumps({"findings": [asdict(each) for each in _worst_first(findings)]}, indent=2)


def as_text(findings: list[Finding]) -> str:
    """Escape each line, since messages quote tenants' containers, which must not control the terminal."""
    return "\n".join(map(printable, _lines(findings)))


def _lines(findings: list[Finding]) -> Iterator[str]:
    for each in _worst_first(findings):
        yield f"{each.severity.upper()} {each.subject} ({each.reason})"
        yield from (f"  {each.message}", f"  Fix: {each.fix}", "")
    counts = Counter(each.severity for each in findings)
    skipped = ", but skipped some checks" if counts["skipped"] else ""
    yield f"Found {counted(counts['error'], 'error')} and {counted(counts['warning'], 'warning')}{skipped}."


def _worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: get_args(Severity).index(each.severity))
