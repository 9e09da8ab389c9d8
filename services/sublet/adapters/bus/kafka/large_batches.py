"""Keeps a batch unpacked between fetches while it holds more than one poll.

A broker sends a batch whole, whichever of its offsets is asked for. Without this, every fetch would
decompress it again and walk past all the records that have been read, on the event loop.
"""

from typing import NamedTuple

from sublet.adapters.bus.kafka.batches import FirstBatch, first_batch_of
from sublet.adapters.bus.kafka.internals import CommittedRecords
from sublet.adapters.bus.polls import Poll
from sublet.controllers.framework.bus import Partition, Record

_MOST_KEPT = 2
"""Each may take `LARGEST_BATCH_BYTES`."""


class _OpenBatch(NamedTuple):
    batch: FirstBatch
    rest: CommittedRecords
    offsets: range
    records: list[Record]
    """The last poll, which two fetches that overlap both ask for."""


class LargeBatches:
    def __init__(self) -> None:
        self._open: dict[Partition, _OpenBatch] = {}

    def unpack(
        self, partition: Partition, offset: int, data: bytes, aborted: object
    ) -> tuple[list[Record], range]:
        """Return one poll of the fetched records, and the offsets that it covers."""
        batch, kept = first_batch_of(data), self._open.get(partition)
        if kept and kept.batch == batch and offset == kept.offsets.start:
            return kept.records, kept.offsets
        if kept and kept.batch == batch and offset == kept.offsets.stop:
            rest = self._open.pop(partition).rest
        else:
            self.drop(partition)
            rest = CommittedRecords(partition, offset, data, aborted)
        offsets = range(offset, rest.fill(poll := Poll()))
        if poll.is_full and offsets.stop < batch.next_offset:
            self._open[partition] = _OpenBatch(batch, rest, offsets, poll.records)
            if len(self._open) > _MOST_KEPT:
                self.drop(next(iter(self._open)))
        else:
            rest.close()
        return poll.records, offsets

    def drop(self, partition: Partition) -> None:
        if kept := self._open.pop(partition, None):
            kept.rest.close()
