"""Carries task events to the gateway in the background, so that the application never waits for Sublet."""

import asyncio
import logging
import os
import socket
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

# Here and not in the thread: a child that is forked in the middle of an import has half a module.
import aiohttp  # noqa: F401
from pydantic import BaseModel

from sublet.api import gateway
from sublet.api.events import CURED_BY_A_POOL, AnyTaskEvent, TaskFinished, TaskStarted, TaskSubmitted
from sublet.client.connection import Answer, Connection
from sublet.client.errors import RefusedError, SubletError
from sublet.client.options import Access

MOST_KEPT = 10_000
FLUSH_WITHIN_S = 5
POLICY_WAIT_S = 60
"""How long a process waits, once in its life, for its Tenant and Pools to be applied."""

_MOST_AT_ONCE = 200
_ASK_AGAIN_S = 1
_NOT_YET_APPLIED = {*CURED_BY_A_POOL, "UnknownTask"}
_PATHS = {TaskStarted: "/v1/tasks/started", TaskFinished: "/v1/tasks/finished"}

log = logging.getLogger("sublet.celery")


class Outbox:
    """Each process has a courier of its own, since a fork copies neither a thread nor a usable connection."""

    def __init__(self, access: Access) -> None:
        self._access: Access = {"patience": _ASK_AGAIN_S, **access}
        Connection(self._access)  # A bad address should fail now.
        # A child keeps its parent's too: collecting that one would close sockets that both have.
        self._couriers: dict[int, _Courier] = {}

    def put(self, event: AnyTaskEvent) -> None:
        if (pid := os.getpid()) not in self._couriers:
            new = _Courier(Connection(self._access))
            if self._couriers.setdefault(pid, new) is new:
                new.start()
        self._couriers[pid].put(event)

    def flush(self) -> None:
        if courier := self._couriers.get(os.getpid()):
            courier.flush()


class _Courier(threading.Thread):
    def __init__(self, connection: Connection) -> None:
        super().__init__(name="sublet", daemon=True)
        self._connection = connection
        self._changed = threading.Condition()
        # The oldest go first, since what comes later about a task makes up for them.
        self._waiting: deque[AnyTaskEvent] = deque(maxlen=MOST_KEPT)
        self._under_way: list[AnyTaskEvent] = []
        self._dropped = 0
        self._complaint = ""
        self._waits_until: float | None = None

    def put(self, event: AnyTaskEvent) -> None:
        with self._changed:
            self._dropped += len(self._waiting) == MOST_KEPT
            self._waiting.append(event)
            self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._under_way), FLUSH_WITHIN_S)
            if lost := self._dropped + len(self._waiting) + len(self._under_way):
                log.warning("Task events that did not reach Sublet: %d.", lost)

    def run(self) -> None:
        with asyncio.Runner(loop_factory=_Loop) as runner:
            while True:
                runner.run(self._deliver(self._take()))

    def _take(self) -> list[AnyTaskEvent]:
        with self._changed:
            if self._dropped:
                log.warning("Task events dropped while Sublet was away: %d.", self._dropped)
            self._under_way, self._dropped = [], 0
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting)
            self._under_way = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MOST_AT_ONCE))]
            return self._under_way

    async def _deliver(self, events: Sequence[AnyTaskEvent]) -> None:
        """Order matters only among the starts and finishes of one task."""
        submitted, by_task = [], defaultdict(list)
        for event in events:
            if isinstance(event, TaskSubmitted):
                submitted.append(event)
            else:
                by_task[event.task].append(event)
        if submitted:
            await self._submit(submitted)
        await asyncio.gather(*map(self._tell, by_task.values()))

    async def _submit(self, tasks: list[TaskSubmitted]) -> None:
        answer = await self._insist("/v1/tasks/batch", gateway.Batch(tasks=tasks), gateway.BatchStatus)
        early = []
        for task, status in zip(tasks, answer.tasks, strict=True) if answer else ():
            if status.outcome == "refused":
                self._complain(f"Sublet refuses a task. {status.message}")
                early += [task] if self._may_be_early(status.reason) else []
        if early:
            await asyncio.sleep(_ASK_AGAIN_S)
        for task in early:
            self.put(task)  # Behind the others, which may be for pools that are there.

    def _may_be_early(self, reason: str | None) -> bool:
        if reason not in _NOT_YET_APPLIED:
            return False
        self._waits_until = self._waits_until or time.monotonic() + POLICY_WAIT_S
        return time.monotonic() < self._waits_until

    async def _tell(self, events: Sequence[TaskStarted | TaskFinished]) -> None:
        for event in events:
            await self._insist(_PATHS[type(event)], event, gateway.TaskStatus)

    async def _insist(self, path: str, body: BaseModel, expected: type[Answer]) -> Answer | None:
        is_late = False
        while True:
            try:
                answer = await self._connection.call("POST", path, body, expected)
            except RefusedError as error:
                self._complain(f"Sublet refuses a task event. {error.message}")
                if not self._may_be_early(error.reason):
                    return None
                await asyncio.sleep(_ASK_AGAIN_S)
            except SubletError as error:
                self._complain(f"Task events are kept until Sublet answers. {error}")
                is_late = True
                await asyncio.sleep(_ASK_AGAIN_S)
            else:
                if is_late:
                    self._complaint = ""
                return answer

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            log.warning("%s", complaint)
        self._complaint = complaint


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, *arguments: Any, **options: Any) -> Any:
        """Asyncio would use a thread pool, and those take no work once the program has begun to exit."""
        return socket.getaddrinfo(*arguments, **options)
