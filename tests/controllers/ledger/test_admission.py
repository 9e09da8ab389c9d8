"""A placement that can never be met is refused, with the reason."""

import pytest

from sublet.api.events import Placement
from sublet.controllers.framework.constraints import TOKEN, ZONE
from sublet.controllers.framework.messages.observer import ClusterReport
from sublet.controllers.framework.messages.requests import RenewHold
from tests.controllers.ledger.gangs import NODES, Gangs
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
    desk = Gangs(queue=queue, **given)
    assert desk.place("fits", count=most, **placement).state == "waiting"
    status = desk.place(count=most + 1, **placement)
    assert (status.outcome, status.reason, desk.gang()) == ("refused", reason, None)
    assert [each.state for each in desk.events("hold")] == ["refused"] * ("exclusive" in placement)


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
    assert Gangs(grid=grid).place(**placement).reason == reason


def test_a_refused_hold_says_why_and_may_be_asked_for_again():
    desk = Gangs(nodes=WITH_DATABASE, tokens=["gpu"])
    desk.hold(token="db")
    assert desk.ask(RenewHold("t")).reason == "ForbiddenToken"
    assert desk.hold().state == "waiting"


def test_it_goes_to_a_pool_where_it_is_possible():
    desk = Gangs(
        pool("few", max_replicas=1), pool("nowhere", node_selector={"no": "such"}), pool("z", size=2)
    )
    assert desk.place(count=2).pool == "z"
    assert desk.place("named", count=2, fields={"pool": "few"}).reason == "TooManyWorkers"


def test_a_new_node_makes_a_refused_task_possible():
    desk = Gangs()
    assert desk.place(count=4, exclusive=True).outcome == "refused"
    desk.step(ClusterReport(nodes={"new": node("new", 4)}))
    assert desk.place(count=4, exclusive=True).state == "waiting"


def test_a_token_that_only_nodes_have_places_the_task_until_a_pool_has_it():
    desk = Gangs(nodes=WITH_DATABASE)
    assert desk.submit("other", token="unknown").reason == "NoPoolWithToken"
    desk.submit(token="db")
    desk.submit("plain", placement=Placement())
    assert (desk.gang().token, desk.gang("plain"), desk.open) == ("db", None, {"a": 1})
    desk.apply(pool(), pool("db", token="db"), queue="sublet").add_worker("w1", "db")
    assert (desk.gang(), desk.take("w1").task) == (None, "t")
