"""What every part of the ledger reads and writes during a step: the cache, the time and the outputs."""

from sublet.api.envelope import Cause
from sublet.api.events import Event
from sublet.api.policy import TenantSpec
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.controller import Emit, Now, OperatorWarning, Output, Shard
from sublet.controllers.framework.keys import tenant_of
from sublet.controllers.framework.messages.requests import Replies
from sublet.controllers.ledger.chores import ChoreTurns
from sublet.controllers.ledger.replies import ReplyQueue

_DEFAULT_TENANT = TenantSpec()


class StepContext:
    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.cache = Cache()
        self.now = Now(0, 0)
        self.turns = ChoreTurns()
        self.is_first_step = True
        self.outputs: list[Output] = []
        self.replies = ReplyQueue()

    def tenant_spec(self, key: str) -> TenantSpec:
        """The settings of the tenant that owns a task, worker or pool, or the defaults if it is gone."""
        tenant = self.cache.policy.tenant_named.get(tenant_of(key))
        return tenant.spec if tenant else _DEFAULT_TENANT

    def watermark_of(self, key: str) -> float:
        """The watermark of the tenant that owns a task, worker or pool."""
        return self.now.watermark_of(tenant_of(key))

    def uses_sublets_queue(self, key: str) -> bool:
        return self.cache.policy.uses_sublets_queue(tenant_of(key))

    def concurrency_of(self, worker: str) -> int:
        """The `worker.concurrency` of the worker's pool, or 0 for an unknown worker."""
        worker_pod = self.cache.worker_pods.get(worker)
        pool = self.cache.policy.pool_keyed.get(worker_pod.pool) if worker_pod else None
        return pool.spec.worker.concurrency if pool else 0

    def emit(self, event: Event, cause: Cause) -> None:
        self.outputs.append(Emit(event, cause))

    def warn(self, reason: str, message: str) -> None:
        self.outputs.append(OperatorWarning(reason, message))

    def take_outputs(self) -> list[Output]:
        outputs, self.outputs = self.outputs, []
        if self.replies or self.is_first_step:
            outputs.append(Replies(self.replies.take(), self.shard.number if self.is_first_step else None))
        self.is_first_step = False
        return outputs
