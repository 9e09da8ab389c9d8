"""What a noisy tenant does. Each flood is sent from a process of its own, so that it skews no timing."""

import asyncio
import math
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

import aiohttp
import orjson

from loadtest.stack.rigs.bulk_events import bulk_producer, poison, produce, submissions
from loadtest.stack.rigs.topics import cloud_event
from loadtest.stack.servers.sublet import SUBLET
from sublet.api.events import LARGEST_PAYLOAD_BYTES
from sublet.api.gateway import LARGEST_BATCH, LARGEST_BODY_BYTES

_TICK_S = 0.1
_CONNECTIONS = 16
_AFTER_REFUSAL_S = 5
_JOB = "large"
_LARGE_EVENT_BYTES = 900_000


class Target(NamedTuple):
    tenant: str
    servers: str
    topic: str
    gateway: str
    token_file: Path


class Counts(NamedTuple):
    """What Sublet must account for after a flood."""

    tasks: int = 0
    """Tasks that must either be open or have a `task-ended`."""
    dead_letters: int = 0


Send = Callable[[Target], Awaitable[Counts]]


@dataclass(frozen=True)
class Flood:
    title: str
    way: Literal["own topic", "shared topics", "gateway"]
    send: Send
    prepare: Send | None = None
    """What the tenant has done before the timing starts."""
    reclaim_every_s: float = 0.5
    ends_all_tasks: bool = False
    restart_after: bool = False


def run(send: Send, target: Target) -> Counts:
    async def sent() -> Counts:
        return await send(target)

    return asyncio.run(sent())


async def _tasks_at_once(tasks: int, target: Target) -> Counts:
    async with bulk_producer(target.servers) as producer:
        await produce(producer, target.topic, submissions([target.tenant]), tasks)
    return Counts(tasks)


async def _unreadable_records(records: int, target: Target) -> Counts:
    async with bulk_producer(target.servers) as producer:
        await produce(producer, target.topic, poison(), records)
    return Counts(dead_letters=records)


async def _steady_tasks(rate: int, duration_s: float, target: Target) -> Counts:
    values, ticks, at_once = submissions([target.tenant]), round(duration_s / _TICK_S), round(rate * _TICK_S)
    async with bulk_producer(target.servers) as producer:
        began = time.monotonic()
        for tick in range(ticks):
            await asyncio.sleep(began + tick * _TICK_S - time.monotonic())
            await produce(producer, target.topic, values, at_once)
    return Counts(ticks * at_once)


async def _large_events(events: int, target: Target) -> Counts:
    """Half of the payloads are many small rows, and half are many deeply nested lists."""
    shapes = [b'{"a":1,"b":[2]}', b"[" * 50 + b"]" * 50]
    payloads = [b"[%b]" % b",".join([each] * (_LARGE_EVENT_BYTES // (len(each) + 1))) for each in shapes]
    async with bulk_producer(target.servers) as producer:
        receipts = []
        for number in range(events):
            data = {"task": f"large-{number}", "tenant": target.tenant}
            payload = orjson.Fragment(payloads[number % len(payloads)])
            event = cloud_event("task-submitted", "flood", data | {"payload": payload})
            receipts.append(await producer.send(target.topic, orjson.dumps(event)))
        await asyncio.gather(*receipts)
    return Counts(events)


async def _through_gateway(
    target: Target, *, payload: str | None = None, tasks: int | None = None, duration_s: float = math.inf
) -> Counts:
    """Submit the largest batches on many connections, and stop soon after the first task is refused.

    After a 429, this waits for less time than it is asked to.
    """
    size = LARGEST_BATCH if payload is None else LARGEST_BODY_BYTES // (len(payload) + 200)
    firsts: Iterator[int] = count(0, size) if tasks is None else iter(range(0, tasks, size))
    stop_at, answered = time.monotonic() + duration_s, 0
    headers = {"Authorization": f"Bearer {target.token_file.read_text()}", "Content-Type": "application/json"}

    async def submit(session: aiohttp.ClientSession) -> None:
        nonlocal answered, stop_at
        for first in firsts:
            numbers = range(first, min(first + size, tasks or first + size))
            fields = {"tenant": target.tenant, "job": _JOB, "payload": payload}
            body = orjson.dumps({"tasks": [{"task": f"task-{number}", **fields} for number in numbers]})
            while True:
                if time.monotonic() > stop_at:
                    return
                async with session.post(f"{target.gateway}/v1/tasks/batch", data=body) as response:
                    answer = await response.read()
                if response.status != 429:
                    break
                await asyncio.sleep(_TICK_S)
            if response.status != 200:
                raise RuntimeError(f"The gateway answered {response.status}: {answer.decode()}")
            answered += len(statuses := orjson.loads(answer)["tasks"])
            if statuses[-1].get("outcome") == "refused":
                stop_at = min(stop_at, time.monotonic() + _AFTER_REFUSAL_S)

    async with aiohttp.ClientSession(headers=headers) as session:
        await asyncio.gather(*(submit(session) for _ in range(_CONNECTIONS)))
    return Counts(answered)


async def _cancel_job(tasks: int, target: Target) -> Counts:
    flags = f"--tenant={target.tenant}", f"--gateway={target.gateway}", f"--token-file={target.token_file}"
    command = [*SUBLET, "cancel", f"--job={_JOB}", *flags]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    if done.returncode or f"Cancelled {tasks:,} tasks" not in done.stdout + done.stderr:
        raise RuntimeError(f"Cancelling {tasks:,} tasks gave: {done.stdout}{done.stderr}")
    return Counts()


def floods(scale: float, rate: int) -> dict[str, Flood]:
    """Return the floods by name, with their sizes and durations multiplied by `scale`."""
    burst, unreadable, job, large = (round(size * scale) for size in (350_000, 50_000, 300_000, 60))
    minute_s, largest = 60 * scale, "x" * (LARGEST_PAYLOAD_BYTES - len('""'))
    return {
        "own-burst": Flood(f"{burst:,} tasks at once", "own topic", partial(_tasks_at_once, burst)),
        "own-unreadable": Flood(
            f"{unreadable:,} unreadable records", "own topic", partial(_unreadable_records, unreadable)
        ),
        "own-steady": Flood(
            f"{rate:,} tasks a second for {minute_s:g} s",
            "own topic",
            partial(_steady_tasks, rate, minute_s),
            reclaim_every_s=1,
        ),
        "gateway-tasks": Flood(
            f"As many tasks as it can for {minute_s / 2:g} s",
            "gateway",
            partial(_through_gateway, duration_s=minute_s / 2),
        ),
        "gateway-cancel": Flood(
            f"`cancel --job` of {job:,}",
            "gateway",
            partial(_cancel_job, job),
            prepare=partial(_through_gateway, tasks=job),
            ends_all_tasks=True,
        ),
        "gateway-payloads": Flood(
            "The largest payloads, until it is refused",
            "gateway",
            partial(_through_gateway, payload=largest),
            reclaim_every_s=2,
            restart_after=True,
        ),
        "shared-large": Flood(f"{large} events of 900 kB", "shared topics", partial(_large_events, large)),
        "shared-burst": Flood(f"{burst:,} tasks at once", "shared topics", partial(_tasks_at_once, burst)),
    }
