"""Divides a shard's memory among its tenants: which tasks are refused, and which ended ones are forgotten.

Open tasks are never given up, so they are limited when they are submitted. Most of the memory is common, and
goes to whoever comes first. A reserve is divided equally among the shard's tenants, so that each can still
submit when others have taken all the rest. Ended tasks have whatever the open ones leave.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sublet.api.policy import Policy
from sublet.api.units import format_bytes
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.routing.slots import Route
from sublet.controllers.ledger.tasks.store import TaskStore

DEFAULT_MEMORY_LIMIT = 2**30
FORGOTTEN_PER_STEP = 1500
"""This is more than the tasks that one step's input can end, so that forgetting keeps up."""

# The part of a process's memory that is left for everything but tasks is the larger of these two.
_OVERHEAD_BYTES = 192 * 2**20
_OVERHEAD = 3 / 16
_LEAST_BYTES = 16 * 2**20
# Parts of a shard's memory.
_RESERVE = 3 / 52
_LEAST_FOR_ENDED = 1 / 26
_PROTECTED_ENDED = 1 / 4
"""Up to this much, a tenant's submissions are refused before they push out other tenants' results."""


class TenantUsage(NamedTuple):
    tenant: str
    open_bytes: int
    ended_bytes: int
    max_open_bytes: float


class MemoryBudget:
    def __init__(self, context: StepContext, tasks: TaskStore) -> None:
        self._context = context
        self._tasks = tasks
        self._tenants: list[str] = []
        """The Tenants of this shard."""
        self.has_surplus = False
        """Whether this step has left ended tasks that should be forgotten."""
        self.fit_into(DEFAULT_MEMORY_LIMIT)

    def fit_into(self, memory_limit: float) -> None:
        """After a failover, one process may lead every shard."""
        for_tasks = memory_limit - max(_OVERHEAD_BYTES, _OVERHEAD * memory_limit)
        self.shard_bytes = max(for_tasks, _LEAST_BYTES) / self._context.shard.of

    def follow_policy(self, policy: Policy) -> None:
        self._tenants = [name for name in policy.tenant_named if self._context.shard.has(name)]

    @property
    def assured_bytes(self) -> float:
        """Each tenant's part of the reserve."""
        return _RESERVE * self.shard_bytes / (len(self._tenants) or 1)

    def common_bytes(self, tenant: str) -> float:
        """The size of all the shard's open tasks at which this tenant is held to its part of the reserve."""
        ended, shard_bytes = self._tasks.ended_bytes, self.shard_bytes
        of_others = min(ended.total() - ended[tenant], _PROTECTED_ENDED * shard_bytes)
        return shard_bytes * (1 - _RESERVE) - max(of_others, _LEAST_FOR_ENDED * shard_bytes)

    def check(self, tenant: str, size: float) -> Route | None:
        """Refuse a task with a payload of this size if there is no room for it."""
        used, most = self._tasks.open_bytes, self._context.tenant_spec(tenant).max_open_bytes
        if used[tenant] + size >= most:
            message = (
                f"The open tasks of Tenant {tenant} are at its maxOpenBytes, {format_bytes(most)}. "
                "Submit the task again when some have ended, or raise that field."
            )
            return Route(None, "TooManyBytes", message)
        # A tenant within its part may submit a payload of any size.
        if used[tenant] < self.assured_bytes or used.total() + size < self.common_bytes(tenant):
            return None
        message = (
            f"The ledger's shard is at its limit of {format_bytes(self.shard_bytes)}, and Tenant {tenant} "
            "has used its own part. Submit the task again later, or raise Sublet's --memory-limit."
        )
        return Route(None, "LedgerFull", message)

    def allows_overdraft(self, tenant: str) -> bool:
        """A task that has already started counts until its tenant is past a limit by one more part."""
        used, overdraft = self._tasks.open_bytes, self.assured_bytes
        if used[tenant] >= self._context.tenant_spec(tenant).max_open_bytes + overdraft:
            return False
        return (
            used[tenant] < self.assured_bytes + overdraft
            or used.total() < self.common_bytes(tenant) + overdraft
        )

    def usage(self) -> Iterator[TenantUsage]:
        for tenant in self._tenants:
            most = self._context.tenant_spec(tenant).max_open_bytes
            yield TenantUsage(tenant, self._tasks.open_bytes[tenant], self._tasks.ended_bytes[tenant], most)

    @property
    def fullness(self) -> float:
        """How much of the common memory is taken. From 1 on, tenants are held to their parts."""
        return self._tasks.open_bytes.total() / self.common_bytes("")

    def forget_ended(self) -> None:
        """Forget the ended tasks that are too old or too many, and then those of the tenant that has most."""
        tasks, ended = self._tasks, self._tasks.ended_bytes
        left = FORGOTTEN_PER_STEP - tasks.forget_ended(self._context.now, FORGOTTEN_PER_STEP)
        room = max(self.shard_bytes - tasks.open_bytes.total(), _LEAST_FOR_ENDED * self.shard_bytes)
        excess = ended.total() - room
        while left and excess > 0:
            (tenant, size), *second = ended.most_common(2)
            # Going a little below the next tenant saves sorting them again for each task.
            until = max(size - excess, 0.99 * second[0][1] if second else 0)
            while left and ended[tenant] > until:
                tasks.forget_oldest(tenant)
                left -= 1
            excess -= size - ended[tenant]
        self.has_surplus = not left
