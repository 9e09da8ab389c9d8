"""The actuator bounds its calls for each tenant, and the statuses of each step."""

from collections import Counter

from sublet.controllers.actuator import statuses
from sublet.controllers.framework import reconciler
from sublet.controllers.framework.cluster import Admit, WriteStatus
from tests.scenario import Scenario, tenant
from tests.status_scenario import StoredPolicyScenario


def calls_by_step(grid, kind):
    actuator, steps = grid.engine.controllers["actuator"], []
    step = actuator.step

    def recorded(inputs, now):
        outputs = step(inputs, now)
        if calls := [each for each in outputs if isinstance(each, kind)]:
            steps.append(calls)
        return outputs

    actuator.step = recorded
    return steps


def test_one_tenants_admissions_do_not_wait_for_anothers_many(monkeypatch):
    monkeypatch.setattr(reconciler, "CALLS_IN_FLIGHT", 4)
    grid = Scenario(tenant("a", reserved=10), tenant("b", reserved=2), capacity=12)
    steps = calls_by_step(grid, Admit)
    grid.submit("a", 10).submit("b", 2).run(until=10)
    assert [Counter(call.name[0] for call in calls) for calls in steps] == [
        {"a": 4, "b": 2},
        {"a": 4},
        {"a": 2},
    ]
    assert grid.workers == {"a": 10, "b": 2}


def test_statuses_go_in_slices_and_a_backlog_touches_only_its_own(monkeypatch):
    monkeypatch.setattr(statuses, "STATUSES_PER_STEP", 4)
    grid = StoredPolicyScenario(*map(tenant, "abcde"), capacity=1)
    steps = calls_by_step(grid, WriteStatus)
    grid.submit("a", 5).run(until=30)
    assert (max(map(len, steps)), len({(call.kind, call.name) for _, call in grid.writes})) == (4, 11)

    made, status = [], statuses.StatusWriter._status
    monkeypatch.setattr(statuses.StatusWriter, "_status", lambda *args: made.append(args[1]) or status(*args))
    grid.submit("a").run(until=40)
    assert set(made) == {"Grid//main", "Tenant//a", "Pool/default/a"}
    assert grid.status("Grid", "main")["waiting"] == 5
