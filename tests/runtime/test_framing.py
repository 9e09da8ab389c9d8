from sublet.controllers.framework.bus import Partition, Record
from sublet.runtime.framing import Frame, Unpacker, pack

PARTITION = Partition("reports", 0)


def frame(sender="ledger/0", epoch=1, fill=b"x", size=1_200_000):
    return Frame("DemandReport", sender, epoch, fill * size)


def parts(frame):
    return list(pack(PARTITION, frame))


def unpacked(parts, unpacker=None):
    unpacker = unpacker or Unpacker()
    records = (Record(PARTITION, offset, 0, part.value, part.headers) for offset, part in enumerate(parts))
    return [frame for record in records if (frame := unpacker.add(record))]


def test_the_parts_of_two_senders_may_be_interleaved():
    one, other = frame("ledger/0", fill=b"0"), frame("ledger/1", fill=b"1")
    interleaved = [part for pair in zip(parts(one), parts(other), strict=True) for part in pair]

    assert len(interleaved) == 6
    assert unpacked(interleaved) == [one, other]


def test_a_frame_whose_start_was_missed_is_dropped():
    whole = frame(fill=b"y")

    assert unpacked([*parts(frame())[1:], *parts(whole)]) == [whole]


def test_a_replaced_leader_is_ignored_even_between_the_parts_of_the_new_one():
    new, old = frame(epoch=9), frame(epoch=1, size=1)
    first, *rest = parts(new)

    assert unpacked([first, *parts(old), *rest, *parts(old)]) == [new]


def test_reading_would_resume_at_the_start_of_an_unfinished_frame():
    unpacker, small = Unpacker(), frame("ledger/1", size=1)

    unpacked([*parts(small), *parts(frame())[:2], *parts(small)], unpacker)

    assert unpacker.unfinished() == {PARTITION: 1}
