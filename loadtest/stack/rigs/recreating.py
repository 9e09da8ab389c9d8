"""Deletes a topic and creates it again, as an operator might."""

from contextlib import suppress

from aiokafka.admin import AIOKafkaAdminClient

from sublet.controllers.framework.bus import Bus, BusError, Topic


async def recreate(bus: Bus, admin: AIOKafkaAdminClient, name: str) -> Topic:
    """Return the topic's description from before the deletion."""
    topic = (await bus.describe([name]))[name]
    await admin.delete_topics([name])
    # A broker may list the old topic for a moment longer, and `create` then does nothing.
    while (await bus.describe([name])).get(name, topic).identity == topic.identity:
        with suppress(BusError):
            await bus.create([topic])
    return topic
