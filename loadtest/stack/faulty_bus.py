"""The memory bus, with what others may do to Kafka: open a transaction, or recreate a topic."""

from collections.abc import Callable
from functools import partial
from typing import cast

from sublet.adapters.bus.memory import MemoryBus, PartitionLog
from sublet.controllers.framework.bus import Outgoing, Partition, Topic


class TransactionalLog(PartitionLog):
    def __init__(self, topic: Topic, partition: Partition) -> None:
        super().__init__(topic, partition)
        self._uncommitted: set[int] = set()

    def begin_transaction(self, record: Outgoing, now: float) -> int:
        self._uncommitted.add(self.high_watermark)
        return self.append(record, now)

    def end_transaction(self, offset: int, commits: bool) -> None:
        """The transaction marker takes an offset, but readers get no record for it."""
        self._uncommitted.remove(offset)
        if not commits:
            del self._records[self._index(offset)]
        self._advance()

    def clear(self) -> None:
        self._records = []
        self.bounds = range(0)
        self.high_watermark = 0
        self._uncommitted.clear()
        for watcher in self.watchers:
            watcher.set()

    def _advance(self) -> None:
        """Readers stop at the first record of an open transaction."""
        super()._advance()
        self.bounds = range(self.bounds.start, min(self._uncommitted, default=self.high_watermark))


class FaultyBus(MemoryBus):
    def begin_transaction(self, record: Outgoing) -> Callable[[bool], None]:
        """Write a record in an open transaction. Call the result with `True` to commit, `False` to abort."""
        log = cast(TransactionalLog, self._log(self._choose_partition(record)))
        return partial(log.end_transaction, log.begin_transaction(record, self._clock()))

    def recreate(self, name: str) -> None:
        """Act as if someone had deleted the topic and created it again."""
        for number in range(self._topic(name).partitions):
            cast(TransactionalLog, self._logs[Partition(name, number)]).clear()

    def _new_log(self, topic: Topic, partition: Partition) -> PartitionLog:
        return TransactionalLog(topic, partition)
