"""Room that is being collected for a large worker is lent meanwhile."""

import pytest

from sublet.api.events import ReplicaChange
from sublet.controllers.scaler.scheduling.lending import FIRST_PERIOD_S
from tests.scenario import GRACE, KILL_AFTER, LONG, POD_START, Scenario, department, node, pool, tenant

HOUR = 3600
SOON = 3 * POD_START


def behind_its_own_small_worker():
    grid = Scenario(tenant("a", pool("large", size=10), pool("small"), reserved=10), tenant("b"), capacity=10)
    return grid.submit("small", seconds=10 * HOUR).run(until=10).submit("large").run(until=20)


def test_room_that_a_reservation_will_cover_is_lent_at_once_and_taken_back_by_notice():
    grid = behind_its_own_small_worker().submit("b", 20).run(until=20 + SOON)
    assert grid.workers == {"large": 0, "small": 1, "b": 9}
    assert not grid.run(until=10 * HOUR).served
    grid.run(until=10 * HOUR + GRACE + KILL_AFTER + SOON)
    assert grid.workers == {"large": 1, "small": 0, "b": 0}
    assert (len(grid.run(until=20 * HOUR).evictions), grid.pods_started()) == (9, 1 + 9 + 1)


def test_the_borrowers_of_collected_room_keep_their_pods_from_task_to_task():
    grid = behind_its_own_small_worker().submit("b", 45, seconds=100).run(until=550)
    assert (len(grid.starts("b")), grid.pods_started()) == (45, 1 + 9)


def test_a_tenants_own_small_workers_do_not_take_the_lent_room():
    grid = Scenario(
        tenant("a", pool("large", size=10, priority=1), pool("small"), reserved=10), tenant("b"), capacity=10
    )
    grid.submit("small", seconds=HOUR).run(until=10).submit("large").run(until=20)
    grid.submit("b", 3).submit("small", 20).run(until=HOUR)
    assert grid.workers == {"large": 0, "small": 1, "b": 3}
    assert grid.run(until=HOUR + GRACE + KILL_AFTER + SOON).workers["large"] == 1


def test_a_tenants_own_small_workers_stay_once_the_large_one_could_not_be_placed_without_them():
    a = tenant("a", pool("large", size=6, priority=1), pool("small"), reserved=6, borrow_limit=0)
    nodes = [node("n1", 6), node("n2", 2), node("n3", 2)]
    grid = Scenario(a, tenant("b"), tenant("c", pool(size=3), reserved=3), capacity=10, nodes=nodes)
    grid.submit("b", 5).run(until=10).submit("small", seconds=300).run(until=20)
    grid.submit("large").run(until=30).submit("b").run(until=100)
    # A reserved worker of c takes the lent room, on the only node that would fit the large worker.
    grid.submit("c").run(until=200).submit("small", 50, seconds=100)

    def stop_a_loop(_):
        assert len(grid.events(ReplicaChange, pool="small")) <= 3

    grid.engine.listeners.append(stop_a_loop)
    assert grid.run(until=1000).workers == {"large": 0, "small": 1, "b": 6, "c": 1}
    assert grid.pods_started() == 6 + 2 + 1


def large_borrower(*tasks):
    """The large worker has the weight to be given the whole grid as its share."""
    grid = Scenario(tenant("a", pool(size=4), weight=1000), tenant("b"), capacity=4)
    return grid.submit("b", seconds=[*tasks]).run(until=10).submit("a", seconds=100).run(until=20)


def test_a_large_borrower_keeps_little_room_empty_behind_one_long_task():
    grid = large_borrower(10 * HOUR).submit("b", 400, seconds=900)
    busy = [grid.run(until=time).workers["b"] for time in range(300, 10 * HOUR, 300)]
    assert busy.count(4) > 0.8 * len(busy)
    assert grid.run(until=10 * HOUR + 900 + SOON).starts("a")
    assert not grid.served


def test_a_large_borrower_is_not_starved_by_tasks_longer_than_its_first_period():
    grid = large_borrower(HOUR).submit("b", seconds=[HOUR + 37 * each for each in range(60)])
    assert grid.run(until=8 * HOUR).starts("a")
    assert not grid.served


def test_a_restart_does_not_begin_the_period_again():
    grid = large_borrower(LONG).submit("b", 10).run(until=FIRST_PERIOD_S - 100).restart_scaler()
    assert grid.run(until=FIRST_PERIOD_S).workers["b"] == 1
    assert grid.run(until=10 + FIRST_PERIOD_S + SOON).workers["b"] == 4


def lent_to(*others, **lender):
    """Eight cores are being collected for a worker of tenant a, and b and c both want them."""
    a = tenant("a", pool("large", size=9, priority=1), pool("small"), reserved=9, **lender)
    grid = Scenario(a, *others, capacity=9).submit("small").run(until=10).submit("large").run(until=20)
    return grid.submit("b", 20).submit("c", 20).run(until=100).workers


@pytest.mark.parametrize(("heavy", "light"), ["bc", "cb"])
def test_lent_room_is_divided_by_weight(heavy, light):
    workers = lent_to(tenant(heavy, weight=3), tenant(light))
    assert (workers[heavy], workers[light]) == (6, 2)


@pytest.mark.parametrize(("sibling", "outsider"), ["bc", "cb"])
def test_lent_room_goes_to_the_teams_of_the_same_department_first(sibling, outsider):
    workers = lent_to(department("lab"), tenant(sibling, parent="lab"), tenant(outsider), parent="lab")
    assert (workers[sibling], workers[outsider]) == (8, 0)


def test_room_that_is_lent_to_a_team_of_the_same_department_is_taken_back():
    a = tenant("a", pool("large", size=4, priority=1), pool("small"), reserved=4, parent="lab")
    grid = Scenario(department("lab"), a, tenant("b", parent="lab"), capacity=4)
    grid.submit("small", seconds=1000).run(until=10).submit("large").run(until=20).submit("b", 9)
    assert grid.run(until=1000).workers == {"large": 0, "small": 1, "b": 3}
    assert grid.run(until=1000 + GRACE + KILL_AFTER + SOON).workers == {"large": 1, "small": 0, "b": 0}
