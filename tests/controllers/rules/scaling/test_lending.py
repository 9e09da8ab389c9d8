"""Who gets the room that its owner does not use."""

from sublet.api.events import TaskFinished, WorkerChanged
from sublet.controllers.scaler.quota.history import PERIOD_S
from tests.scenario import HEED, POD_START, Scenario, pool, tenant

GPU = "nvidia.com/gpu"


def test_spare_room_is_split_evenly_on_top_of_the_reservations():
    grid = Scenario(tenant("a", reserved=5), tenant("b", reserved=4), tenant("c", reserved=1), capacity=10)
    assert grid.submit("a", 20).submit("c", 20).run(until=10).workers == {"a": 7, "b": 0, "c": 3}


def test_spare_room_is_split_by_weight():
    grid = Scenario(tenant("a", weight=3), tenant("b"), capacity=12)
    assert grid.submit("a", 20).submit("b", 20).run(until=10).workers == {"a": 9, "b": 3}


def test_what_one_borrower_does_not_want_goes_to_the_others():
    grid = Scenario(tenant("a"), tenant("b"), capacity=12)
    assert grid.submit("a", 2).submit("b", 20).run(until=10).workers == {"a": 2, "b": 10}


def test_borrowers_are_equal_in_their_dominant_resources():
    grid = Scenario(
        tenant("a", pool(size={"cpu": 1, "memory": 4e9})),
        tenant("b", pool(size={"cpu": 3, "memory": 1e9})),
        capacity={"cpu": 9, "memory": 18e9},
    )
    # Two thirds of the memory, and two thirds of the cores.
    assert grid.submit("a", 20).submit("b", 20).run(until=10).workers == {"a": 3, "b": 2}


def test_borrowers_of_big_and_of_small_workers_both_run():
    grid = Scenario(tenant("a"), tenant("b", pool(size=3)), capacity=4)
    assert grid.submit("a", 20).submit("b", 20).run(until=10).workers == {"a": 1, "b": 1}


def test_a_borrow_limit_leaves_room_unused():
    grid = Scenario(tenant("a", reserved=2, borrow_limit=3), capacity=10)
    assert grid.submit("a", 20).run(until=10).workers == {"a": 5}


def test_a_lend_limit_keeps_room_for_its_owner():
    grid = Scenario(tenant("a", reserved=6, lend_limit=2), tenant("b"), capacity=10)
    assert grid.submit("b", 20).run(until=100).workers == {"a": 0, "b": 6}
    assert grid.submit("a", 4).run(until=200).starts("a") == [100 + POD_START] * 4
    assert not grid.served


def test_a_resource_that_a_reservation_does_not_name_is_not_reserved():
    gpu_worker = pool(size={GPU: 1})
    grid = Scenario(tenant("a", gpu_worker, reserved=4), tenant("b", gpu_worker), capacity={"cpu": 4, GPU: 2})
    grid.submit("b", 2).run(until=100).submit("a", 2).run(until=1000)
    assert grid.workers == {"a": 0, "b": 2}
    assert not grid.served


def test_a_tenants_pools_go_by_priority_and_then_evenly():
    pools = pool("first", priority=1), pool("left"), pool("right")
    grid = Scenario(tenant("a", *pools, reserved=4), capacity=10)
    grid.submit("left", 20).submit("right", 20).submit("first", 6).run(until=10)
    assert grid.workers == {"first": 6, "left": 2, "right": 2}


def test_a_pool_of_higher_priority_gets_its_siblings_workers_as_they_finish():
    grid = Scenario(tenant("a", pool("high", priority=1), pool("low"), reserved=2), capacity=2)
    grid.submit("low", 20, seconds=500).run(until=100).submit("high", 2).run(until=1000)
    assert grid.starts("high") == [505 + HEED + POD_START] * 2
    assert not grid.served


def test_an_idle_worker_goes_at_once_when_another_pool_needs_its_room():
    grid = Scenario(tenant("a", reserved=2), tenant("b"), capacity=2).submit("a", 2, seconds=10)
    grid.run(until=20).submit("b").run(until=30)
    assert grid.workers == {"a": 1, "b": 1}
    assert grid.starts("b") == [20 + POD_START]


def test_fairness_among_borrowers_evicts_nobody():
    grid = Scenario(tenant("a"), tenant("b", weight=100), capacity=4).submit("a", 4).run(until=100)
    assert grid.submit("b", 4).run(until=5000).workers == {"a": 4, "b": 0}
    assert not grid.served


def test_a_pool_above_its_share_gives_up_workers_as_they_finish():
    grid = Scenario(tenant("a"), tenant("b"), capacity=4).submit("a", seconds=[100, 200, 300, 400] * 10)
    grid.run(until=50).submit("b", 10).run(until=1000)
    assert grid.starts("b") == [105 + HEED + POD_START, 205 + HEED + POD_START]
    assert grid.workers == {"a": 2, "b": 2}
    assert not grid.events(TaskFinished, outcome="evicted")


def test_the_odd_core_changes_hands_at_most_once_in_a_period():
    grid = Scenario(tenant("a"), tenant("b"), capacity=3)
    for name in "ab":
        grid.submit(name, seconds=[20 + n * 7 % 13 for n in range(300)])
    grid.run(until=20_000)
    assert len(grid.events(TaskFinished, outcome="succeeded")) == 600
    assert grid.pods_started() <= 6 + max(grid.times(TaskFinished)) / PERIOD_S


def test_a_worker_that_never_falls_idle_is_drained_and_handed_over():
    grid = Scenario(tenant("a", pool(concurrency=2)), tenant("b"), capacity=2)
    grid.submit("a", seconds=[50, 100, 70, 120] + [100] * 100).run(until=10).submit("b", 10).run(until=300)
    assert grid.workers == {"a": 1, "b": 1}
    assert len(grid.events(WorkerChanged, reason="Draining")) == 1
    assert not grid.events(TaskFinished, outcome="evicted")


def test_room_is_collected_for_the_larger_worker_of_a_pool_below_its_share():
    grid = Scenario(tenant("a"), tenant("b", pool(size=2)), capacity=4)
    grid.submit("a", seconds=[25, 50, 75] + [100] * 100).run(until=10).submit("b").run(until=1000)
    assert grid.starts("b") == [55 + HEED + POD_START]


def test_workers_beyond_a_lowered_borrow_limit_go_as_they_finish():
    grid = Scenario(tenant("a", borrow_limit=10), capacity=10)
    grid.submit("a", seconds=list(range(100, 1100, 100)) + [2000] * 50).run(until=50)
    grid.change_policy(tenant("a", borrow_limit=4)).run(until=3000)
    assert grid.times(WorkerChanged, state="gone") == [each + HEED for each in range(105, 606, 100)]
    assert grid.workers == {"a": 4}
    assert not grid.served


def test_an_idle_minimum_inside_the_reservation_never_yields():
    grid = Scenario(tenant("a", pool(min_replicas=2), reserved=2), tenant("b"), capacity=4)
    grid.submit("b", 100, seconds=20).run(until=900)
    assert grid.workers == {"a": 2, "b": 2}
    assert grid.pods_started() == 4


def test_a_minimum_beyond_the_reservation_has_only_room_that_no_task_can_use():
    grid = Scenario(tenant("a", pool(min_replicas=3), reserved=1), tenant("b"), capacity=4).run(until=100)
    assert grid.workers == {"a": 3, "b": 0}
    assert grid.submit("b", 3, seconds=100).run(until=101).workers == {"a": 1, "b": 3}
    assert grid.run(until=1000).workers == {"a": 3, "b": 0}


def test_a_minimum_inside_the_reservation_is_claimed_back():
    grid = Scenario(tenant("a", reserved=2), tenant("b"), capacity=4).submit("b", 4).run(until=100)
    grid.change_policy(tenant("a", pool(min_replicas=3), reserved=2), tenant("b")).run(until=1000)
    assert grid.workers == {"a": 2, "b": 2}
