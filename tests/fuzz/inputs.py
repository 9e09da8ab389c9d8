"""Hypothesis strategies for the readers. `FUZZ_EXAMPLES=20000 pytest tests/fuzz` runs more, at random."""

import json
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.repository import ROOT

EXAMPLES = ROOT / "schemas" / "examples"
_ASKED_FOR = int(os.environ.get("FUZZ_EXAMPLES", "0"))

fuzz = settings(
    max_examples=_ASKED_FOR or 100,
    derandomize=not _ASKED_FOR,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

AWKWARD = [
    *("", " ", "-", "-1", "0", "-0.0", "1e308", "1e999", "1e-999", "nan", "inf", "9" * 20, "9" * 400),
    *("9" * 5000, "²", "٣", "\u2028", "\x00", "\x85", "é" * 300, "0x1F", "1_0", "1,5", "1.234", "1:30:00"),
    *("500m", "8Ei", "1h30m", "31.02.2026", "1/2/26 13:00 PM", "0001-01-01T00:00:00+23:59", "null", "true"),
    *("9999-12-31T23:59:59-23:59", "2026-01-01T24:00:00Z", "a/b", "../..", "*", "*/0", "sep=", "Etc"),
    *('"', "'", "\\", ",", ";", "\t", "\n", "#", "[", "]", "{", "}", ": ", "---\n", "&a ", "*a", "<<: "),
    *("!!int ", "!!float ", "!!bool ", "!!null ", "!!binary ", "!!set ", "%YAML ", "\\U99999999", "\\ud800"),
]
words = st.sampled_from(AWKWARD) | st.text(max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | words
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)


def phrases(*vocabulary, between=""):
    return st.lists(st.sampled_from(vocabulary) | words, max_size=8).map(between.join)


@st.composite
def mangled(draw, text, pieces):
    """Valid text with a few tokens (matches of `pieces`) changed.

    Pure noise would never get past a header.
    """
    parts = pieces.findall(text)
    for _ in range(draw(st.integers(1, 3))):
        at, word = draw(st.sampled_from(range(len(parts)))), draw(words)
        parts[at] = draw(st.sampled_from([word, word + parts[at], parts[at] + word]))
    return "".join(parts)


@st.composite
def altered(draw, document):
    """A valid JSON document with a few values replaced or removed, at any depth."""
    document = json.loads(json.dumps(document))
    for _ in range(draw(st.integers(1, 2))):
        holder, key = draw(st.sampled_from(list(_places_in(document))))
        if draw(st.integers(0, 4)):
            holder[key] = draw(values)
        else:
            del holder[key]
    return document


def _places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places_in(value[key])
