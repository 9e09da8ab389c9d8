"""What a Pool's status and the `reservation` events say when a department is involved."""

from sublet.api.events import Reservation
from tests.scenario import Scenario, department, tenant


def research(**spec):
    """Its team vision reserves 1 of its 4 cores, and ads is an outsider."""
    tenants = department("research", reserved=4, **spec), tenant("vision", parent="research", reserved=1)
    return Scenario(*tenants, tenant("ads", reserved=2), capacity=6).watch()


def test_the_status_names_the_department_whose_limit_stops_a_pool():
    status = research(borrow_limit=1).submit("vision", 9).run(until=50).summary("vision")
    assert (status.workers, status.reason) == (5, "BorrowLimit")
    assert status.message == "Another worker would pass the borrowLimit of department research."


def test_the_status_names_the_department_whose_reservation_is_used_up():
    status = research().submit("ads", 2).submit("vision", 9).run(until=50).summary("vision")
    assert (status.workers, status.reason) == (4, "ShareReached")
    assert status.message.endswith(" No reserved room is left for it in department research.")


def test_the_status_names_the_department_that_claims_for_a_pool():
    status = research().submit("ads", 6).run(until=50).submit("vision", 3).run(until=60).summary("vision")
    assert status.message.startswith(
        "Reserved room is being taken back for 3 more. Department research claims it for 2."
    )


def test_a_department_has_reservation_events_with_what_is_in_force():
    grid = research().run(until=50).change_node("only", allocatable={"cpu": 3000, "pods": 110_000})
    events = grid.run(until=100).events(Reservation, tenant="research")
    assert [(each.reason, each.in_force["cpu"]) for each in events] == [("Covered", 4), ("NodesShort", 2)]
