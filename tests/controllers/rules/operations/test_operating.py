"""What an operator can change while tasks run: schedules, cores and pauses."""

from sublet.api.events import Notice
from tests.scenario import GRACE, Scenario, pool, tenant

HOUR = 3600


def from_one_o_clock(cores):
    return [{"cron": "0 1 * * *", "duration": "1h", "reserved": {"cpu": cores}}]


def test_a_window_moves_the_reservation_at_the_minute_with_no_event():
    a, b = (
        tenant("a", reserved=8, schedule=from_one_o_clock(2)),
        tenant("b", reserved=2, schedule=from_one_o_clock(8)),
    )
    grid = Scenario(a, b, capacity=10).submit("a", 20).submit("b", 20).run(until=HOUR + GRACE)
    assert (grid.workers, grid.times(Notice)) == ({"a": 2, "b": 8}, [HOUR] * 6)
    assert grid.run(until=2 * HOUR + GRACE).workers == {"a": 8, "b": 2}


def test_what_a_tenant_loses_to_a_window_is_only_borrowed():
    grid = Scenario(tenant("a", reserved=8, schedule=from_one_o_clock(2)), capacity=10).submit("a", 8)
    assert grid.run(until=3 * HOUR).workers == {"a": 8}
    assert not grid.served


def test_cores_override_the_reservation_at_once():
    grid = Scenario(tenant("a", reserved=5), tenant("b", reserved=5), capacity=10)
    grid.submit("a", 20).submit("b", 20).run(until=100)
    grid.change_policy(tenant("a", reserved=5, cores=3), tenant("b", reserved=5, cores=7))
    assert grid.run(until=100 + GRACE).workers == {"a": 3, "b": 7}


def test_a_paused_grid_neither_grows_nor_shrinks_nor_evicts_until_it_resumes():
    tenants = tenant("a", reserved=2), tenant("b", reserved=8)
    grid = Scenario(*tenants, capacity=10).submit("a", seconds=[50] * 2 + [9000] * 8).run(until=20)
    grid.submit("b", 8).run(until=30).change_policy(*tenants, paused=True).run(until=1000)
    assert (grid.workers, len(grid.withdrawn), grid.evictions) == ({"a": 10, "b": 0}, 8, [])
    assert grid.change_policy(*tenants, paused=False).run(until=1000 + GRACE).workers == {"a": 2, "b": 8}


def test_a_paused_pool_neither_grows_nor_shrinks():
    grid = Scenario(tenant("a"), capacity=10).submit("a", 4, seconds=50).run(until=20)
    grid.change_policy(tenant("a", pool(paused=True))).run(until=500)
    assert grid.workers == {"a": 4}
    assert grid.submit("a", 8).run(until=1000).workers == {"a": 4}
