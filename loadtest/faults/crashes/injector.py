"""Applies a fault to a real process or topic for the length of a block, and then undoes it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass

from aiokafka.admin import NewPartitions
from aiokafka.errors import KafkaError

from loadtest.faults.crashes.schedule import API_SERVER, BROKER, GROWING, TOPIC, Fault
from loadtest.faults.crashes.supervisor import Supervisor
from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.process import Server
from loadtest.stack.rigs.topics import Topics
from loadtest.stack.servers.kafka import Kafka


@dataclass(frozen=True)
class CrashInjector:
    kafka: Kafka
    plane: ControlPlane
    supervisor: Supervisor
    topics: Topics

    def injected(self, fault: Fault) -> AbstractAsyncContextManager[None]:
        if fault.target == TOPIC:
            return self._grown(self.topics.topic(GROWING[fault.pick % len(GROWING)]))
        if fault.target == BROKER:
            brokers = [self.kafka.server, *self.kafka.peers]
            return _signalled(brokers[fault.pick % len(brokers)], fault)
        if fault.target == API_SERVER:
            return _signalled(self.plane.api_server, fault)
        return self._leader_signalled(fault)

    @asynccontextmanager
    async def _leader_signalled(self, fault: Fault) -> AsyncIterator[None]:
        supervisor, service = self.supervisor, fault.target

        def leaders() -> list[Server]:
            return [
                process for process in supervisor.leaders_of(service) if process.name not in supervisor.away
            ]

        await supervisor.until(lambda: bool(leaders()))
        leader = leaders()[fault.pick % len(leaders())]
        supervisor.away.add(leader.name)
        async with _signalled(leader, fault):
            yield
        supervisor.away.remove(leader.name)

    @asynccontextmanager
    async def _grown(self, topic: str) -> AsyncIterator[None]:
        while True:
            # Retry, because new partitions need all three brokers and one may be down.
            with suppress(KafkaError, OSError):
                async with self.topics.admin() as admin:
                    [found] = await admin.describe_topics([topic])
                    await admin.create_partitions({topic: NewPartitions(len(found["partitions"]) + 2)})
                break
            await asyncio.sleep(1)
        yield


@asynccontextmanager
async def _signalled(server: Server, fault: Fault) -> AsyncIterator[None]:
    inject, restore = (
        (server.kill, server.start) if fault.action == "SIGKILL" else (server.freeze, server.thaw)
    )
    await asyncio.to_thread(inject)
    try:
        yield
    finally:
        await asyncio.to_thread(restore)
