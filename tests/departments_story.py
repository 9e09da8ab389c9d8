"""The example of two departments and two kinds of GPU, with the numbers that its page gives."""

import re

from tests.repository import ROOT

EXAMPLE = ROOT / "k8s/examples/departments"
TEAMS = ("vision", "speech", "search", "ads")


def _steps():
    page = (ROOT / "docs/how-to/share-by-departments.md").read_text()
    for *counts, evictions in re.findall(r"(\d) \+ (\d) \| " * len(TEAMS) + r"(\d) \|", page):
        places = [(team, flavor) for team in TEAMS for flavor in ("a100", "t4")]
        yield {place: int(n) for place, n in zip(places, counts, strict=True) if int(n)}, int(evictions)


STEPS = list(_steps())
"""For each step, the workers by team and flavor, and the number of evictions."""
