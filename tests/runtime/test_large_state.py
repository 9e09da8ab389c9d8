"""Large tables and large entries are restored and copied in small pieces, without parsing their rows."""

import asyncio
import json
from collections import deque
from dataclasses import dataclass

import orjson
import pytest

from loadtest.stack.rigs.stores import rows_of
from sublet.adapters.bus.memory import MemoryBus
from sublet.api.exact_json import to_stored
from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.packed import BATCH_BYTES, Abbreviations, PackedRows
from sublet.controllers.framework.store import TrackedStore
from sublet.controllers.wiring import SERVICES
from sublet.runtime import framing, journal
from sublet.runtime.journal_entries import pieces_of
from sublet.runtime.term import startup

LAYOUT = {
    "first": Abbreviations([b'{"text":"'], lambda keys: [f'{{"text":"{key}'.encode() for key in keys]),
    "second": Abbreviations([b"text"]),
}
AWKWARD = 'é😀 \\"},"x":{"text":"\0\1'


@dataclass
class Note:
    text: str


@pytest.fixture
def unopened_bus():
    return MemoryBus()


@pytest.fixture
def take_over(bus, partition):
    async def take_over():
        log = journal.Journal(bus, partition, "ledger/0")
        state = await log.take_over(packed=PackedRows(LAYOUT))
        store = TrackedStore(state.rows, state.packed)
        rows = store.packed(LAYOUT)
        return log, store, rows.table("first", Note), rows.table("second", Note)

    return take_over


async def test_packed_rows_come_back_from_the_journal_as_they_were_left(take_over):
    log, store, first, second = await take_over()
    first.update({key: Note(key) for key in ("kept", "changed", "gone", AWKWARD)})
    second.update({key: Note("second") for key in ("changed", "gone", "alone")})
    await log.append(store.take_changes(), {})
    first["changed"] = Note("again")
    del first["gone"], second["gone"]
    await log.append(store.take_changes(), {})

    *_, restored, restored_second = await take_over()

    assert dict(restored) == {"kept": Note("kept"), "changed": Note("again"), AWKWARD: Note(AWKWARD)}
    assert dict(restored_second) == {"changed": Note("second"), "alone": Note("second")}


@pytest.mark.parametrize(
    "unknown", [{"state": "paused"}, {"ending": {"outcome": "paused"}}, {"trail": {"stage": "paused"}}]
)
def test_a_task_with_an_unknown_value_stops_the_ledger_although_it_is_not_decoded(unknown):
    store = TrackedStore({"tasks": {"a/t": {"pool": "a/a", "heard": 1, **unknown}}})
    with pytest.raises(framing.FormatError, match=r"journal of ledger/0 cannot be read.*'paused'"):
        startup._restore(SERVICES["ledger"], store, Shard())


def test_a_row_is_one_object_while_it_is_in_use():
    table = PackedRows(LAYOUT).table("first", Note)
    table["held"] = Note("held")
    held = table["held"]
    table.update({str(number): Note("") for number in range(200)})
    assert table["held"] is held
    del table["held"]
    assert table.get("held") is None


def test_a_slice_of_large_rows_is_bounded_by_its_bytes():
    store = TrackedStore({})
    for table in (store.table("plain", Note), store.packed(LAYOUT).table("first", Note)):
        table.update({str(number): Note("x" * 60_000) for number in range(20)})
    assert max(len(orjson.dumps(rows)) for rows in store.slices()) < BATCH_BYTES + 61_000
    assert [len(rows) for rows in rows_of(store).values()] == [20, 20]


@pytest.mark.parametrize("part_bytes", [1, 2, 3, 7])
def test_an_entry_means_the_same_wherever_its_parts_end(part_bytes):
    rows = {"none": {}, "table": {AWKWARD: {"a": [AWKWARD, {}]}, "number": -12.5e30, "gone": None}}
    entry = {"rows": rows, "positions": [["topic", 1, 20]], "outbox": [["a", "b", AWKWARD]], "copied": 1234}
    body = orjson.dumps(entry)

    *tables, last = pieces_of(deque(body[at : at + part_bytes] for at in range(0, len(body), part_bytes)))

    found = {name: table for piece in tables for name, table in piece.rows.items()}
    assert {
        name: {k: json.loads(bytes(row)) for k, row in each.items()} for name, each in found.items()
    } == rows
    assert (last.positions, last.outbox, last.copied) == ([("topic", 1, 20)], [("a", "b", AWKWARD)], 1234)


@pytest.mark.parametrize("part_bytes", [7, 10**6])
def test_a_payload_comes_back_from_an_entry_as_text(part_bytes):
    payload = '[1.10,"é",{"sublet.dev/json":{"bytes":1},"payload":' + "9" * 5000 + "}]"
    rows = {"one": {"payload": {"sublet.dev/json": payload}}, "two": {"result": {"sublet.dev/json": "1e999"}}}
    body = to_stored(orjson.dumps({"rows": {"table": rows}}))
    assert b'"payload":' + payload.encode() in body

    first, *_ = pieces_of(deque(body[at : at + part_bytes] for at in range(0, len(body), part_bytes)))

    assert {key: json.loads(bytes(row)) for key, row in first.rows["table"].items()} == rows


async def test_a_whole_snapshot_is_restored_in_pieces_while_other_tasks_run(
    bus, partition, take_over, monkeypatch
):
    log, *_ = await take_over()
    await log.append({"first": {"replaced": {"text": ""}}}, {})
    rows = {"first": {str(number): {"text": "x" * 10_000} for number in range(200)}}
    monkeypatch.setattr(framing, "PART_BYTES", 100_000)
    await log._write([log._entry(rows, {Partition("input", 0): 1}, kind="snapshot")])
    restored_by_turn, restore = [0], PackedRows.restore

    def counting(self, tables):
        restored_by_turn[-1] += len(tables["first"])
        restore(self, tables)

    monkeypatch.setattr(PackedRows, "restore", counting)
    successor = asyncio.create_task(take_over())
    while not successor.done():
        restored_by_turn.append(0)
        await asyncio.sleep(0)

    assert rows_of(successor.result()[1]) == rows
    assert max(restored_by_turn) < 40


async def test_an_unfinished_copy_is_not_read_on_top_of_the_whole_state(take_over, monkeypatch):
    log, store, first, _ = await take_over()
    first.update({str(number): Note("x" * 10_000) for number in range(100)})
    await log.append(store.take_changes(), {})
    log._appended_bytes = 0
    await log.compact(store.slices, {})
    assert log.is_compacting
    read_bytes = []
    monkeypatch.setattr(
        journal, "pieces_of", lambda parts: read_bytes.append(sum(map(len, parts))) or pieces_of(parts)
    )

    assert rows_of((await take_over())[1]) == rows_of(store)
    assert sum(read_bytes) < 1_010_000


async def test_a_large_journal_holds_little_more_than_its_rows_under_a_flood(take_over, monkeypatch):
    monkeypatch.setattr(journal, "_QUICKLY_READ_BYTES", 0)
    log, store, first, _ = await take_over()
    most_bytes = 0
    for step in range(150):
        first[str(step % 50)] = Note("x" * 100_000)
        await log.append(store.take_changes(), {})
        await log.compact(store.slices, {})
        most_bytes = max(most_bytes, log._log_bytes)
    assert most_bytes < 1.5 * 50 * 100_000
