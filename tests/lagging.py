"""Makes a tenant of a `Scenario` lag, as a backlog or an open transaction on its own topic would."""

from sublet.controllers.framework.controller import Resync
from sublet.controllers.framework.messages.ledger import TaskEventBatch


class Lag:
    """From now on, a tenant's events stay unread, and its watermark stands just before this instant."""

    def __init__(self, grid, name, since=None, cause=None):
        self._engine, self._name, self._unread = grid.engine, name, []
        self._lagging = {name: grid.engine.time - 0.001 if since is None else since}
        self._causes = {name: cause} if cause else {}
        self._healthy = dict(grid.engine.controllers)
        grid.engine.controllers.update({key: _Lagging(self, each) for key, each in self._healthy.items()})
        self._wake()

    def step(self, controller, inputs, now):
        for batch in (each for each in inputs if isinstance(each, TaskEventBatch)):
            self._unread += [each for each in batch.events if each[0].tenant == self._name]
            batch.events[:] = [each for each in batch.events if each[0].tenant != self._name]
        return controller.step(inputs, now._replace(lagging=self._lagging, lag_causes=self._causes))

    def end(self):
        self._engine.controllers.update(self._healthy)
        self._engine.inboxes["ledger"].append(TaskEventBatch(0, self._unread))
        self._wake()

    def _wake(self):
        for inbox in self._engine.inboxes.values():
            inbox.append(Resync())


class _Lagging:
    def __init__(self, lag, controller):
        self.step = lambda inputs, now: lag.step(controller, inputs, now)
        self.next_deadline = controller.next_deadline
