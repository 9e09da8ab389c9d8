"""A stand-in for an application with its own queue. It imports nothing of Sublet.

It hands each task to a ready worker that has no notice, and a task runs until `finish` is called for it.
"""

import asyncio
import json
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from loadtest.stack.rigs.topics import Json, Topics, cloud_event, name_of, seconds


@dataclass
class Task:
    name: str
    attempt: int = 0


class Application:
    def __init__(self, tenant: str, topics: Topics, *, own_topic: bool = False) -> None:
        self.tenant = tenant
        self.waiting: deque[Task] = deque()
        self.running: dict[str, Task] = {}
        """The task that each busy worker runs."""
        self.noticed: set[str] = set()
        self.interrupted: list[Task] = []
        self.succeeded: list[Task] = []
        self.cut_short: list[str] = []
        """The names of the workers whose tasks were interrupted."""
        self.start_published_at: dict[str, float] = {}
        """By worker, when Kafka acknowledged its latest `task-started`."""
        self._topics = topics
        self._own_topic = own_topic
        self._latest: dict[tuple[str, str], float] = {}
        self._ready: set[str] = set()
        self._numbers = count(1)
        self._unsent: asyncio.Queue[Json] = asyncio.Queue()

    async def run(self) -> None:
        """Follow Sublet's events and publish the application's, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send())
            async for event in self._topics.read(["worker-changed", "notice"]):
                if event["data"]["tenant"] == self.tenant and self._is_latest(event):
                    self._on_worker_change(event["data"])

    def topic_of(self, event: str) -> str:
        return self._topics.topic(f"tenant.{self.tenant}" if self._own_topic else event)

    def submit(self, tasks: int, priority: int = 0, **attributes: str) -> list[Json]:
        """Queue new tasks, and return their events. Keywords are CloudEvent attributes (`traceparent`)."""
        new = [Task(f"task-{next(self._numbers)}") for _ in range(tasks)]
        events = [self._publish("task-submitted", task, {"priority": priority}, **attributes) for task in new]
        self.waiting += new
        self._dispatch()
        return events

    def finish(self, workers: Iterable[str]) -> None:
        for worker in list(workers):
            self.succeeded.append(self._end(worker, "succeeded"))
        self._dispatch()

    async def flush(self) -> None:
        """Return once Kafka has all its events so far."""
        await self._unsent.join()

    def _is_latest(self, event: Json) -> bool:
        """Filter out old events. A new leader may repeat one, and a new partition may overtake an old one."""
        subject, published_at = (name_of(event), event["data"]["worker"]), seconds(event["time"])
        self._latest[subject] = max(published_at, self._latest.get(subject, 0))
        return published_at == self._latest[subject]

    def _on_worker_change(self, change: Json) -> None:
        worker = change["worker"]
        match change["state"]:
            case "served":
                self.noticed.add(worker)
            case "withdrawn":
                self.noticed.discard(worker)
            case "ready":
                self._ready.add(worker)
            case state:
                self._ready.discard(worker)
                if worker in self.running and (state == "gone" or change["reason"] == "Terminating"):
                    self.interrupted.append(task := self._end(worker, "evicted"))
                    self.cut_short.append(worker)
                    self.waiting.appendleft(task)
        self._dispatch()

    def _dispatch(self) -> None:
        for worker in sorted(self._ready - self.noticed - self.running.keys())[: len(self.waiting)]:
            task = self.running[worker] = self.waiting.popleft()
            task.attempt += 1
            self._publish("task-started", task, {"worker": worker, "attempt": task.attempt})

    def _end(self, worker: str, outcome: str) -> Task:
        task = self.running.pop(worker)
        self._publish("task-finished", task, {"worker": worker, "attempt": task.attempt, "outcome": outcome})
        return task

    def _publish(self, name: str, task: Task, data: Json, **attributes: str) -> Json:
        event = cloud_event(
            name, self.tenant, {"task": task.name, "tenant": self.tenant, **data}, **attributes
        )
        self._unsent.put_nowait(event)
        return event

    async def _send(self) -> None:
        async with self._topics.producer() as producer:
            while True:
                events = [await self._unsent.get()]
                events += [self._unsent.get_nowait() for _ in range(self._unsent.qsize())]
                # The records have no key, so they spread over the partitions and Sublet reads them out of
                # order.
                receipts = [
                    await producer.send(self.topic_of(name_of(event)), json.dumps(event).encode())
                    for event in events
                ]
                await asyncio.gather(*receipts)
                for event in events:
                    if name_of(event) == "task-started":
                        self.start_published_at[event["data"]["worker"]] = time.time()
                    self._unsent.task_done()
