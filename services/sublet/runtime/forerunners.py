"""An empty journal is a first start, unless the shard has left words elsewhere. Then it was made anew."""

from sublet.controllers.framework.bus import Bus, BusError, Partition
from sublet.controllers.wiring import Service, listeners_of
from sublet.runtime.framing import Unpacker
from sublet.runtime.topics import Topics

_PATIENCE_S = 10


async def has_spoken(bus: Bus, topics: Topics, service: Service, sender: str) -> bool:
    places = [topics.asks, *([topics.reports(service.name)] if listeners_of(service) else [])]
    bounds = await bus.bounds([Partition(topic, 0) for topic in places])
    if not (written := {partition: offsets for partition, offsets in bounds.items() if offsets}):
        return False
    unpacker = Unpacker()
    async with bus.read({partition: offsets.start for partition, offsets in written.items()}) as reader:
        while any(reader.positions[partition] < offsets.stop for partition, offsets in written.items()):
            if not (records := await reader.poll(_PATIENCE_S)):
                raise BusError(f"Reading {' and '.join(places)} stalled.")
            if any(frame and frame.sender == sender for frame in map(unpacker.add, records)):
                return True
    return False
