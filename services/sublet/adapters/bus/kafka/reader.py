"""Reads given partitions from given offsets, outside any group."""

import asyncio
from collections.abc import Mapping

from aiokafka import AIOKafkaConsumer, TopicPartition

from sublet.adapters.bus.kafka.admin import topics_of
from sublet.adapters.bus.kafka.errors import explained
from sublet.adapters.bus.kafka.internals import FetchBuffers
from sublet.adapters.bus.polls import Poll
from sublet.controllers.framework.bus import Partition, Record, RecordsLostError


class KafkaReader:
    def __init__(self, consumer: AIOKafkaConsumer, positions: Mapping[Partition, int]) -> None:
        self.positions = dict(positions)
        self._consumer = consumer
        self._partitions = {TopicPartition(*partition): partition for partition in positions}
        self._buffers = FetchBuffers(consumer, self._partitions)
        self._action = f"read {topics_of(positions)}"
        consumer.assign(list(self._partitions))
        self._seek()

    async def poll(self, timeout_s: float) -> list[Record]:
        # With records at hand or no time to wait, nothing else would let the fetching task run.
        await asyncio.sleep(0)
        clock, poll = asyncio.get_running_loop().time, Poll()
        deadline = clock() + timeout_s
        with explained(self._action):
            try:
                while True:
                    await self._buffers.wait(deadline - clock())
                    self._buffers.fill(poll)
                    # A fetch may hold only transaction markers.
                    if poll.records or clock() >= deadline:
                        break
            except Exception:
                # The consumer may have moved past records of one partition before it failed on another.
                self._seek()
                raise
            # A position that is known comes back without suspending, so no cancellation can land here.
            self.positions = {
                ours: await self._consumer.position(theirs) for theirs, ours in self._partitions.items()
            }
        return poll.records

    def _seek(self) -> None:
        for theirs, ours in self._partitions.items():
            if self.positions[ours] < 0:
                raise RecordsLostError(f"Could not {self._action}: no partition holds a negative offset.")
            self._consumer.seek(theirs, self.positions[ours])
