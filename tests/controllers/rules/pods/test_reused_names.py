"""A new pod under an old name, as a StatefulSet makes one, is a new worker."""

from dataclasses import replace

import pytest

from loadtest.stack.rigs.stores import SavedRows
from sublet.api.envelope import Cause
from sublet.api.events import TaskFinished, WorkerChanged
from sublet.controllers.actuator.service import Actuator
from sublet.controllers.framework.cluster import ClusterDelta, Deployment, Evict, Failure, Pod, WarningEvent
from sublet.controllers.framework.controller import Now, Resync, Shard
from sublet.controllers.framework.messages.departures import Departure, Stage
from sublet.controllers.framework.messages.ledger import TaskEventBatch
from sublet.controllers.framework.messages.observer import ClusterReport, WorkerPod
from sublet.controllers.framework.messages.scaler import PlanReport
from sublet.controllers.framework.store import MemoryStore
from sublet.controllers.ledger.service import Ledger
from sublet.controllers.observer.service import Observer
from sublet.controllers.wiring import SERVICES
from tests.controllers.ledger.harness import LedgerHarness, finished, started
from tests.scenario import GRACE, IDLE_AFTER, POD_START, Scenario, policy, tenant

OLD = Pod("default", "web-0", "old", {"cpu": 1000}, "a", node="only", ready=True)
NEW = replace(OLD, uid="new", ready=False)


class Grid(Scenario):
    def __init__(self, *tenants, **grid):
        super().__init__(*tenants, **grid)
        self._rows = {name: SavedRows() for name in self.engine.controllers}
        self._start_controllers()

    def _start_controllers(self):
        for name, rows in self._rows.items():
            rows.save()
            self.engine.controllers[name] = SERVICES[name].controller(rows.reopen(), Shard())

    def recreate(self, name, how):
        """The application says nothing of the old pod's task, so Sublet has only the UID to go by."""
        self.applications.unsaid.add(TaskFinished)
        pod = self.cluster.pods[f"default/{name}"]
        self.cluster.put_pod(replace(pod, uid="new", ready=False, seat=None, draining=False))
        if how == "across a restart":
            self.cluster.changes()
            self._start_controllers()
            for inbox in self.engine.inboxes.values():
                inbox.append(Resync())
            self.engine.inboxes["observer"] += [self._policy, self.cluster.everything()]
        return self

    @property
    def has_new_pod(self):
        return any(pod.uid == "new" and pod.killed_at is None for pod in self.cluster.pods.values())


each_way = pytest.mark.parametrize("how", ["in one delta", "across a restart"])


@each_way
def test_the_old_worker_is_announced_as_gone_and_the_new_one_as_starting(how):
    grid = Grid(tenant("a"), capacity=1).submit("a").run(until=50)
    name = grid.worker_of("a:1")

    grid.recreate(name, how).run(until=60)

    states = [event.state for event in grid.events(WorkerChanged, worker=name)]
    assert states == ["starting", "ready", "gone", "starting", "ready"]


@each_way
def test_a_notice_does_not_pass_to_the_new_pod(how):
    grid = Grid(tenant("a"), tenant("b", reserved=1), capacity=1).submit("a").run(until=50)
    grid.submit("b").run(until=50 + GRACE - 10)
    [notice] = grid.served
    grid.applications.dispatch = lambda time: False

    grid.recreate(notice.worker, how).run(until=50 + GRACE + 10)

    # The new pod is idle, so it makes way at once, with no notice and no eviction.
    assert grid.workers == {"a": 0, "b": 1}
    assert grid.evictions == grid.withdrawn == []


@each_way
def test_the_old_workers_task_does_not_count_as_running_on_the_new_one(how):
    grid = Grid(tenant("a"), tenant("b", reserved=1), capacity=1).submit("a").run(until=50)
    grid.applications.dispatch = lambda time: False

    grid.recreate(grid.worker_of("a:1"), how).run(until=60).submit("b").run(until=2 * GRACE)

    assert grid.evicted_tasks == []
    assert grid.workers == {"a": 0, "b": 1}


def test_the_new_worker_is_idle_only_from_its_own_start():
    grid = Grid(tenant("a"), capacity=1).submit("a", seconds=10).run(until=IDLE_AFTER)

    grid.recreate(grid.worker_of("a:1"), "in one delta")

    assert grid.run(until=2 * IDLE_AFTER - 1).has_new_pod
    assert not grid.run(until=2 * IDLE_AFTER + 2 * POD_START).has_new_pod


@each_way
def test_the_new_pod_has_neither_the_readiness_nor_the_warning_of_the_old(how):
    rows, key = SavedRows(), "default/web-0"
    observer = Observer(rows.reopen(), Shard())
    warning = WarningEvent("Pod", "default", "web-0", "old", Failure("Unhealthy", "No answer."), 0)
    deltas = [
        ClusterDelta(True),
        ClusterDelta(pods={key: OLD}),
        ClusterDelta(pods={key: replace(OLD, ready=False)}, warnings={"event": warning}),
    ]
    for delta in deltas:
        *_, report = observer.step([policy(tenant("a"))] * delta.full + [delta], Now(0, 0))
    assert report.worker_pods["a/web-0"].was_ready
    assert report.worker_pods["a/web-0"].warning
    inputs = [ClusterDelta(pods={key: NEW})]
    if how == "across a restart":
        rows.save()
        observer = Observer(rows.reopen(), Shard())
        inputs = [policy(tenant("a")), ClusterDelta(True, pods={key: replace(NEW, gated=True)})]

    *_, report = observer.step(inputs, Now(1, 1))

    assert not report.worker_pods["a/web-0"].was_ready
    assert report.worker_pods["a/web-0"].warning is None


@pytest.mark.parametrize("between", [[], [ClusterReport(worker_pods={"a/web-0": None})]])
def test_a_scaler_that_lags_does_not_get_the_new_pod_evicted(between):
    def evicted(inputs, now):
        return [each.uid for each in actuator.step(inputs, now) if isinstance(each, Evict)]

    def plan(since):
        return PlanReport(departures={"a/web-0": Departure(Stage.EVICTED, since, since + 30)})

    actuator, target = Actuator(MemoryStore(), Shard()), Deployment("default", "a", 1, OLD.requests)
    pods = {"a/web-0": WorkerPod("a/a", OLD)}
    actuator.step(
        [ClusterReport(True, policy(tenant("a")), targets={"a/a": target}, worker_pods=pods)], Now(0, 0)
    )
    recreated = ClusterReport(worker_pods={"a/web-0": WorkerPod("a/a", NEW)})

    assert evicted([*between, recreated], Now(5, 4)) == []
    assert evicted([plan(since=4)], Now(8, 4)) == []
    assert evicted([PlanReport(departures={"a/web-0": None})], Now(9, 9)) == []
    assert evicted([plan(since=10)], Now(10, 10)) == ["new"]


class ReplacedWorker(LedgerHarness):
    """The ledger knows that `w1` runs the task `old`, and has yet to read that the pod was replaced."""

    def __init__(self):
        super().__init__()
        self.send(started("w1", task="old", at=1)).wait(until=100)
        old = self._worker_pods["a/w1"]
        self._worker_pods["a/w1"] = replace(old, pod=replace(old.pod, uid="new"))

    def catch_up(self, how, *events):
        report = ClusterReport(worker_pods={"a/w1": self._worker_pods["a/w1"]})
        if how == "across a restart":
            self.controller, report = Ledger(self._saved.reopen(), Shard()), self.cluster()
        return self.step(report, TaskEventBatch(0, [(event, at, Cause("app")) for event, at in events]))


@each_way
@pytest.mark.parametrize("task", ["new", "old"])
def test_a_start_that_is_read_with_the_replacement_is_the_new_pods(how, task):
    ledger = ReplacedWorker().catch_up(how, started("w1", task=task, at=90))

    assert ledger.running == {"w1": [task]}
    assert ledger.wait(until=110).running == {"w1": [task]}
    assert "replacement_starts" not in ledger.tables
    assert ledger.send(finished("w1", task=task, at=120)).running == {}


@each_way
def test_a_start_on_a_withheld_pod_survives_a_restart_of_the_ledger(how):
    ledger = ReplacedWorker().catch_up(how).send(started("w1", task="new", at=100))

    assert ledger.restart().wait(until=110).running == {"w1": ["new"]}


@each_way
def test_a_repeated_start_of_the_old_pod_does_not_pass_to_the_new_one(how):
    ledger = ReplacedWorker().catch_up(how, started("w1", task="old", at=1))

    assert (ledger.wait(until=110).running, ledger.open) == ({}, {"a": 1})


@each_way
def test_the_task_of_a_withheld_pod_is_interrupted_if_that_pod_goes_too(how):
    ledger = ReplacedWorker().catch_up(how, started("w1", task="new", at=90)).remove_worker("w1")

    assert (ledger.running, ledger.open) == ({}, {"a": 2})
