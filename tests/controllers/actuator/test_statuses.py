from itertools import pairwise

import pytest

from tests.scenario import pool, tenant
from tests.status_scenario import StatusScenario, StoredPolicyScenario


@pytest.fixture
def grid():
    """A has borrowed all of B's room."""
    return (
        StoredPolicyScenario(tenant("a", reserved=6), tenant("b", reserved=4), capacity=10)
        .submit("a", 13)
        .run(until=20)
    )


def figures(status):
    return {name: value for name, value in status.items() if name != "conditions"}


def cores(status, *names):
    return [status[name]["cpu"] for name in names]


def test_a_tenant_shows_what_it_reserves_holds_borrows_and_waits_for(grid):
    a, b = grid.status("Tenant", "a"), grid.status("Tenant", "b")
    assert (*cores(a, "reserved", "held", "borrowed"), a["waiting"], a["cores"]) == (6, 10, 4, 3, 6)
    assert (*cores(b, "reserved", "held", "borrowed"), b["waiting"], b["cores"]) == (4, 0, 0, 0, 4)


def test_a_grid_adds_up_its_tenants(grid):
    status = grid.status("Grid", "main")
    assert (*cores(status, "capacity", "reserved", "held"), status["waiting"]) == (10, 10, 10, 3)


def test_parts_of_a_core_are_shown():
    grid = (
        StoredPolicyScenario(tenant("a", pool(size=0.25), reserved=0.5), capacity=10)
        .submit("a", 5)
        .run(until=20)
    )
    assert cores(grid.status("Tenant", "a"), "reserved", "held", "borrowed") == [0.5, 1.25, 0.75]


def test_a_pool_says_why_it_is_not_growing(grid):
    assert grid.condition("Pool", "a", "Satisfied")["reason"] == "ShareReached"
    grid.submit("b", 2).run(until=30)

    expected = {"workers": 10, "busy": 10, "wanted": 13, "share": 8, "noticed": 2, "waiting": 3}
    assert figures(grid.status("Pool", "a")) == expected
    assert (
        grid.condition("Pool", "b", "Satisfied").items()
        >= {"status": "False", "reason": "Reclaiming"}.items()
    )


def test_a_condition_is_dated_from_when_it_last_flipped(grid):
    accepted = grid.condition("Pool", "b", "Accepted")
    grid.submit("b", 2).run(until=100).submit("b", 1).run(until=110)
    assert grid.condition("Pool", "b", "Satisfied")["lastTransitionTime"] == "1970-01-01T00:00:20Z"
    assert grid.condition("Pool", "b", "Accepted") == accepted


def test_an_invalid_change_is_reported_beside_the_figures_of_the_last_good_one(grid):
    grid.store("Tenant", "a", {"cores": 400}, generation=2).run(until=30)

    accepted = grid.condition("Tenant", "a", "Accepted")
    assert (accepted["status"], accepted["observedGeneration"]) == ("False", 2)
    assert accepted["message"].endswith("(10). Its last good version stays in force.")
    assert cores(grid.status("Tenant", "a"), "reserved", "held") == [6, 10]


def test_an_object_that_was_never_valid_has_only_its_fault(grid):
    grid.store("Pool", "c", {"tenant": "nobody", "targetRef": {"name": "c"}}).run(until=30)

    assert figures(grid.status("Pool", "c")) == {}
    message = grid.condition("Pool", "c", "Accepted")["message"]
    assert message == "spec.tenant: there is no Tenant named nobody. It is not in force."


def test_a_busy_object_is_written_once_a_second_and_a_quiet_one_not_at_all(grid):
    grid.writes.clear()
    for tenth in range(1, 51):
        grid.submit("a").run(until=20 + tenth / 10)
    grid.run(until=100)

    times = [time for time, call in grid.writes if (call.kind, call.name) == ("Tenant", "a")]
    assert min(later - earlier for earlier, later in pairwise(times)) == pytest.approx(1)
    assert grid.status("Tenant", "a")["waiting"] == 53
    assert "b" not in {call.name for _, call in grid.writes}


def test_a_write_that_fails_is_made_again(grid):
    grid.refusing = True
    grid.submit("a").run(until=30)
    grid.refusing = False
    assert grid.run(until=32).status("Tenant", "a")["waiting"] == 4


def test_an_object_that_is_recreated_gets_its_status_again(grid):
    grid.writes.clear()
    grid.store("Tenant", "b", {"reserved": {"cpu": 4}}, uid="another").run(until=30)
    assert grid.status("Tenant", "b")["cores"] == 4


def test_a_policy_from_a_file_has_no_status_to_write():
    grid = StatusScenario(tenant("a", reserved=2), capacity=2).submit("a", 2).run(until=20)
    assert (grid.workers, grid.writes) == ({"a": 2}, [])


def test_a_tenant_shows_its_namespaces_even_while_it_is_out_of_force(grid):
    assert grid.status("Tenant", "a")["namespaces"] == ["default"]
    grid.store("Grid", "main", None).run(until=30)
    assert grid.condition_state("Tenant", "a", "Accepted") == ("False", "Invalid")
    assert grid.status("Tenant", "a")["namespaces"] == ["default"]


def test_cores_that_override_a_new_reservation_are_reported_until_they_are_removed(grid):
    def conditions():
        return {each["type"]: each for each in grid.status("Tenant", "a")["conditions"]}

    grid.store("Tenant", "a", {"reserved": {"cpu": 3}, "cores": 3}, generation=2).run(until=30)
    assert "ReservedAsWritten" not in conditions()
    grid.store("Tenant", "a", {"reserved": {"cpu": 5}, "cores": 3}, generation=3).run(until=40)
    grid.store("Tenant", "b", {"reserved": {"cpu": 2}}, generation=2).run(until=50)
    message = (
        "spec.cores (3), which kubectl scale sets, overrides spec.reserved.cpu (5). "
        "Remove spec.cores to put spec.reserved.cpu in force."
    )
    expected = {"status": "False", "reason": "OverriddenByCores", "message": message}
    assert conditions()["ReservedAsWritten"].items() >= expected.items()
    assert grid.posted_events("Tenant", "a") == [("OverriddenByCores", message)]
    grid.store("Tenant", "a", {"reserved": {"cpu": 5}}, generation=4).run(until=60)
    assert ("ReservedAsWritten" in conditions(), grid.status("Tenant", "a")["cores"]) == (False, 5)
