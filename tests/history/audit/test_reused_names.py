"""The auditor follows a name that is used again, and a task that is delivered again."""

import pytest

from sublet.api.events import TaskFinished, TaskStarted, TaskSubmitted
from sublet.history.audit import Rule
from tests.history.audit.running import audit
from tests.scenario import Scenario, policy, tenant

POLICY, ABOUT = policy(tenant("a"), capacity=2), {"task": "a:1", "tenant": "a"}


def after_a_first_use(events, *, is_read):
    """Returns the auditor's finding. What Sublet does not read, it acts against."""
    grid = Scenario(tenant("a"), capacity=2).submit("a", seconds=[10, 10]).run(until=30)
    for event in events(grid.worker_of("a:1"), grid.worker_of("a:2")):
        envelope = grid.run(until=grid.engine.time + 1).engine.record("test", event)
        if is_read:
            grid.engine.deliver(envelope)
    return audit(POLICY, grid.run(until=1000).log)


@pytest.mark.parametrize(
    ("events", "rule"),
    [
        (lambda *_: [TaskSubmitted(**ABOUT)], Rule.FORGOTTEN),
        (lambda first, _: [TaskStarted(**ABOUT, worker=first)], Rule.BUSY),
        (
            lambda first, second: [
                TaskStarted(**ABOUT, worker=first),
                TaskStarted(**ABOUT, worker=second),
                TaskFinished(**ABOUT, worker=first, outcome="failed"),
            ],
            Rule.BUSY,
        ),
    ],
    ids=["submitted", "started", "late failure"],
)
def test_it_is_a_breach_to_overlook_the_second_use(events, rule):
    assert after_a_first_use(events, is_read=True) is None
    assert after_a_first_use(events, is_read=False).rule == rule
