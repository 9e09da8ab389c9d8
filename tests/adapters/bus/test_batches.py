"""Record batches as Kafka sends them, unpacked without a broker."""

from unittest.mock import Mock

import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from sublet.adapters.bus import polls
from sublet.adapters.bus.kafka import internals
from sublet.adapters.bus.kafka.large_batches import LargeBatches
from sublet.api.envelope import MOST_HEADERS
from sublet.controllers.framework.bus import Partition, Record

PARTITION = Partition("topic", 0)


class Latin1(str):
    __slots__ = ()

    def encode(self, *_):
        return b"\xe9"


def batch_of(first, headers, codec=0):
    """One record for each list of headers. Its value and its time follow from its offset."""
    builder = _DefaultRecordBatchBuilderPy(2, codec, False, -1, -1, -1, 2**22)
    for delta, each in enumerate(headers):
        offset = first + delta
        builder.append(delta, offset * 1000, b"key" if delta % 2 else None, b"%d" % offset * 100, each)
    return first.to_bytes(8) + bytes(builder.build())[8:]


@pytest.mark.parametrize("codec", range(5))
def test_a_header_name_that_is_not_utf8_loses_no_record(codec):
    odd = [(Latin1("e"), None), ("ce_id", b"1")]
    data = batch_of(5, [[]]) + batch_of(6, [[], odd, [], odd], codec) + batch_of(10, [odd], codec)

    records, offsets = LargeBatches().unpack(PARTITION, 5, data, [])

    read = (("\ufffd", b""), ("ce_id", b"1"))
    assert offsets == range(5, 11)
    assert records == [
        Record(PARTITION, n, n, b"%d" % n * 100, read if n in (7, 9, 10) else ()) for n in range(5, 11)
    ]


@pytest.mark.parametrize("codec", range(5))
def test_a_large_batch_builds_only_enough_headers_to_refuse_a_record(codec):
    internals.check_batches()
    many, one = [("h", b"x" * 600)] * 2000, [("ce_id", b"1")]

    records, offsets = LargeBatches().unpack(PARTITION, 0, batch_of(0, [one, many, one], codec), [])

    assert offsets == range(3)
    assert records == [
        Record(PARTITION, n, n, b"%d" % n * 100, tuple(headers))
        for n, headers in enumerate([one, many[: MOST_HEADERS + 1], one])
    ]


def test_a_batch_of_many_polls_is_unpacked_once(monkeypatch):
    monkeypatch.setattr(polls, "MAX_POLL_RECORDS", 3)
    monkeypatch.setattr(internals, "CheckedBatches", unpacked := Mock(wraps=internals.CheckedBatches))
    batches, data = LargeBatches(), batch_of(0, [[]] * 10, codec=4)

    answers = [batches.unpack(PARTITION, offset, data, []) for offset in (0, 3, 3, 6, 9)]

    assert [offsets.stop for _, offsets in answers] == [3, 6, 6, 9, 10]
    assert all([record.offset for record in records] == list(offsets) for records, offsets in answers)
    assert unpacked.call_count == 1


def test_the_batch_of_a_recreated_topic_is_not_mistaken_for_the_old_one(monkeypatch):
    monkeypatch.setattr(polls, "MAX_POLL_RECORDS", 1)
    batches = LargeBatches()
    batches.unpack(PARTITION, 0, batch_of(0, [[]] * 3), [])
    [record], _ = batches.unpack(PARTITION, 1, batch_of(0, [[("new", b"")]] * 3), [])
    assert record.headers == (("new", b""),)
