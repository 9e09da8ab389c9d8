import pytest

from sublet.controllers.ledger.routing import memory
from tests.controllers.ledger.queue.harness import GIB, TIERS, QueueHarness
from tests.scenario import pool


@pytest.fixture
def ledger():
    return QueueHarness(*TIERS).add_worker("s", "small").add_worker("b", "big")


def test_a_task_that_runs_out_of_memory_runs_again_as_a_big_one_and_its_key_is_remembered(ledger):
    assert ledger.submit(key="report", max_attempts=1).pool == "small"
    ledger.run("s", "oom")
    assert ledger.run("b").attempt == 2
    assert ledger.restart().submit("again", key="report").pool == "big"


def test_a_task_that_is_too_big_for_every_pool_ends_oom(ledger):
    ledger.submit(max_attempts=1)
    ledger.run("s", "oom"), ledger.run("b", "oom")
    assert ledger.status().outcome == "oom"


def test_a_task_stays_in_the_pool_that_it_names(ledger):
    ledger.submit(pool="small", max_attempts=1)
    ledger.run("s", "oom")
    assert ledger.status().outcome == "oom"


def test_its_key_counts_before_its_kind_and_its_kind_before_the_pools_list():
    ledger = QueueHarness(TIERS[0], pool("big", size={"memory": 8 * GIB}, kinds=["render"])).add_worker(
        "b", "big"
    )
    assert ledger.submit("1", kind="render", key="tiny").pool == "big"
    ledger.run("b", peak_memory=GIB / 2)
    assert ledger.submit("2", kind="render").pool == "small"
    ledger.submit("3", kind="render", key="huge", pool="big"), ledger.run("b", peak_memory=4 * GIB)
    assert ledger.submit("4", kind="render").pool == "big"
    assert ledger.submit("5", kind="render", key="tiny").pool == "small"


def test_one_outlier_does_not_make_a_kind_big(ledger):
    for number in range(12):
        ledger.submit(str(number), kind="k", pool="big")
        ledger.run("b", peak_memory=4 * GIB if number == 11 else GIB / 2)
    assert ledger.submit(kind="k").pool == "small"


def test_a_task_that_still_waits_profits_from_what_is_learned(ledger):
    ledger.submit("first", kind="k"), ledger.submit("second", kind="k")
    ledger.run("s", "oom")
    assert ledger.claim("s") is None
    assert ledger.open == {"big": 2}


def test_what_is_learned_is_bounded(ledger, monkeypatch):
    monkeypatch.setitem(memory.NAMES_KEPT, "key", 2)
    for key in "xyz":
        ledger.submit(key, key=key, pool="big"), ledger.run("b", peak_memory=4 * GIB)
    assert [ledger.submit(f"{key}2", key=key).pool for key in "xyz"] == ["small", "big", "big"]


def test_the_innocent_task_of_a_killed_worker_uses_no_attempt_and_does_not_stay_big(ledger):
    for name in ("guilty", "innocent"):
        ledger.submit(name, key=name, max_attempts=1), ledger.claim("s")
    ledger.wait(until=5).change_pod("s", oom_at=5)
    ledger.run("b", peak_memory=4 * GIB), ledger.run("b")
    assert ledger.status("innocent").outcome == "succeeded"
    assert [ledger.submit(f"{key}2", key=key).pool for key in ("guilty", "innocent")] == ["big", "small"]


def test_with_no_bigger_pool_each_suspect_runs_alone():
    ledger = QueueHarness(TIERS[0]).add_worker("s", "small")
    for name in ("guilty", "innocent"):
        ledger.submit(name, max_attempts=1), ledger.claim("s")
    ledger.wait(until=5).change_pod("s", oom_at=5)
    assert ledger.open == {"small": 4}
    assert (ledger.wait(until=7).claim("s").task, ledger.claim("s")) == ("guilty", None)
    ledger.wait(until=9).change_pod("s", oom_at=9).wait(until=11).run("s")
    assert [ledger.status(name).outcome for name in ("guilty", "innocent")] == ["oom", "succeeded"]


def test_an_earlier_kill_is_not_blamed_on_a_later_task(ledger):
    ledger.change_pod("s", oom_at=0).wait(until=10).submit(), ledger.claim("s")
    assert ledger.change_pod("s", protects_node=True).status().state == "running"


def test_a_token_works_both_ways():
    ledger = QueueHarness(pool("plain", size=2), pool("licensed", token="matlab"))
    assert ledger.submit("1").pool == "plain"
    assert ledger.submit("2", token="matlab").pool == "licensed"
    assert ledger.submit("3", pool="licensed").reason == "TokenNeeded"
    assert ledger.submit("4", pool="plain", token="matlab").reason == "NoPoolWithToken"
