"""One tenant's own topic as a lane: the few records that are fetched ahead, and how far all are applied.

Each fetch gives a partition's high watermark at some time. Once the applied offset is past it, all that was
written until that time has been applied. So the tenant's watermark advances while its backlog drains, and it
stops at an open transaction. It does not rest on the records' timestamps, which their producer chooses.
"""

from collections import deque
from dataclasses import dataclass, field

from sublet.controllers.framework.bus import Fetched, Partition, Record
from sublet.controllers.framework.controller import Emit, Input
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.wiring import OwnRecordReader
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.own_topic_writer import ALREADY_APPLIED

_LOW_WATER_BYTES = 128 * 1024
"""More is fetched once less than this is queued."""
_RECORD_OVERHEAD_BYTES = 200
_BYTES_PER_EVENT = 1024
_CHECKPOINT_EVERY_S = 0.25
_GIVE_UP_AFTER_S = 60
"""How long a topic that cannot be read holds its tenant back once `ownTopic` is off."""


@dataclass(slots=True)
class _Cursor:
    fetched: int
    """The next offset to fetch."""
    applied: int
    applied_until: float
    last_stable: int = 0
    high_watermark: int = 0
    checkpoints: deque[tuple[float, int]] = field(default_factory=deque)
    """The high watermarks that are not yet passed, each with its time."""

    def add_checkpoint(self, time: float) -> None:
        points = self.checkpoints
        is_dense = len(points) > 1 and time - points[-2][0] < _CHECKPOINT_EVERY_S
        if points and (is_dense or points[-1][1] == self.high_watermark):
            time = max(time, points.pop()[0])
        points.append((time, self.high_watermark))
        self.pass_checkpoints()

    def pass_checkpoints(self) -> None:
        while self.checkpoints and self.checkpoints[0][1] <= self.applied:
            self.applied_until = max(self.applied_until, self.checkpoints.popleft()[0])


class OwnTopic:
    def __init__(self, tenant: str, name: str, shard: int, inbox: Inbox, read: OwnRecordReader) -> None:
        self.tenant = tenant
        self.name = name
        self.size_bytes = 0
        self.is_readable = False
        self.is_missing = False
        self.may_create = True
        self.ends_at: float | None = None
        """When `ownTopic` was turned off. What was written until then is still read."""
        self._shard = shard
        self._inbox = inbox
        self._read = read
        self._cursors: dict[Partition, _Cursor] = {}
        self._queue: deque[tuple[Partition, Record | None, int]] = deque()
        """Each with the offset that follows it. `None` stands for transaction markers and aborted records."""
        self._applied_before = inbox.watermark
        """`applied_until` for a partition that has not been fetched yet."""

    @property
    def is_empty(self) -> bool:
        return not self._queue

    @property
    def has_space(self) -> bool:
        return self.size_bytes < _LOW_WATER_BYTES

    @property
    def has_more(self) -> bool:
        return any(each.fetched < each.last_stable for each in self._cursors.values())

    @property
    def has_open_transaction(self) -> bool:
        return any(each.last_stable <= each.applied < each.high_watermark for each in self._cursors.values())

    @property
    def applied_until(self) -> float:
        return min((each.applied_until for each in self._cursors.values()), default=self._applied_before)

    def is_over(self, time: float) -> bool:
        """Whether `ownTopic` is off, and all that was written before is applied or out of reach."""
        if self.ends_at is None or self._queue:
            return False
        is_out_of_reach = not self.is_readable and time > self.ends_at + _GIVE_UP_AFTER_S
        return self.applied_until >= self.ends_at or is_out_of_reach

    def positions(self) -> dict[Partition, int]:
        """Where to fetch next. A fetch has a limit, so the partition that is furthest behind comes first."""
        cursors = sorted(self._cursors.items(), key=lambda item: item[1].applied_until)
        return {partition: cursor.fetched for partition, cursor in cursors}

    def open(self, partitions: int) -> None:
        until = self.applied_until
        for partition in (Partition(self.name, number) for number in range(len(self._cursors), partitions)):
            offset = self._inbox.positions.get(partition, 0)
            self._cursors[partition] = _Cursor(offset, offset, until)
        self.is_readable, self.is_missing = True, False

    def close(self) -> None:
        """Forget the partitions of a topic that is gone. Call this only once the lane is empty."""
        self._applied_before, self.is_readable = self.applied_until, False
        self._cursors = {}

    def found_missing(self, time: float) -> None:
        """Nothing waits in a topic that does not exist, so its tenant need not lag."""
        if self.is_missing:
            self._applied_before = time

    def skip_to(self, partition: Partition, offset: int) -> None:
        """Go on after a loss of records. Call this only once the lane is empty."""
        self._cursors[partition] = _Cursor(offset, offset, self._cursors[partition].applied_until)
        self._inbox.positions[partition] = offset

    def add(self, partition: Partition, fetched: Fetched, time: float | None) -> None:
        """Queue the records that no other fetch has brought. `time` is when the fetch began, if known."""
        cursor = self._cursors.get(partition)
        if cursor is None or fetched.offsets.start > cursor.fetched:
            return
        if fetched.offsets.stop > cursor.fetched:
            if not self._queue:
                self._inbox.turns.join(self)
                self._inbox.changed.set()
            records = [
                r for r in fetched.records if r.offset >= cursor.fetched and ALREADY_APPLIED not in r.headers
            ]
            self._queue += [(partition, record, record.offset + 1) for record in records]
            self._queue.append((partition, None, fetched.offsets.stop))
            self.size_bytes += sum(map(_size_of, records))
            cursor.fetched = fetched.offsets.stop
        cursor.last_stable = max(cursor.last_stable, fetched.last_stable)
        cursor.high_watermark = max(cursor.high_watermark, fetched.high_watermark)
        if time is not None:
            cursor.add_checkpoint(time)

    def take_turn(self, inputs: list[Input], events: float) -> float:
        batch, weight, applied = TaskEventBatch(self._shard, []), 0.0, {}
        while self._queue and (weight < events or self._queue[0][1] is None):
            partition, record, applied[partition] = self._queue.popleft()
            if record is None:
                continue
            self.size_bytes -= (size_bytes := _size_of(record))
            weight += max(1, size_bytes / _BYTES_PER_EVENT)
            if isinstance(read := self._read(record, self.tenant), Emit):
                inputs.append(read)
            elif read is not None:
                batch.events.append(read)
        for partition, offset in applied.items():
            self._inbox.positions[partition] = self._cursors[partition].applied = offset
            self._cursors[partition].pass_checkpoints()
        inputs.append(batch)
        return weight


def _size_of(record: Record) -> int:
    headers = sum(len(name) + len(value) for name, value in record.headers)
    return len(record.value) + headers + _RECORD_OVERHEAD_BYTES
