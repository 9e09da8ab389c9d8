"""What becomes of a task whose pod fails, with all the services on the simulated cluster."""

from dataclasses import replace

import pytest

from sublet.adapters.files.workload import Workload, WorkloadTask
from sublet.api.events import Event, TaskEnded, TaskFinished, TaskStarted, TaskSubmitted, WorkerChanged
from sublet.controllers.framework.cluster import Failure
from sublet.controllers.framework.messages.requests import FinishAttempt
from sublet.controllers.ledger.tasks.endings import end_of_pod
from sublet.simulation.actors.own_queue import SimulatedWorkers
from tests.faulty_engine import build_faulty_engine
from tests.scenario import Scenario, policy, pool, tenant

JOBS = {"target_ref": None, "template_ref": {"name": "a"}}


class OwnQueue:
    def __init__(self, *tasks, placement=None, **pool_spec):
        rules = policy(tenant("a", pool(**pool_spec), queue="sublet", reserved=4), capacity=4)
        events = [TaskSubmitted(task=each, tenant="a", max_attempts=1, placement=placement) for each in tasks]
        self.engine = build_faulty_engine(rules, None, 5, 0)
        self.cluster, self._log = self.engine.cluster, []
        workload = Workload(0, [WorkloadTask(0, 100, None, event) for event in events])
        self._workers = SimulatedWorkers(rules, workload, self.engine)
        self.engine.listeners += [self._log.append, self._workers.on_event]

    def run(self, until):
        self.engine.run(self._workers, until)
        self.engine.time = until
        return self

    def running(self):
        return [key for key, pod in self.cluster.pods.items() if pod.ready]

    def events(self, kind):
        return [each.event for each in self._log if isinstance(each.event, kind)]


def test_a_failed_jobs_task_quotes_the_kubelet():
    grid = OwnQueue("t", **JOBS).run(10)
    grid.cluster.crash(grid.running()[0], 10, exit_code=3)
    [ended] = grid.run(20).events(TaskEnded)
    assert (ended.outcome, ended.reason) == ("failed", "Failed")
    assert ended.message == "Its Job failed. Container worker ended with exit code 3 (Error)."


def test_a_failed_jobs_output_is_for_its_tenant_and_in_no_event():
    grid, failure = OwnQueue("t", **JOBS).run(10), Failure("Error", "It ended.", "SECRET")
    pod = grid.cluster.pods[key := grid.running()[0]]
    grid.cluster.end(key, "failed", 10, failure)
    assert len(grid.run(20).events(TaskEnded)) == 1
    assert "SECRET" not in repr(grid.events(Event))
    end = end_of_pod(replace(pod, ended="failed", failure=failure))
    assert end.private_message == "Its Job failed. It ended: SECRET"


@pytest.mark.parametrize("placement", [None, {"count": 1}], ids=["plain", "placed"])
@pytest.mark.parametrize("kind", [{}, JOBS], ids=["deployment", "jobs"])
def test_a_task_that_passes_the_storage_limit_fails_with_the_cause_and_leaves_no_pod(kind, placement):
    grid = OwnQueue("t", placement=placement, **kind).run(10)
    [pod] = grid.running()

    grid.cluster.pass_storage_limit(pod, 10)

    [ended] = grid.run(11).events(TaskEnded)
    assert [each.outcome for each in grid.events(TaskFinished)] == [ended.outcome] == ["failed"]
    assert "storage usage exceeds the total limit of containers 5Mi" in ended.message
    assert pod not in grid.cluster.pods


@pytest.mark.parametrize("placement", [None, {"count": 1}], ids=["plain", "placed"])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_task_that_hands_itself_back_at_the_kubelets_sigterm_fails_too(workers, placement):
    grid = OwnQueue("t", placement=placement, min_replicas=workers, max_replicas=workers + bool(placement))
    [started] = grid.run(10).events(TaskStarted)
    grid.engine.request("a", FinishAttempt(started.worker, "t", 1, "evicted"))
    assert not grid.run(10.5).events(TaskEnded)

    grid.cluster.pass_storage_limit(f"default/{started.worker}", 10.5)

    [ended] = grid.run(300).events(TaskEnded)
    assert (ended.outcome, ended.reason) == ("failed", "StorageLimitExceeded")


def test_tasks_that_shared_a_full_worker_each_run_alone_before_one_is_blamed():
    grid = OwnQueue("hog", "modest", concurrency=2, max_replicas=1).run(10)
    grid.cluster.pass_storage_limit(grid.running()[0], 10)
    assert not grid.run(30).events(TaskEnded)

    grid.cluster.pass_storage_limit(grid.running()[0], 30)

    assert [each.outcome for each in grid.run(300).events(TaskEnded)] == ["failed", "succeeded"]


def test_an_application_hears_why_its_worker_went_and_gets_another():
    grid = Scenario(tenant("a", reserved=1), capacity=1).submit("a").run(until=10)

    grid.cluster.pass_storage_limit(key := f"default/{grid.worker_of('a:1')}", 10)

    assert grid.run(until=100).starts("a") == [5, 15]
    assert [each.reason for each in grid.events(WorkerChanged, state="gone")] == ["StorageLimitExceeded"]
    assert key not in grid.cluster.pods
