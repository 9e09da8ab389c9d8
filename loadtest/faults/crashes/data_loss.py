"""Destroys Kafka records during a grace period. Sublet must report the loss, and remove no worker."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from loadtest.stack.kubernetes.control_plane import ControlPlane
from loadtest.stack.process import Server
from loadtest.stack.rigs.installation import SERVICES, Layout
from loadtest.stack.rigs.recreating import recreate
from loadtest.stack.rigs.rig import Rig, running_rig
from loadtest.stack.rigs.topics import seconds
from loadtest.stack.servers.kafka import Kafka
from loadtest.stack.waiting import StalledError
from sublet.adapters.bus.kafka import KafkaBus, KafkaSettings

Damage = Callable[[Rig, Server], Awaitable[None]]

_LAYOUT = Layout({"app-a": 2, "app-b": 2}, grace_s=10, processes=[SERVICES])
_TOPIC = "task-submitted"
_WATCHED_FOR_S = 5
_REGROWN_TO = 20
"""The records written to each new partition, which is more than the whole old topic had."""


async def _recreate(rig: Rig, process: Server, records: int = 0) -> None:
    """Recreate the topic while Sublet is frozen, so that it fetches from its old offset when it thaws."""
    name = rig.topics.topic(_TOPIC)
    process.freeze()
    async with KafkaBus(KafkaSettings(rig.topics.servers)) as bus, rig.topics.admin() as admin:
        topic = await recreate(bus, admin, name)
    async with rig.topics.producer() as producer:
        for partition in range(topic.partitions):
            for _ in range(records):
                await producer.send_and_wait(name, _task("repeated"), partition=partition)
    process.thaw()


async def _regrow(rig: Rig, process: Server) -> None:
    await _recreate(rig, process, _REGROWN_TO)


async def _drop_oldest(rig: Rig, process: Server) -> None:
    """Delete an unread record of one partition, so that the intake's other shard has lost nothing."""
    name = rig.topics.topic(_TOPIC)
    process.kill()
    async with rig.topics.producer() as producer, rig.topics.admin() as admin:
        await producer.send_and_wait(name, _task("lost"), partition=0)
        kept = await producer.send_and_wait(name, _task("kept"), partition=0)
        await admin.delete_records({TopicPartition(name, 0): RecordsToDelete(kept.offset)})
    process.start()


def _task(name: str) -> bytes:
    return json.dumps({"task": name, "tenant": "app-a"}).encode()


DAMAGES: Mapping[str, Damage] = {
    "A topic is recreated": _recreate,
    "A topic is recreated, and grows past the old offset": _regrow,
    "A topic loses its oldest unread record": _drop_oldest,
}


async def try_loss(kafka: Kafka, plane: ControlPlane, directory: Path, damage: Damage) -> tuple[bool, str]:
    """Return whether Sublet behaved correctly, and either its log line or what went wrong."""
    async with running_rig(kafka, plane, _LAYOUT, directory) as rig:
        try:
            return await _run(rig, damage)
        except StalledError as stall:
            return False, str(stall)


async def _run(rig: Rig, damage: Damage) -> tuple[bool, str]:
    (a, b), process, recorder = rig.applications.values(), rig.installation.processes["intake"], rig.recorder
    a.submit(4)
    await rig.until_busy({"app-a": 4})
    await rig.until_all_is_read()
    b.submit(2)
    await rig.until("two have notice", lambda: len(a.noticed) == 2)
    before = len(process.log.read_text())

    def line_with(text: str) -> str:
        return next((line for line in process.log.read_text()[before:].splitlines() if text in line), "")

    await damage(rig, process)
    logged = await rig.until("Sublet says so", lambda: line_with(f"gone from {rig.topics.topic(_TOPIC)}"))
    # One worker is now due to be removed, and the other to be evicted.
    a.finish([min(a.noticed)])
    due_at = max(time.time(), *(seconds(notice["data"]["deadline"]) for notice in recorder.notices("served")))
    await asyncio.sleep(due_at + _WATCHED_FOR_S - time.time())
    if moved := recorder.chosen() | recorder.ended():
        return False, f"Sublet removed or evicted {len(moved)} workers, with records gone."

    process.command = [*process.command, "--skip-lost-records"]
    process.restart()
    await rig.until_busy({"app-a": 2, "app-b": 2})
    return True, logged[logged.index("Records are gone") :]
