import pytest

from sublet.controllers.ledger.routing import memory
from tests.controllers.ledger.desk import GIB, TIERS, Desk
from tests.scenario import pool


@pytest.fixture
def desk():
    return Desk(*TIERS).add_worker("s", "small").add_worker("b", "big")


def test_a_task_that_runs_out_of_memory_runs_again_as_a_big_one_and_its_key_is_remembered(desk):
    assert desk.submit(key="report", max_attempts=1).pool == "small"
    desk.run("s", "oom")
    assert desk.run("b").attempt == 2
    assert desk.restart().submit("again", key="report").pool == "big"


def test_a_task_that_is_too_big_for_every_pool_ends_oom(desk):
    desk.submit(max_attempts=1)
    desk.run("s", "oom"), desk.run("b", "oom")
    assert desk.status().outcome == "oom"


def test_a_task_stays_in_the_pool_that_it_names(desk):
    desk.submit(pool="small", max_attempts=1)
    desk.run("s", "oom")
    assert desk.status().outcome == "oom"


def test_its_key_counts_before_its_kind_and_its_kind_before_the_pools_list():
    desk = Desk(TIERS[0], pool("big", size={"memory": 8 * GIB}, kinds=["render"])).add_worker("b", "big")
    assert desk.submit("1", kind="render", key="tiny").pool == "big"
    desk.run("b", peak_memory=GIB / 2)
    assert desk.submit("2", kind="render").pool == "small"
    desk.submit("3", kind="render", key="huge", pool="big"), desk.run("b", peak_memory=4 * GIB)
    assert desk.submit("4", kind="render").pool == "big"
    assert desk.submit("5", kind="render", key="tiny").pool == "small"


def test_one_outlier_does_not_make_a_kind_big(desk):
    for number in range(12):
        desk.submit(str(number), kind="k", pool="big")
        desk.run("b", peak_memory=4 * GIB if number == 11 else GIB / 2)
    assert desk.submit(kind="k").pool == "small"


def test_a_task_that_still_waits_profits_from_what_is_learned(desk):
    desk.submit("first", kind="k"), desk.submit("second", kind="k")
    desk.run("s", "oom")
    assert desk.take("s") is None
    assert desk.open == {"big": 2}


def test_what_is_learned_is_bounded(desk, monkeypatch):
    monkeypatch.setitem(memory.NAMES_KEPT, "key", 2)
    for key in "xyz":
        desk.submit(key, key=key, pool="big"), desk.run("b", peak_memory=4 * GIB)
    assert [desk.submit(f"{key}2", key=key).pool for key in "xyz"] == ["small", "big", "big"]


def test_the_innocent_task_of_a_killed_worker_uses_no_attempt_and_does_not_stay_big(desk):
    for name in ("guilty", "innocent"):
        desk.submit(name, key=name, max_attempts=1), desk.take("s")
    desk.wait(until=5).change_pod("s", oom_at=5)
    desk.run("b", peak_memory=4 * GIB), desk.run("b")
    assert desk.status("innocent").outcome == "succeeded"
    assert [desk.submit(f"{key}2", key=key).pool for key in ("guilty", "innocent")] == ["big", "small"]


def test_with_no_bigger_pool_each_suspect_runs_alone():
    desk = Desk(TIERS[0]).add_worker("s", "small")
    for name in ("guilty", "innocent"):
        desk.submit(name, max_attempts=1), desk.take("s")
    desk.wait(until=5).change_pod("s", oom_at=5)
    assert desk.open == {"small": 4}
    assert (desk.wait(until=7).take("s").task, desk.take("s")) == ("guilty", None)
    desk.wait(until=9).change_pod("s", oom_at=9).wait(until=11).run("s")
    assert [desk.status(name).outcome for name in ("guilty", "innocent")] == ["oom", "succeeded"]


def test_an_earlier_kill_is_not_blamed_on_a_later_task(desk):
    desk.change_pod("s", oom_at=0).wait(until=10).submit(), desk.take("s")
    assert desk.change_pod("s", protects_node=True).status().state == "running"


def test_a_token_works_both_ways():
    desk = Desk(pool("plain", size=2), pool("licensed", token="matlab"))
    assert desk.submit("1").pool == "plain"
    assert desk.submit("2", token="matlab").pool == "licensed"
    assert desk.submit("3", pool="licensed").reason == "TokenNeeded"
    assert desk.submit("4", pool="plain", token="matlab").reason == "NoPoolWithToken"
