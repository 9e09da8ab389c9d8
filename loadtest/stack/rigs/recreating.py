"""Deletes a topic and makes it again, as an operator might."""

from contextlib import suppress

from aiokafka.admin import AIOKafkaAdminClient

from sublet.controllers.framework.bus import Bus, BusError, Topic


async def recreate(bus: Bus, admin: AIOKafkaAdminClient, name: str) -> Topic:
    """Returns the topic as it was."""
    topic = (await bus.describe([name]))[name]
    await admin.delete_topics([name])
    # A broker may list the old one for a moment more, and then none is made.
    while (await bus.describe([name])).get(name, topic).identity == topic.identity:
        with suppress(BusError):
            await bus.create([topic])
    return topic
