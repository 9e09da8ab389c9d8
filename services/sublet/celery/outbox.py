"""Sends task events to the gateway in the background, so that the application never waits for Sublet."""

import asyncio
import logging
import os
import socket
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

# Import this here and not in the thread: a child that is forked during an import gets half a module.
import aiohttp  # noqa: F401
from pydantic import BaseModel

from sublet.api import gateway
from sublet.api.events import CURED_BY_A_POOL, AnyTaskEvent, TaskFinished, TaskStarted, TaskSubmitted
from sublet.client.connection import Answer, Connection
from sublet.client.errors import RefusedError, SubletError
from sublet.client.options import Access

MAX_BUFFERED = 10_000
FLUSH_WITHIN_S = 5
POLICY_WAIT_S = 60
"""How long a process waits, once in its life, for its Tenant and Pools to be applied."""

_MAX_BATCH = 200
_RETRY_AFTER_S = 1
_NOT_YET_APPLIED = {*CURED_BY_A_POOL, "UnknownTask"}
_PATHS = {TaskStarted: "/v1/tasks/started", TaskFinished: "/v1/tasks/finished"}

log = logging.getLogger("sublet.celery")


class TaskEventOutbox:
    """Starts a sender in each process, since a fork copies neither a thread nor a usable connection."""

    def __init__(self, access: Access) -> None:
        self._access: Access = {"patience": _RETRY_AFTER_S, **access}
        Connection(self._access)  # A bad address should fail now.
        # A child keeps its parent's sender too, since collecting it would close sockets that they share.
        self._senders: dict[int, _Sender] = {}

    def put(self, event: AnyTaskEvent) -> None:
        if (pid := os.getpid()) not in self._senders:
            new = _Sender(Connection(self._access))
            if self._senders.setdefault(pid, new) is new:
                new.start()
        self._senders[pid].put(event)

    def flush(self) -> None:
        if sender := self._senders.get(os.getpid()):
            sender.flush()


class _Sender(threading.Thread):
    def __init__(self, connection: Connection) -> None:
        super().__init__(name="sublet", daemon=True)
        self._connection = connection
        self._changed = threading.Condition()
        # When the buffer is full the oldest are dropped, since a task's later events make up for them.
        self._waiting: deque[AnyTaskEvent] = deque(maxlen=MAX_BUFFERED)
        self._in_flight: list[AnyTaskEvent] = []
        self._dropped = 0
        self._last_warning = ""
        self._waits_until: float | None = None

    def put(self, event: AnyTaskEvent) -> None:
        with self._changed:
            self._dropped += len(self._waiting) == MAX_BUFFERED
            self._waiting.append(event)
            self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._in_flight), FLUSH_WITHIN_S)
            if lost := self._dropped + len(self._waiting) + len(self._in_flight):
                log.warning("Task events that did not reach Sublet: %d.", lost)

    def run(self) -> None:
        with asyncio.Runner(loop_factory=_Loop) as runner:
            while True:
                runner.run(self._deliver(self._take()))

    def _take(self) -> list[AnyTaskEvent]:
        with self._changed:
            if self._dropped:
                log.warning("Task events dropped while Sublet was away: %d.", self._dropped)
            self._in_flight = []
            self._dropped = 0
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._waiting)
            self._in_flight = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_BATCH))]
            return self._in_flight

    async def _deliver(self, events: Sequence[AnyTaskEvent]) -> None:
        """Order matters only among the starts and finishes of one task."""
        submitted = []
        by_task = defaultdict(list)
        for event in events:
            if isinstance(event, TaskSubmitted):
                submitted.append(event)
            else:
                by_task[event.task].append(event)
        if submitted:
            await self._submit(submitted)
        await asyncio.gather(*map(self._send_in_order, by_task.values()))

    async def _submit(self, tasks: list[TaskSubmitted]) -> None:
        answer = await self._post("/v1/tasks/batch", gateway.Batch(tasks=tasks), gateway.BatchStatus)
        to_retry = []
        for task, status in zip(tasks, answer.tasks, strict=True) if answer else ():
            if status.outcome == "refused":
                self._warn_once(f"Sublet refuses a task. {status.message} ({status.reason})")
                to_retry += [task] if self._may_await_policy(status.reason) else []
        if to_retry:
            await asyncio.sleep(_RETRY_AFTER_S)
        for task in to_retry:
            # It goes behind the others, whose pools may already exist.
            self.put(task)

    def _may_await_policy(self, reason: str | None) -> bool:
        if reason not in _NOT_YET_APPLIED:
            return False
        self._waits_until = self._waits_until or time.monotonic() + POLICY_WAIT_S
        return time.monotonic() < self._waits_until

    async def _send_in_order(self, events: Sequence[TaskStarted | TaskFinished]) -> None:
        for event in events:
            await self._post(_PATHS[type(event)], event, gateway.TaskStatus)

    async def _post(self, path: str, body: BaseModel, expected: type[Answer]) -> Answer | None:
        was_unavailable = False
        while True:
            try:
                answer = await self._connection.call("POST", path, body, expected)
            except RefusedError as error:
                self._warn_once(f"Sublet refuses a task event. {error.message}")
                if not self._may_await_policy(error.reason):
                    return None
                await asyncio.sleep(_RETRY_AFTER_S)
            except SubletError as error:
                self._warn_once(f"Task events are kept until Sublet answers. {error}")
                was_unavailable = True
                await asyncio.sleep(max(_RETRY_AFTER_S, error.retry_after))
            else:
                if was_unavailable:
                    self._last_warning = ""
                return answer

    def _warn_once(self, message: str) -> None:
        if message != self._last_warning:
            log.warning("%s", message)
        self._last_warning = message


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, *arguments: Any, **options: Any) -> Any:
        """Resolve in this thread. Asyncio would use a pool, which takes no work while the program exits."""
        return socket.getaddrinfo(*arguments, **options)
