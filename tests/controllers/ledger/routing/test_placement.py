"""A placement that can never be met is refused, with the reason."""

import pytest

from sublet.api.events import Placement
from sublet.controllers.framework.cache import Cache
from sublet.controllers.framework.constraints import TOKEN, ZONE
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.requests import RenewHold
from tests.controllers.ledger.gangs.harness import NODES, GangHarness
from tests.scenario import node, pool

ZONED = [node("n0", 4, labels={ZONE: "x"}), node("n1", 4), node("n2", 4, cordoned=True)]
WITH_DATABASE = [*NODES, node("db", 4, labels={TOKEN: "db"})]


@pytest.mark.parametrize("queue", ["sublet", "external"])
@pytest.mark.parametrize(
    ("placement", "most", "given", "reason"),
    [
        ({"topology": "DifferentHosts"}, 3, {"nodes": ZONED}, "ImpossibleTopology"),
        ({"exclusive": True}, 3, {}, "ImpossibleTopology"),
        ({"topology": "SingleHost"}, 4, {}, "ImpossibleTopology"),
        ({"topology": "SameZone"}, 8, {"nodes": ZONED}, "ImpossibleTopology"),
        ({"topology": "SameZone", "exclusive": True}, 2, {"nodes": ZONED}, "ImpossibleTopology"),
        ({}, 12, {}, "TooFewNodes"),
        ({"topology": "DifferentHosts"}, 1000, {"nodes": []}, "TooManyWorkers"),
        ({}, 50, {"grid": {"capacity": 50, "elastic": True}}, "AboveCapacity"),
        ({"exclusive": True, "bare": True}, 2, {"grid": {"capacity": 11}}, "AboveCapacity"),
        ({"exclusive": True}, 1, {"reserved": 3, "borrow_limit": 1}, "AboveBorrowLimit"),
    ],
)
def test_the_largest_count_waits_and_one_more_is_refused(queue, placement, most, given, reason):
    ledger = GangHarness(queue=queue, **given)
    assert ledger.place("fits", count=most, **placement).state == "waiting"
    status = ledger.place(count=most + 1, **placement)
    assert (status.outcome, status.reason, ledger.gang()) == ("refused", reason, None)
    assert [each.state for each in ledger.events("hold")] == ["refused"] * ("exclusive" in placement)


@pytest.mark.parametrize(
    ("placement", "grid", "reason"),
    [
        ({"select": "node.name =="}, {}, "BadSelect"),
        ({"bare": True}, {}, "BadPlacement"),
        ({"drain_timeout": 5}, {}, "BadPlacement"),
        ({"topology": "SingleHost"}, {"capacity": 8, "elastic": True}, "ElasticGrid"),
    ],
)
def test_a_placement_that_makes_no_sense_is_refused(placement, grid, reason):
    assert GangHarness(grid=grid).place(**placement).reason == reason


def test_a_refused_hold_says_why_and_may_be_asked_for_again():
    ledger = GangHarness(nodes=WITH_DATABASE, tokens=["gpu"])
    ledger.hold(token="db")
    assert ledger.request(RenewHold("t")).reason == "ForbiddenToken"
    assert ledger.hold().state == "waiting"


def test_it_goes_to_a_pool_where_it_is_possible():
    ledger = GangHarness(
        pool("few", max_replicas=1), pool("nowhere", node_selector={"no": "such"}), pool("z", size=2)
    )
    assert ledger.place(count=2).pool == "z"
    assert ledger.place("named", count=2, fields={"pool": "few"}).reason == "TooManyWorkers"


def test_a_new_node_makes_a_refused_task_possible():
    ledger = GangHarness()
    assert ledger.place(count=4, exclusive=True).outcome == "refused"
    ledger.step(ClusterReport(nodes={"new": node("new", 4)}))
    assert ledger.place(count=4, exclusive=True).state == "waiting"


def test_a_token_that_only_nodes_have_places_the_task_until_a_pool_has_it():
    ledger = GangHarness(nodes=WITH_DATABASE)
    assert ledger.submit("other", token="unknown").reason == "NoPoolWithToken"
    ledger.submit(token="db")
    ledger.submit("plain", placement=Placement())
    assert (ledger.gang().token, ledger.gang("plain"), ledger.open) == ("db", None, {"a": 1})
    ledger.apply(pool(), pool("db", token="db"), queue="sublet").add_worker("w1", "db")
    assert (ledger.gang(), ledger.claim("w1").task) == (None, "t")


def test_placements_of_different_counts_share_one_pass_over_the_nodes(monkeypatch):
    ledger, visited, suits = GangHarness(), [], Cache.suits
    monkeypatch.setattr(Cache, "suits", lambda *args: visited.append(args[1].name) or suits(*args))
    states = {ledger.place(f"t{count}", count=count).state for count in range(1, 6)}
    assert (states, sorted(visited)) == ({"waiting"}, sorted(each.name for each in NODES))
