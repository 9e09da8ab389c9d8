"""Every golden record is read whole and means what it did, and every kind and table has one.

If a test here fails after a rename, keep the stored name with a tag or an alias. Never edit the records.
"""

import json

import pytest

from sublet.controllers.framework.serialization import TAGS
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.wiring import SERVICES
from sublet.runtime.framing import Frame
from sublet.runtime.term.startup import TableTypes
from sublet.runtime.wire import MESSAGES, WireMessage, unwrap
from tests.stored.golden import FORMATS, leaves, message_record, records_in, row_record

ADVICE = "Record them with `python -m tests.stored.golden`."


def each_file(pattern):
    paths = [path for folder in FORMATS for path in sorted(folder.glob(pattern))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(FORMATS[0].parent)))


def assert_same(golden, again):
    assert again["written"] == golden["written"], "A field was renamed or dropped, or has a new default."
    if "means" in golden:
        assert leaves(golden["means"]) - leaves(again["means"]) == set(), "A default has changed."


@each_file("messages/*.jsonl")
def test_a_stored_message_is_read_whole(path):
    for golden in records_in(path):
        message = unwrap(Frame(path.stem, "sender/0", 1, json.dumps(golden["written"]).encode()))
        assert_same(golden, message_record(message))


@each_file("tables/*/*.jsonl")
def test_a_stored_row_is_read_whole(path):
    tables = TableTypes(SERVICES[path.parent.name])
    assert path.stem in tables, "A table was renamed or dropped."
    for golden in records_in(path):
        table = TrackedStore({path.stem: {"key": golden["written"]}}).table(path.stem, tables[path.stem])
        assert_same(golden, row_record(tables[path.stem], table["key"]))


def test_every_kind_of_message_has_a_golden_record():
    assert [tag for tag in MESSAGES if not records_in(FORMATS[-1] / f"messages/{tag}.jsonl")] == [], ADVICE


def test_every_member_of_a_tagged_union_has_a_golden_record():
    """A member is written as `[tag, value]`, and all tags of one union are found at one path."""
    found = {}
    for path in FORMATS[-1].glob("messages/*.jsonl"):
        for place, value in (leaf for golden in records_in(path) for leaf in leaves(golden["written"])):
            found.setdefault((path.stem, place), set()).add(value)
    unions = [set(members) for union, members in TAGS.items() if union != WireMessage]
    assert [tags for tags in unions if tags not in found.values()] == [], ADVICE


@pytest.mark.parametrize("service", SERVICES)
def test_every_table_has_a_golden_record(service):
    folder = FORMATS[-1] / "tables" / service
    missing = [name for name in TableTypes(SERVICES[service]) if not records_in(folder / f"{name}.jsonl")]
    assert missing == [], ADVICE
