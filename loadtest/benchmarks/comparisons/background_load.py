"""A steady stream of events from a tenant whose workers are all busy with very short tasks."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from itertools import count, cycle

import orjson

from loadtest.stack.rigs.bulk_events import bulk_producer, produce
from loadtest.stack.rigs.topics import Json, Topics, cloud_event

_TICK_S = 0.02
_BACKLOG = 1000


class BackgroundLoad:
    """Each task waits behind a backlog, starts, and finishes when its worker gets the next task."""

    def __init__(self, topics: Topics, tenant: str, workers: Sequence[str]) -> None:
        self._topics = topics
        self._tenant = tenant
        self._workers = workers
        self.sent = 0
        """How many events Kafka has acknowledged."""

    async def run(self, rate: int) -> None:
        """Send this many events a second, until cancelled."""
        streams = {
            "task-submitted": self._events("task-submitted", ({} for _ in count())),
            "task-started": self._events("task-started", self._attempts()),
            "task-finished": self._events("task-finished", self._attempts(outcome="succeeded")),
        }
        async with bulk_producer(self._topics.servers) as producer:

            async def send(name: str, events: int) -> None:
                await produce(producer, self._topics.topic(name), streams[name], events)

            await send("task-submitted", _BACKLOG)
            await send("task-started", len(self._workers))
            began = time.monotonic()
            while True:
                await asyncio.sleep(_TICK_S - time.monotonic() % _TICK_S)
                # Count what is due from the elapsed time, so that the sender catches up after a slow moment.
                if (tasks := int((time.monotonic() - began) * rate - self.sent) // len(streams)) > 0:
                    await asyncio.gather(*(send(name, tasks) for name in streams))
                    self.sent += tasks * len(streams)

    def _attempts(self, **more: str) -> Iterator[Json]:
        return ({"worker": worker, "attempt": 1, **more} for worker in cycle(self._workers))

    def _events(self, name: str, details: Iterator[Json]) -> Iterator[bytes]:
        for number, more in enumerate(details):
            data = {"task": f"short-{number}", "tenant": self._tenant, **more}
            yield orjson.dumps(cloud_event(name, self._tenant, data))
