"""The input offsets that a leader journals. An entry of the journal holds only those that have changed.

Facts that belong with the offsets are stored among them, as positions in imaginary partitions.
"""

from collections import UserDict
from collections.abc import Mapping

from sublet.controllers.framework.bus import Partition

TOPIC_ID = -1
"""The ID of the topic in which the offsets are valid."""
READ_AHEAD = -2
"""The offset before which all of a topic's frames are applied, except for tenants with a `TENANT_OFFSET`."""
TENANT_OFFSET = -3
"""Under `topic/tenant`, the offset from which that tenant's frames are not yet applied."""
OWN_SINCE_MS = -4
"""For a tenant's own topic that is being read, the time from which the shared topics do not speak for it."""

REMOVED = -1
"""The journal holds this for a position that is no more, until the next compaction."""


class Positions(UserDict[Partition, int]):
    def __init__(self, stored: Mapping[Partition, int]) -> None:
        self._changes: dict[Partition, int] = {}
        super().__init__({key: offset for key, offset in stored.items() if offset != REMOVED})

    def __setitem__(self, key: Partition, offset: int) -> None:
        if self.data.get(key) != offset:
            self.data[key] = self._changes[key] = offset

    def __delitem__(self, key: Partition) -> None:
        del self.data[key]
        self._changes[key] = REMOVED

    def take_changes(self) -> dict[Partition, int]:
        changes, self._changes = self._changes, {}
        return changes

    def is_recreated(self, topic: str, identity: int) -> bool:
        """Offsets cannot tell that a topic was recreated, once it has grown past them again."""
        return bool(identity) and self.get(Partition(topic, TOPIC_ID), identity) != identity

    def adopt(self, topic: str, identity: int) -> None:
        """Store the topic's ID. If it is another than before, start over in each partition."""
        if self.is_recreated(topic, identity):
            self.update({key: 0 for key in self if key.topic == topic and key.number != OWN_SINCE_MS})
        if identity:
            self[Partition(topic, TOPIC_ID)] = identity


class SteppedPositions:
    """The positions as of the controller's last step, while the inbox's move on."""

    def __init__(self) -> None:
        self.all: dict[Partition, int] = {}
        self._unjournalled: dict[Partition, int] = {}

    def advance(self, changes: Mapping[Partition, int]) -> None:
        self._unjournalled.update(changes)
        for key, offset in changes.items():
            if offset == REMOVED:
                self.all.pop(key, None)
            else:
                self.all[key] = offset

    def take_unjournalled(self) -> dict[Partition, int]:
        changes, self._unjournalled = self._unjournalled, {}
        return changes
