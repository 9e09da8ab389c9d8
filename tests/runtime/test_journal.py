import json

import pytest

from sublet.controllers.framework.bus import Outgoing, Partition
from sublet.controllers.framework.store import TrackedStore
from sublet.runtime.framing import FORMAT, FormatError, Frame, pack
from sublet.runtime.journal import DeposedError, Journal, JournalLostError, JournalState

SENDER = "ledger/0"
INPUT = Partition("input", 3)
EVENT = ("topic", "key", "text")
LARGER_THAN_A_RECORD = "x" * 1_500_000


def rows_of(state):
    return {name: {key: json.loads(row) for key, row in rows.items()} for name, rows in state.rows.items()}


def no_rows():
    return iter(())


@pytest.fixture
def take_over(bus, partition):
    async def take_over():
        journal = Journal(bus, partition, SENDER)
        return journal, await journal.take_over()

    return take_over


async def test_a_new_leader_gets_the_rows_and_positions_as_they_were_left(take_over):
    first, empty = await take_over()
    await first.append({"tasks": {"kept": 1, "changed": 2, "deleted": 3}}, {INPUT: 7})
    await first.append({"tasks": {"changed": 4, "deleted": None}}, {INPUT: 9})
    await first.confirm()

    second, state = await take_over()

    assert empty == JournalState()
    assert (rows_of(state), state.positions, state.outbox) == (
        {"tasks": {"kept": 1, "changed": 4}},
        {INPUT: 9},
        [],
    )
    assert second.epoch > first.epoch


async def test_the_outbox_is_handed_on_until_a_leader_has_confirmed_it(take_over):
    first, _ = await take_over()
    await first.append({"notices": {"worker": 1}}, {}, [EVENT])

    _, inherited = await take_over()
    third, inherited_again = await take_over()
    await third.confirm()
    _, last = await take_over()

    assert [inherited.outbox, inherited_again.outbox, last.outbox] == [[EVENT], [EVENT], []]


async def test_a_copy_replaces_the_entries_and_restores_the_same(bus, partition, take_over):
    journal, _ = await take_over()
    rows = {}
    for step in range(100):
        change = {f"row-{step % 3}": f"{step:10000}"}
        rows.update(change)
        await journal.append({"table": change}, {INPUT: step})
        await journal.compact(lambda: iter([{"table": rows}]), {INPUT: step})

    assert len((await bus.bounds([partition]))[partition]) < 30
    _, state = await take_over()
    assert (rows_of(state), state.positions, state.outbox) == ({"table": rows}, {INPUT: 99}, [])


class Large:
    """A table that takes three turns to copy."""

    def __init__(self, journal):
        self.journal, self.store = journal, TrackedStore({})
        self.table = self.store.table("table", str)
        self.table.update((str(number), f"{number:600}") for number in range(1200))

    async def turn(self):
        await self.journal.append(self.store.take_changes(), {INPUT: 1})
        await self.journal.compact(self.store.slices, {INPUT: 1})

    async def begin_copy(self):
        await self.journal.append(self.store.take_changes(), {})
        # What a step appends is matched by the next call, so let a successor's first call begin it.
        self.journal._appended_bytes = 0
        await self.turn()
        assert self.journal.is_compacting
        return self


@pytest.mark.parametrize("turns", [0, 1, 2])
async def test_steps_go_on_between_the_parts_of_a_copy_and_a_crash_loses_none(
    bus, partition, take_over, turns
):
    large = await Large((await take_over())[0]).begin_copy()
    for turn in range(turns):
        large.table.update({f"{turn}": "changed", f"{1100 + turn}": "changed", f"new-{turn}": "added"})
        del large.table[f"{10 + turn}"], large.table[f"{1110 + turn}"]
        await large.turn()

    is_trimmed = (await bus.bounds([partition]))[partition].start > 0
    assert is_trimmed == (not large.journal.is_compacting) == (turns == 2)
    assert rows_of((await take_over())[1]) == {"table": dict(large.table)}


async def test_a_copy_keeps_pace_with_large_steps(take_over):
    large = await Large((await take_over())[0]).begin_copy()
    large.table["0"] = LARGER_THAN_A_RECORD
    await large.turn()
    assert not large.journal.is_compacting


async def test_a_successor_does_not_copy_again_what_has_just_been_copied(bus, partition, take_over):
    large = Large((await take_over())[0])
    await large.turn()
    while large.journal.is_compacting:
        await large.turn()
    successor, _ = await take_over()
    before = await bus.bounds([partition])
    await successor.compact(large.store.slices, {})
    assert await bus.bounds([partition]) == before


async def test_half_a_copy_is_not_taken_for_the_whole_state(bus, partition, take_over):
    await Large((await take_over())[0]).begin_copy()
    async with bus.read({partition: 0}) as reader:
        bookmarks = []
        while not bookmarks:
            bookmarks = [each.offset for each in await reader.poll(10) if b" snapshot " in each.headers[0][1]]
    await bus.trim(partition, bookmarks[0])

    with pytest.raises(JournalLostError):
        await take_over()


async def test_a_predecessors_entry_right_behind_the_bookmark_never_counts(
    bus, partition, take_over, monkeypatch
):
    old, _ = await take_over()
    new, _ = await take_over()
    await new.append(rows := {"table": {"large": LARGER_THAN_A_RECORD}}, {})
    late = Frame(
        "step", SENDER, old.epoch, b'{"rows": {"table": {"late": 1}}, "positions": [], "outbox": []}'
    )

    async def send_with_the_late_one(records):
        monkeypatch.undo()
        first, _, *others = await bus.send([records[0], *pack(partition, late), *records[1:]])
        return [first, *others]

    monkeypatch.setattr(bus, "send", send_with_the_late_one)
    await new.compact(lambda: iter([rows]), {})
    while new.is_compacting:
        await new.compact(no_rows, {})

    assert rows_of((await take_over())[1]) == rows


async def test_what_a_deposed_leader_writes_fails_and_counts_for_nothing(take_over):
    old, _ = await take_over()
    await old.append({"table": {"before": 1}}, {INPUT: 1})
    new, _ = await take_over()

    with pytest.raises(DeposedError):
        await old.append({"table": {"late": 1}}, {INPUT: 2}, [EVENT])
    await new.append({"table": {"after": 1}}, {})

    _, state = await take_over()
    assert rows_of(state) == {"table": {"before": 1, "after": 1}}
    assert (state.positions, state.outbox) == ({INPUT: 1}, [])


async def test_a_deposed_leader_trims_nothing(take_over):
    old, _ = await take_over()
    await old.append({"table": {"large": LARGER_THAN_A_RECORD}}, {})
    await take_over()

    with pytest.raises(DeposedError):
        await old.compact(no_rows, {})

    assert rows_of((await take_over())[1]) == {"table": {"large": LARGER_THAN_A_RECORD}}


async def test_a_leader_learns_that_it_is_deposed_although_the_fence_has_been_trimmed(take_over):
    old, _ = await take_over()
    new, _ = await take_over()
    await new.append({"table": {"large": LARGER_THAN_A_RECORD}}, {})
    await new.compact(no_rows, {})

    with pytest.raises(DeposedError):
        await old.confirm()


async def test_an_entry_that_was_cut_short_counts_for_nothing(bus, partition, take_over):
    journal, _ = await take_over()
    await journal.append({"table": {"whole": 1}}, {})
    *written, _ = pack(partition, Frame("snapshot", SENDER, journal.epoch, LARGER_THAN_A_RECORD.encode()))
    await bus.send(written)

    assert rows_of((await take_over())[1]) == {"table": {"whole": 1}}


@pytest.mark.parametrize(
    ("label", "complaint"), [(f"{FORMAT + 1} step", "run a newer one"), ("", "not written by Sublet")]
)
async def test_a_journal_that_cannot_be_read_is_refused_untouched(
    bus, partition, take_over, label, complaint
):
    await bus.send([Outgoing(partition.topic, b"{}", headers=[("sublet", label.encode())], partition=0)])

    with pytest.raises(FormatError, match=complaint):
        await take_over()

    assert await bus.bounds([partition]) == {partition: range(1)}
