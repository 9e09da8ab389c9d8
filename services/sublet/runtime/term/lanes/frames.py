"""Queues the frames of one partition by tenant, undecoded, and knows exactly which have been applied.

Tenants overtake each other, so one offset no longer says what is applied. The journal has the offset from
which to read again, the offset up to which the partition was read ahead, and an offset for each tenant that
still has frames between the two. A frame goes by the offset of its last record.
"""

import asyncio
import math
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from sublet.controllers.framework.bus import Partition
from sublet.controllers.framework.controller import Input, LagCause
from sublet.runtime.framing import Frame
from sublet.runtime.term.inbox import Inbox
from sublet.runtime.term.positions import READ_AHEAD, TENANT_OFFSET

_READ_AHEAD_BYTES = 32 * 2**20
"""Frames wait compressed, so this holds a million or more small events."""
_MOST_LANES = 5000
"""Anyone can make up tenants' names, and each step looks at every lane."""
_FRAME_OVERHEAD_BYTES = 400
_COMPRESS_FROM_BYTES = 2048
_EVENT_BYTES = 160
"""The size of a small event or request in a frame."""

Decoder = Callable[[Frame, float], list[Input]]
"""Gets a frame, and a time after which all its content was written."""


@dataclass(slots=True)
class QueuedFrame:
    frame: Frame
    offset: int
    resume_at: int
    """Reading from here finds this frame whole, and every later one."""
    since: float = 0
    """The tenant's input from before this time is neither in this frame nor behind it."""
    is_compressed: bool = False

    @property
    def size_bytes(self) -> int:
        return len(self.frame.body) + _FRAME_OVERHEAD_BYTES


@dataclass(slots=True)
class _FrameLane:
    decode: Callable[[QueuedFrame], list[Input]]
    frames: deque[QueuedFrame] = field(default_factory=deque)

    @property
    def is_empty(self) -> bool:
        return not self.frames

    def take_turn(self, inputs: list[Input], events: float) -> float:
        weight = 0.0
        # The intake fills a batch to about one turn, and a second batch would double that.
        while self.frames and weight < events / 2:
            inputs += self.decode(queued := self.frames.popleft())
            weight += len(queued.frame.body) / _EVENT_BYTES
        return weight


class FrameLanes:
    """Requests use this as it is: they have no stored position, since gateways repeat them."""

    def __init__(self, inbox: Inbox, decode: Decoder) -> None:
        self._inbox = inbox
        self._decode = decode
        self._lanes: dict[str, _FrameLane] = {}
        self._size_bytes = 0
        self._was_served = asyncio.Event()
        inbox.backlogs.append(self)

    def add(self, tenant: str, queued: QueuedFrame) -> None:
        if (lane := self._lanes.get(tenant)) is None:
            lane = self._lanes[tenant] = _FrameLane(self._take)
            self._inbox.turns.join(lane)
            self._inbox.changed.set()
        elif len(body := queued.frame.body) >= _COMPRESS_FROM_BYTES:
            queued.frame, queued.is_compressed = queued.frame._replace(body=zlib.compress(body, 1)), True
        # Senders have watermarks of their own, so a later frame can hold earlier input.
        for earlier in reversed(lane.frames):
            if earlier.since <= queued.since:
                break
            earlier.since = queued.since
        lane.frames.append(queued)
        self._size_bytes += queued.size_bytes

    async def wait_for_space(self) -> None:
        while self._size_bytes >= _READ_AHEAD_BYTES or len(self._lanes) >= _MOST_LANES:
            self._was_served.clear()
            await self._was_served.wait()

    def after_turns(self) -> None:
        self._lanes = {tenant: lane for tenant, lane in self._lanes.items() if lane.frames}
        self._was_served.set()

    def applied_until(self) -> Iterator[tuple[str, float]]:
        return ((tenant, lane.frames[0].since) for tenant, lane in self._lanes.items())

    def lag_causes(self) -> Mapping[str, LagCause]:
        return {}

    def _take(self, queued: QueuedFrame) -> list[Input]:
        self._size_bytes -= queued.size_bytes
        if queued.is_compressed:
            queued.frame = queued.frame._replace(body=zlib.decompress(queued.frame.body))
        return self._decode(queued.frame, queued.since)


class JournalledLanes(FrameLanes):
    def __init__(self, inbox: Inbox, decode: Decoder, partition: Partition, unread: range) -> None:
        """`unread` runs from the offset at which reading resumes to the partition's end."""
        super().__init__(inbox, decode)
        self._partition = partition
        self._read = self._resume_at = unread.start
        self._read_ahead_key = Partition(partition.topic, READ_AHEAD)
        read_ahead = inbox.positions.get(self._read_ahead_key, 0)
        self._read_before = read_ahead if read_ahead <= unread.stop else 0
        """How far earlier leaders have read."""
        self._left_over = {
            key.topic.partition("/")[2]: offset
            for key, offset in inbox.positions.items()
            if key.number == TENANT_OFFSET
        }
        """By tenant, the offset from which their frames are neither applied nor queued again."""
        self._stored = dict(self._left_over)

    def add(self, tenant: str, queued: QueuedFrame) -> None:
        if queued.offset < self._read_before:
            if queued.offset < self._left_over.get(tenant, math.inf):
                return
            self._left_over[tenant] = queued.offset + 1
        super().add(tenant, queued)

    def advance(self, read: int, resume_at: int) -> None:
        """Every frame that ends before `read` has been added. An unfinished one begins at `resume_at`."""
        self._read, self._resume_at = read, resume_at
        if read >= self._read_before:
            self._left_over = {}

    def after_turns(self) -> None:
        super().after_turns()
        positions = self._inbox.positions
        heads = {tenant: lane.frames[0] for tenant, lane in self._lanes.items()}
        offsets = self._left_over | {tenant: head.offset for tenant, head in heads.items()}
        for tenant in self._stored.keys() - offsets.keys():
            del positions[self._key_of(tenant)]
        for tenant, offset in offsets.items() - self._stored.items():
            positions[self._key_of(tenant)] = offset
        self._stored = offsets
        resume_at = min([self._resume_at, *(head.resume_at for head in heads.values())])
        positions[self._partition] = resume_at
        if (read_ahead := max(self._read, self._read_before)) > resume_at:
            positions[self._read_ahead_key] = read_ahead
        else:
            positions.pop(self._read_ahead_key, None)

    def _key_of(self, tenant: str) -> Partition:
        return Partition(f"{self._partition.topic}/{tenant}", TENANT_OFFSET)
