"""The state that the parts of the ledger share, and the base class that gives each part access to it."""

from sublet.controllers.framework.controller import Shard
from sublet.controllers.framework.store import Store
from sublet.controllers.ledger.backends import Backends
from sublet.controllers.ledger.context import StepContext
from sublet.controllers.ledger.routing.router import PoolRouter
from sublet.controllers.ledger.tasks.lifecycle import TaskLifecycle
from sublet.controllers.ledger.tasks.store import TaskStore
from sublet.controllers.ledger.workers import WorkerStore


class LedgerState:
    def __init__(self, store: Store, shard: Shard) -> None:
        self.store = store
        self.context = StepContext(shard)
        self.tasks = TaskStore(store)
        self.workers = WorkerStore(store, self.context, self.tasks)
        self.router = PoolRouter(store, self.context)
        self.lifecycle = TaskLifecycle(self.context, self.tasks, self.router)
        self.backends = Backends(self.context.cache, self.tasks.records)


class LedgerPart:
    def __init__(self, state: LedgerState) -> None:
        self._context = state.context
        self._cache = state.context.cache
        self._tasks = state.tasks
        self._gangs = state.tasks.gangs
        self._workers = state.workers
        self._router = state.router
        self._lifecycle = state.lifecycle
        self._backends = state.backends
