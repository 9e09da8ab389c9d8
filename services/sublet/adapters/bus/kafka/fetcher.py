"""Fetches from partitions that change from call to call, with an error for each partition that has one.

aiokafka's consumer cannot do that. One partition's error fails its whole poll, and a partition that is
resumed waits for the long poll in flight.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from aiokafka.errors import LeaderNotAvailableError, UnknownTopicOrPartitionError
from aiokafka.protocol.fetch import FetchRequest

from sublet.adapters.bus.kafka.admin import NO_LEADER, READ_COMMITTED
from sublet.adapters.bus.kafka.clients import FETCH_WAIT_S, SharedClient
from sublet.adapters.bus.kafka.errors import check, explained, within
from sublet.adapters.bus.kafka.large_batches import LargeBatches
from sublet.adapters.bus.kafka.metadata import leaders_of
from sublet.controllers.framework.bus import BusError, Fetched, Partition

_PARTITION_BYTES = 256 * 1024
_RESPONSE_BYTES = 2 * 2**20
"""A broker exceeds both for the first batch of its response, so that a larger batch is not stuck."""

_Answers = dict[Partition, Fetched | BusError]


class KafkaFetcher:
    def __init__(self, client: SharedClient, deadline_s: float) -> None:
        self._client = client
        self._deadline_s = deadline_s
        self._leaders: dict[Partition, int] = {}
        self._batches = LargeBatches()
        self._long_polls: dict[int, asyncio.Task[_Answers]] = {}
        """By broker. A request cannot be withdrawn, so one that is still in flight serves the next call."""

    def close(self) -> None:
        for task in self._long_polls.values():
            task.cancel()
        self._client.close()

    async def fetch(self, positions: Mapping[Partition, int], wait_s: float = 0) -> _Answers:
        answers = await self._find_leaders([each for each in positions if each not in self._leaders])
        led: defaultdict[int, dict[Partition, int]] = defaultdict(dict)
        for partition, offset in positions.items():
            if partition not in answers:
                led[self._leaders.get(partition, NO_LEADER)][partition] = offset
        if not wait_s:
            for each in await asyncio.gather(*(self._ask(broker, led[broker], 0) for broker in led)):
                answers |= each
            return answers
        for broker in led.keys() - self._long_polls.keys():
            request = self._ask(broker, led[broker], min(wait_s, FETCH_WAIT_S))
            self._long_polls[broker] = asyncio.create_task(request)
        if self._long_polls and not answers:
            await asyncio.wait(self._long_polls.values(), return_when=asyncio.FIRST_COMPLETED)
        for broker in [broker for broker, task in self._long_polls.items() if task.done()]:
            answers |= self._long_polls.pop(broker).result()
        return answers

    async def _find_leaders(self, partitions: list[Partition]) -> _Answers:
        """Return an error for each partition that has no leader."""
        if not partitions:
            return {}
        try:
            async with within(self._deadline_s, "find a topic's leaders"), self._client.use() as client:
                found = await leaders_of(client, {partition.topic for partition in partitions})
        except BusError as error:
            return dict.fromkeys(partitions, error)
        errors: _Answers = {}
        for partition in partitions:
            error_code, leaders = found[partition.topic]
            try:
                with explained(f"read {partition.topic}"):
                    check(error_code)
                    if partition.number not in leaders:
                        raise UnknownTopicOrPartitionError
                    if leaders[partition.number] == NO_LEADER:
                        raise LeaderNotAvailableError
                self._leaders[partition] = leaders[partition.number]
            except BusError as error:
                errors[partition] = error
        return errors

    async def _ask(self, broker: int, positions: Mapping[Partition, int], wait_s: float) -> _Answers:
        topics = [
            (topic, [(partition.number, positions[partition], _PARTITION_BYTES) for partition in partitions])
            for topic, partitions in groupby(positions, key=lambda partition: partition.topic)
        ]
        request = FetchRequest(round(wait_s * 1000), 1, _RESPONSE_BYTES, READ_COMMITTED, topics)
        answers: _Answers = {}
        try:
            async with within(self._deadline_s, f"fetch from broker {broker}"), self._client.use() as client:
                response = await client.send(broker, request)
        except BusError as error:
            answers = dict.fromkeys(positions, error)
        else:
            for topic, parts in response.topics:
                for number, *part in parts:
                    partition = Partition(topic, number)
                    answers[partition] = self._answer(
                        partition, positions[partition], response.API_VERSION, part
                    )
                    if wait_s:
                        # The rest of a backlog is not fetched by long polls.
                        self._batches.drop(partition)
                    if part[-1]:
                        await asyncio.sleep(0)
        for partition, answer in answers.items():
            if isinstance(answer, BusError):
                self._leaders.pop(partition, None)
        return answers

    def _answer(self, partition: Partition, offset: int, version: int, part: list[Any]) -> Fetched | BusError:
        error_code, high_watermark, last_stable, *_, data = part
        if not (error_code or data):
            return Fetched([], range(offset, offset), last_stable, high_watermark)
        try:
            with explained(f"read {partition.topic}"):
                check(error_code)
                # Version 11 put the preferred replica between the aborted transactions and the records.
                aborted = part[-3 if version >= 11 else -2]
                return Fetched(
                    *self._batches.unpack(partition, offset, data, aborted), last_stable, high_watermark
                )
        except BusError as error:
            return error
