"""Record batches as Kafka sends them, unpacked without a broker."""

import pytest
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from sublet.adapters.bus.kafka import internals
from sublet.adapters.bus.polls import Poll
from sublet.controllers.framework.bus import Partition, Record

PARTITION = Partition("topic", 0)


class Latin1(str):
    __slots__ = ()

    def encode(self, *_):
        return b"\xe9"


def batch_of(first, headers, codec=0):
    """One record for each list of headers. Its value and its time follow from its offset."""
    builder = _DefaultRecordBatchBuilderPy(2, codec, False, -1, -1, -1, 2**20)
    for delta, each in enumerate(headers):
        offset = first + delta
        builder.append(delta, offset * 1000, b"key" if delta % 2 else None, b"%d" % offset * 100, each)
    return first.to_bytes(8) + bytes(builder.build())[8:]


@pytest.mark.parametrize("codec", range(5))
def test_a_header_name_that_is_not_utf8_loses_no_record(codec):
    odd = [(Latin1("e"), None), ("ce_id", b"1")]
    data = batch_of(5, [[]]) + batch_of(6, [[], odd, [], odd], codec) + batch_of(10, [odd], codec)

    assert internals.take_committed(poll := Poll(), PARTITION, 5, data, []) == 11

    read = (("\ufffd", b""), ("ce_id", b"1"))
    assert poll.records == [
        Record(PARTITION, n, n, b"%d" % n * 100, read if n in (7, 9, 10) else ()) for n in range(5, 11)
    ]
