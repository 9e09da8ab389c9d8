"""Which workers are busy, and what their eviction would lose."""

from tests.controllers.ledger.bench import Bench, evicted, finished, started, submitted
from tests.scenario import pool, tenant


def test_a_worker_is_busy_until_its_last_task_ends():
    bench = Bench().hear(started("w1", at=1, task="x"), started("w1", at=2, task="y"))
    assert bench.hear(finished(at=3, task="x")).running == {"w1": ["y"]}
    assert bench.hear(finished(at=4, task="y")).running == {}


def test_a_worker_has_its_highest_priority_and_the_work_of_all_its_tasks():
    bench = Bench().hear(submitted("x", priority=-1), started("w1", at=10, task="x"))
    bench.hear(started("w1", at=30, task="y"), submitted("y", priority=7))
    activity = bench.reader.activity["a/w1"]
    assert (activity.priority, activity.work_at(100)) == (7, 90 + 70)


def test_work_that_was_lost_before_counts_once():
    eviction = evicted("w1", at=50)
    bench = Bench().hear(started("w1", at=10), eviction, eviction).remove_worker("w1")
    assert bench.hear(started("w2", at=80)).reader.activity["a/w2"].work_at(100) == 40 + 20


def test_the_tasks_of_a_worker_that_is_gone_wait_again():
    start = started("w1", at=10)
    bench = Bench().hear(submitted(), start).remove_worker("w1")
    assert (bench.open, bench.running) == ({"a": 1}, {})
    assert bench.hear(start).running == {}


def test_a_finish_that_comes_after_its_worker_is_gone_still_ends_the_task():
    bench = Bench().hear(started("w1", at=10, attempt=1)).wait(until=30).remove_worker("w1")
    assert bench.hear(finished("w1", at=20, attempt=1)).open == {}


def test_a_pool_is_blind_until_a_start_names_one_of_its_pods():
    bench = Bench().hear(submitted(), started("not-a-pod", at=1), finished("w1", at=2))
    assert bench.reader.demand["a/a"].blind
    assert not bench.hear(started("w1", at=3, task="next")).reader.demand["a/a"].blind


def test_a_task_counts_in_the_pool_of_the_worker_that_took_it():
    bench = Bench(tenant("a", pool("small"), pool("big", size=4))).add_worker("w", "big")
    assert bench.hear(submitted()).open == {"small": 1}
    assert bench.hear(started("w", at=1)).open == {"big": 1}


def test_a_start_may_come_before_its_pod_is_seen():
    bench = Bench(tenant("a", pool("small"), pool("big", size=4))).hear(submitted(), started("w", at=1))
    assert bench.add_worker("w", "big").open == {"big": 1}
    assert not bench.reader.demand["a/big"].blind


def test_a_worker_from_before_sublet_is_known_to_be_idle_once_an_event_has_named_it():
    bench = Bench().add_worker("old", seat=None)
    assert bench.running == {}
    assert bench.hear(finished("old", at=1)).running == {"old": []}
    assert bench.remove_worker("old").running == {}


def test_a_worker_from_before_sublet_may_be_named_before_it_is_seen():
    bench = Bench().hear(started("old", at=1)).add_worker("old", seat=None)
    assert bench.hear(finished(at=2)).running == {"old": []}
