"""Reads given partitions from given offsets, outside any group."""

import asyncio
from collections.abc import Mapping

from aiokafka import AIOKafkaConsumer, TopicPartition

from sublet.adapters.bus.kafka.admin import topics_of
from sublet.adapters.bus.kafka.errors import explained
from sublet.controllers.framework.bus import Partition, Record, RecordsLostError

_MAX_POLL_RECORDS = 5000
"""This bounds the size of one step. A single fetch can hold half a million small records."""


class KafkaReader:
    def __init__(self, consumer: AIOKafkaConsumer, positions: Mapping[Partition, int]) -> None:
        self.positions = dict(positions)
        self._consumer = consumer
        self._partitions = {TopicPartition(*partition): partition for partition in positions}
        self._action = f"read {topics_of(positions)}"
        consumer.assign(list(self._partitions))
        self._seek()

    async def poll(self, timeout_s: float) -> list[Record]:
        # With records at hand or no time to wait, `getmany` would never let the fetching task run.
        await asyncio.sleep(0)
        with explained(self._action):
            try:
                batches = await self._consumer.getmany(
                    timeout_ms=max(timeout_s, 0) * 1000, max_records=_MAX_POLL_RECORDS
                )
            except Exception:
                # The consumer may have moved past records of one partition before it failed on another.
                self._seek()
                raise
            # A position that is known comes back without suspending, so no cancellation can land here.
            self.positions = {
                ours: await self._consumer.position(theirs) for theirs, ours in self._partitions.items()
            }
        return [
            Record(
                self._partitions[partition],
                record.offset,
                record.timestamp / 1000,
                record.value or b"",
                record.headers and tuple((name, value or b"") for name, value in record.headers),
            )
            for partition, records in batches.items()
            for record in records
        ]

    def _seek(self) -> None:
        for theirs, ours in self._partitions.items():
            if self.positions[ours] < 0:
                raise RecordsLostError(f"Could not {self._action}: no partition holds a negative offset.")
            self._consumer.seek(theirs, self.positions[ours])
