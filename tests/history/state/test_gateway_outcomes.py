"""The ledger publishes the task events of both kinds of queue, but retries a failure only in its own."""

import pytest

from sublet.api.envelope import decode, encode
from sublet.api.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.controllers.framework.messages.requests import ClaimTask, FinishAttempt, PublishEvent
from sublet.history.state.view import InstallationView
from sublet.simulation.cluster_setup import build_engine
from sublet.simulation.simulate import ActorGroup
from tests.scenario import policy, tenant

TASK = {"task": "t", "tenant": "a"}


def after_requests(queue, requests_of):
    """Send one request every 100 ms, and return a view of the events that has no policy and no reports."""
    engine = build_engine(policy(tenant("a", queue=queue)), None, 5, 0)
    view = InstallationView()
    engine.listeners.append(lambda envelope: view.on_event(decode(encode(envelope))))
    engine.request("a", PublishEvent(TaskSubmitted(**TASK, max_attempts=2)))
    engine.run(ActorGroup(()), until=10)
    (worker,) = view.workers.present()
    for request in requests_of(worker.name):
        engine.time += 0.1
        engine.request("a", request)
        engine.settle()
    return view


@pytest.mark.parametrize("outcome", ["failed", "oom"])
def test_a_failure_that_an_application_reports_through_the_gateway_ends_its_task(outcome):
    def requests(worker):
        yield PublishEvent(TaskStarted(**TASK, worker=worker))
        yield PublishEvent(TaskFinished(**TASK, worker=worker, outcome=outcome))

    view = after_requests("external", requests)

    task = view.tasks.known["a/t"]
    assert (task.state, task.outcome, view.waiting("a").total()) == ("ended", outcome, 0)


@pytest.mark.parametrize("outcome", ["failed", "oom"])
def test_a_failure_in_sublets_own_queue_waits_for_its_retry(outcome):
    view = after_requests(
        "sublet", lambda name: [ClaimTask(name, "c", 1), FinishAttempt(name, "t", 1, outcome)]
    )

    task = view.tasks.known["a/t"]
    assert task.started_at is not None
    assert (task.state, view.waiting("a").total()) == ("waiting", 1)
