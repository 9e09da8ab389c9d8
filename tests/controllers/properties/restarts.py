"""Kills a service between two instants, and starts it again from what it had stored."""

from random import Random

from loadtest.stack.rigs.stores import SavedRows
from sublet.controllers.framework.controller import Resync, Shard
from sublet.controllers.wiring import SERVICES
from tests.controllers.scaler.recount import RecountedScaler


class Restarts:
    def __init__(self, engine, seed):
        self._engine, self._random = engine, Random(seed)
        self._policy = engine.inboxes["observer"][1]
        self._saved = {name: SavedRows() for name in engine.controllers}
        for name in engine.controllers:
            self._start(name)

    def maybe(self):
        """The name of the service that was restarted, if one was."""
        if self._random.random() > 0.1:
            return None
        engine, name = self._engine, self._random.choice(list(self._saved))
        self._saved[name].save()
        self._start(name)
        for each in (name, *SERVICES[name].watches, *SERVICES[name].watches_downstream):
            engine.inboxes[each].append(Resync())
        if name == "observer":
            engine.inboxes[name] += [self._policy, engine.cluster.everything()]
        return name

    def _start(self, name):
        controller = RecountedScaler if name == "scaler" else SERVICES[name].controller
        self._engine.controllers[name] = controller(self._saved[name].reopen(), Shard())


def ask_again(workers):
    """As gateways do for a ledger that has restarted, and so forgotten the claims that were waiting."""
    workers._free_slots = [
        worker
        for worker in sorted(workers._ready)
        for _ in range(workers._pool_of[worker].spec.worker.concurrency - len(workers._running[worker]))
    ]
