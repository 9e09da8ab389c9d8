"""A ledger by itself, with a reader of its reports."""

from loadtest.stack.rigs.stores import SavedRows
from sublet.api.envelope import Cause
from sublet.api.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.cluster import Pod
from sublet.controllers.framework.controller import Emit, Now, Shard
from sublet.controllers.framework.keys import name_of
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.ledger.service import Ledger
from tests.scenario import policy, tenant


def submitted(task="t", *, at=0, **fields):
    return TaskSubmitted(**{"task": task, "tenant": "a"} | fields), at


def started(worker, *, at, task="t", **fields):
    return TaskStarted(**{"task": task, "tenant": "a", "worker": worker} | fields), at


def finished(worker=None, *, at, task="t", **fields):
    return TaskFinished(**{"task": task, "tenant": "a", "worker": worker} | fields), at


def evicted(worker=None, **fields):
    return finished(worker, outcome="evicted", **fields)


class LedgerHarness:
    """By default there is one tenant, `a`, whose one pool has the workers w1, w2 and w3."""

    def __init__(self, *tenants):
        self.time = 0
        self.emitted = []
        self._policy = policy(*tenants or [tenant("a")])
        self._worker_pods, self._saved = {}, SavedRows()
        self.restart()
        for worker in () if tenants else ("w1", "w2", "w3"):
            self.add_worker(worker)

    def restart(self, *, without=()):
        """Restart from the journal. The workers in `without` have gone in the meantime."""
        for worker in without:
            del self._worker_pods[f"a/{worker}"]
        self.controller, self.reader = Ledger(self._saved.reopen(), Shard()), Cache()
        return self.step(self.cluster())

    def cluster(self):
        return ClusterReport(full=True, policy=self._policy, worker_pods=dict(self._worker_pods))

    def step(self, *inputs, watermark=None):
        outputs = self.controller.step(inputs, Now(self.time, self.time if watermark is None else watermark))
        self.collect(outputs)
        self._saved.save()
        return self

    def collect(self, outputs):
        self.reader.read(outputs)
        self.emitted += [each.event for each in outputs if isinstance(each, Emit)]

    def send(self, *events):
        """One step for each. The clock never goes back, so an event from before it comes late."""
        for event, at in events:
            self.time = max(self.time, at)
            self.step(TaskEventBatch(0, [(event, at, Cause(f"{event.name}@{at}"))]))
        return self

    def send_at(self, time, timed):
        """Deliver an event at this time, whatever its own timestamp."""
        event, at = timed
        return self.wait(until=time).step(TaskEventBatch(0, [(event, at, Cause(f"{event.name}@{at}"))]))

    def forget_field(self, table, field):
        """Restarts from rows that an earlier version wrote without it."""
        for row in self._saved.tables[table].values():
            del row[field]
        return self.restart()

    def wait(self, *, until):
        while (due := self.controller.next_deadline()) is not None and due <= until:
            self.time = max(self.time, due)
            self.step()
        self.time = until
        return self

    def add_worker(self, name, pool="a", seat="seat"):
        worker_pod = self._worker_pods[f"a/{name}"] = WorkerPod(
            f"a/{pool}",
            Pod("default", name, name, {}, pool, "node", ready=True, seat=seat),
            is_adopted=not seat,
        )
        return self.step(ClusterReport(worker_pods={f"a/{name}": worker_pod}))

    def remove_worker(self, name):
        del self._worker_pods[f"a/{name}"]
        return self.step(ClusterReport(worker_pods={f"a/{name}": None}))

    @property
    def open(self):
        """How many tasks, by pool, where there are any."""
        return {name_of(pool): demand.open for pool, demand in self.reader.demand.items() if demand.open}

    @property
    def running(self):
        activity = self.reader.activity.items()
        return {name_of(worker): list(each.tasks) for worker, each in activity if not each.unsure}

    @property
    def unsure(self):
        """The workers that may run a task whose start was lost."""
        return {name_of(worker) for worker, each in self.reader.activity.items() if each.unsure}

    @property
    def stored_tasks(self):
        return set(self._saved.tables["tasks"])

    @property
    def tables(self):
        """Those that hold a row."""
        return {name for name, rows in self._saved.tables.items() if rows}


def change(ledger, *pools, **spec):
    return apply(ledger, tenant("a", *pools, **spec))


def apply(ledger, objects):
    ledger._policy = policy(objects)
    worker_pods = {
        key: each for key, each in ledger._worker_pods.items() if each.pool in ledger._policy.pool_keyed
    }
    return ledger.step(ClusterReport(full=True, policy=ledger._policy, worker_pods=worker_pods))
