"""Records what this version writes, for later versions to read. After adding a field, kind or table, run:

    .venv/bin/python -m tests.stored.golden

It adds the records that show something new, and never changes or removes one. Each file holds the records of
one kind of message or one table, one to a line. `written` is what goes to Kafka. Defaults are not written, so
the records that rely on them also have `means`, which spells them out.
"""

import json
from pathlib import Path

from pydantic import TypeAdapter

from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.wiring import SERVICES
from sublet.runtime import wire
from sublet.runtime.framing import FORMAT
from sublet.runtime.term.startup import TableTypes
from tests.stored.samples import full_samples, sparse_samples

FORMATS = [Path(__file__).parent / f"format-{number}" for number in range(1, FORMAT + 1)]


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def leaves(value, path=()):
    """Each scalar and each empty collection in a JSON value, with its path."""
    if not isinstance(value, dict | list):
        return {(path, value)}
    if not value:
        return {(path, ())}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, each in items for leaf in leaves(each, (*path, key))}


def message_record(message):
    frame = wire.wrap(message, "sender/0", 1)
    adapter = wire.adapter_of(frame.kind)
    means = adapter.dump_python(adapter.validate_json(frame.body), mode="json", by_alias=True)
    return {"written": json.loads(frame.body), "means": means}


def row_record(row_type, row):
    store = TrackedStore({})
    store.table("table", row_type)["key"] = row
    means = TypeAdapter(row_type).dump_python(row, mode="json", by_alias=True)
    return {"written": store.take_changes()["table"]["key"], "means": means}


def _add(path, full, sparse):
    """Appends the records that hold a field, value or default that the file does not."""
    known = {leaf for record in records_in(path) for leaf in leaves(record)}
    path.parent.mkdir(parents=True, exist_ok=True)
    for record in [*({"written": each["written"]} for each in full), *sparse]:
        defaults = leaves(record) - leaves({"means": record["written"]})
        if defaults - known:
            known |= leaves(record)
            with path.open("a") as file:
                file.write(json.dumps(record, separators=(",", ":")) + "\n")
            print(f"Added a record to {path.relative_to(FORMATS[-1].parent)}.")


def main():
    for tag, kind in wire.MESSAGES.items():
        full, sparse = full_samples(kind), sparse_samples(kind)
        path = FORMATS[-1] / "messages" / f"{tag}.jsonl"
        _add(path, map(message_record, full), map(message_record, sparse))
    for service in SERVICES:
        for name, row_type in TableTypes(SERVICES[service]).items():
            full = [row_record(row_type, row) for row in full_samples(row_type)]
            sparse = [row_record(row_type, row) for row in sparse_samples(row_type)]
            _add(FORMATS[-1] / "tables" / service / f"{name}.jsonl", full, sparse)


if __name__ == "__main__":
    main()
