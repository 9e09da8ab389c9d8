"""Whose workers a team or a department takes, and which notices pass from one claimant to another."""

from collections import Counter

from sublet.api.events import Eviction, Notice
from sublet.controllers.scaler.preemption.grounds import Ground
from tests.scenario import GRACE, POD_START, Scenario, department, pool, tenant


def research(reserved=4, *, speech=1, vision=2, size=1):
    return (
        department("research", reserved=reserved),
        tenant("speech", pool(size=size), parent="research", reserved=speech),
        tenant("vision", parent="research", reserved=vision),
    )


def victims(grid):
    return Counter((each.tenant, each.claimant, each.department) for each in grid.evictions)


def test_a_department_takes_its_room_back_from_outsiders_and_the_events_name_it():
    grid = Scenario(*research(), tenant("web"), capacity=4)
    grid.submit("web", 3).submit("speech").run(until=100).submit("speech", 3).run(until=5000)
    assert grid.workers == {"speech": 4, "vision": 0, "web": 0}
    assert victims(grid) == {("web", "speech", "research"): 3}
    assert grid.starts("speech")[1:] == [100 + GRACE + POD_START] * 3
    assert {notice.department for notice in grid.served} == {"research"}
    assert grid.served[0].message.startswith(
        "speech takes back the reserved room of its department research:"
    )
    assert grid.evictions[0].message.startswith("speech still needs the reserved room of its department")


def test_a_department_takes_nothing_from_its_own_teams():
    grid = Scenario(*research(), capacity=4)
    grid.submit("speech", 4).run(until=100).submit("vision", 4).run(until=5000)
    assert victims(grid) == {("speech", "vision", None): 2}


def test_an_outsider_takes_no_worker_that_a_departments_reservation_covers():
    grid = Scenario(*research(), tenant("web", reserved=2), tenant("batch"), capacity=6)
    grid.submit("batch", 2).run(until=1000).submit("speech", 4).run(until=1100).submit("web", 2)
    assert victims(grid.run(until=5000)) == {("batch", "web", None): 2}


def test_an_outsider_takes_no_starting_worker_that_a_department_covers():
    grid = Scenario(*research(), tenant("web", reserved=1), tenant("batch"), capacity=5)
    grid.submit("batch").run(until=100).submit("speech", 4).run(until=102).submit("web").run(until=1000)
    assert grid.starts("speech") == [100 + POD_START] * 4
    assert grid.evicted_tasks == ["batch:1"]


def test_outsiders_go_first_while_the_department_has_room_so_that_no_eviction_causes_another():
    grid = Scenario(*research(), tenant("web"), capacity=4)
    grid.submit("web").run(until=2000).submit("speech", 3).run(until=2100).submit("vision", 2).run(until=9000)
    assert victims(grid) == {("web", "vision", None): 1, ("speech", "vision", None): 1}
    assert len(grid.served) == 2


def test_two_teams_together_lose_no_more_than_their_department_borrows():
    grid = Scenario(*research(3, speech=0, vision=0), tenant("web", reserved=3), tenant("batch"), capacity=6)
    grid.submit("batch", 2).run(until=1000).submit("speech", 2).submit("vision", 2).run(until=1100)
    workers = grid.submit("web", 3).run(until=5000).workers
    assert (workers["speech"] + workers["vision"], workers["web"], len(grid.evictions)) == (3, 3, 3)


def test_a_notice_is_withdrawn_when_another_team_brings_the_department_inside_its_reservation():
    grid = Scenario(*research(), tenant("web", reserved=1), capacity=5)
    grid.submit("speech", 4).submit("vision", seconds=150).run(until=100).submit("web").run(until=1000)
    assert [notice.tenant for notice in grid.withdrawn] == ["speech"]
    assert not grid.evictions
    assert grid.workers == {"speech": 4, "vision": 0, "web": 1}


def test_a_claim_between_two_teams_does_not_hide_what_their_department_borrows():
    grid = Scenario(*research(), tenant("web", reserved=1), capacity=5)
    grid.submit("speech", 5).run(until=100).submit("vision", 2).run(until=110).submit("web").run(until=5000)
    assert grid.starts("web") == [110 + GRACE + POD_START]
    assert victims(grid) == {("speech", "vision", None): 2, ("speech", "web", None): 1}


def left_over_for_web():
    """Vision's victim leaves a core over. Web may not have it evicted, since research borrows nothing."""
    grid = Scenario(*research(size=2), tenant("web", reserved=1), tenant("batch"), capacity=5)
    grid.submit("batch").run(until=1000).submit("speech", 2).run(until=1100)
    return grid.submit("vision").run(until=1150).submit("web").run(until=1250)


def test_an_outsider_keeps_its_promise_when_a_claim_that_it_could_not_inherit_is_withdrawn():
    grid = left_over_for_web()
    grid.applications.cancel("vision", 1)
    assert grid.run(until=5000).starts("web") == [1150 + GRACE + POD_START]
    assert victims(grid) == {("batch", "web", None): 1}


def test_the_outsiders_own_victim_is_spared_once_the_other_has_really_gone():
    grid = left_over_for_web().run(until=5000)
    assert victims(grid) == {("speech", "vision", None): 1}
    assert grid.starts("web") == [1100 + GRACE + POD_START]


def test_a_notice_passes_to_the_department_when_the_teams_own_reservation_is_lowered():
    grid = Scenario(*research(), tenant("web"), capacity=4)
    grid.submit("web", 4).run(until=100).submit("vision").run(until=150)
    grid.change_policy(*research(vision=0), tenant("web")).run(until=1000)
    assert [notice.department for notice in grid.events(Notice)] == [None, "research"]
    assert grid.times(Eviction, department="research") == [100 + GRACE]


def test_a_siblings_notice_does_not_pass_to_the_department():
    grid = Scenario(*research(), capacity=4)
    grid.submit("speech", 4).run(until=100).submit("vision").run(until=150)
    grid.change_policy(*research(vision=0)).run(until=1000)
    assert len(grid.withdrawn) == 1
    assert not grid.evictions


def test_a_victim_that_moves_into_the_claiming_department_stays():
    grid = Scenario(*research(speech=0), tenant("web"), capacity=4)
    grid.submit("web", 4).run(until=100).submit("speech").run(until=150)
    grid.change_policy(*research(speech=0), tenant("web", parent="research")).run(until=1000)
    assert len(grid.withdrawn) == 1
    assert not grid.evictions


def test_a_departments_notice_survives_a_restart():
    grid = Scenario(*research(speech=0), tenant("web"), capacity=4)
    grid.submit("web", 4).run(until=100).submit("speech").run(until=150).restart_scaler().run(until=1000)
    assert len(grid.events(Notice)) == 1
    assert grid.times(Eviction, department="research") == [100 + GRACE]


def test_a_departments_room_goes_to_its_own_teams_first_as_workers_finish():
    grid = Scenario(*research(speech=0, vision=0), tenant("web", weight=100), capacity=4)
    grid.submit("speech", 100, seconds=100).run(until=50).submit("web", 100).submit("vision", 100)
    assert grid.run(until=300).workers == {"speech": 2, "vision": 2, "web": 0}
    assert not grid.served


def test_a_claim_asks_no_team_of_a_department_that_borrows_nothing(monkeypatch):
    asked, covers = set(), Ground.covers
    monkeypatch.setattr(
        Ground, "covers", lambda self, part: asked.add(part.tenant.name) or covers(self, part)
    )
    grid = Scenario(*research(), tenant("web", reserved=2), tenant("batch"), capacity=6)
    grid.submit("batch", 2).run(until=1000).submit("speech", 4).run(until=1100).submit("web", 2)
    asked.clear()
    grid.run(until=5000)
    assert asked == {"batch"}
