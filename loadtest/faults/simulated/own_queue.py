"""The workers of a tenant with `queue: sublet`. They call the ledger the way that a gateway does."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

from loadtest.faults.simulated.applications import Applications, Task
from loadtest.stack.virtual_time import clock
from sublet.api.gateway import Lease, Refusal
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.messages.requests import (
    ClaimTask,
    FinishAttempt,
    RenewLease,
    ReplyBody,
    RequestBody,
)
from sublet.servers.gateway.ledger_client import LedgerClient
from sublet.servers.gateway.refusals import RefusalError

_WAIT_S, _RENEW_EVERY_S = 5, 3


class OwnQueue:
    def __init__(self, tenant: str, ledger: LedgerClient, applications: Applications) -> None:
        self._tenant = tenant
        self._ledger = ledger
        self._applications = applications
        self._slots: dict[tuple[str, int], asyncio.Task[None]] = {}

    def follow(self, alive: Mapping[str, Pod], tasks: asyncio.TaskGroup) -> None:
        for slot in [slot for slot in self._slots if slot[0] not in alive]:
            self._slots.pop(slot).cancel()
        for worker in (name for name, pod in alive.items() if pod.deployment == self._tenant):
            for number in range(self._applications.concurrency[self._tenant]):
                if (worker, number) not in self._slots:
                    self._slots[worker, number] = tasks.create_task(self._serve(worker, number))

    async def _serve(self, worker: str, slot: int) -> None:
        for number in count():
            take = ClaimTask(worker, f"{worker}-{slot}-{number}", _WAIT_S)
            while not isinstance(lease := await self._ledger.long_poll(self._tenant, take, None), Lease):  # noqa: ASYNC110
                await asyncio.sleep(1)
            if await self._run(self._applications.named(lease.task), worker, lease.attempt):
                await self._ask(FinishAttempt(worker, lease.task, lease.attempt, "succeeded"))

    async def _run(self, task: Task, worker: str, attempt: int) -> bool:
        """Run a task, and return whether the worker kept its lease to the end."""
        task.worker, task.ends_at = worker, clock() + task.duration_s
        try:
            while clock() < task.ends_at or self._applications.pace == "stalled":
                await asyncio.sleep(_RENEW_EVERY_S)
                if isinstance(await self._ask(RenewLease(worker, task.name, attempt)), Refusal):
                    return False
            return True
        finally:
            if task.worker == worker:
                task.worker = None

    async def _ask(self, question: RequestBody) -> ReplyBody:
        while True:
            with suppress(RefusalError):
                return await self._ledger.call(self._tenant, question, None)
