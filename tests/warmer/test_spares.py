import pytest

from sublet.cluster.constraints import Taint
from tests.warmer.campus import BOOT, GI, MI, Campus, user_node

CLASS = {"cron": "0 1 * * *", "duration": "1h", "nodes": 2}


def test_a_placeholder_is_the_least_node_less_its_residents_and_a_little_memory():
    campus = Campus(
        nodes=[user_node("big", 6, 24 * GI), user_node("small"), user_node("other", 1, labels={})]
    )
    campus.start_pod("logs", 0.25, GI, node="small", resident=True).start_pod("notebook", node="small")
    campus.headroom().run(until=5)
    assert campus.size == {"cpu": 3.75, "memory": 15 * GI - 265 * MI}
    assert (campus.placeholders, campus.figures) == (["big"], (1, 1, 0))
    assert campus.cluster.placeholders["spare"].owner == "Headroom-spare"


@pytest.mark.parametrize("memory", [16 * GI, 400 * MI])
def test_two_never_share_a_node(memory):
    campus = Campus(nodes=[user_node("n1", 0, memory)]).headroom(nodes=2).run(until=5)
    assert (campus.placeholders, campus.figures) == (["n1", "waiting"], (2, 1, 1))


def test_a_pod_displaces_the_placeholder_at_once_and_the_placeholder_brings_the_next_node():
    campus = Campus(least=1).headroom().run(until=10).start_pod("notebook").run(until=15)
    assert (campus.cluster.pods["hub/notebook"].ready, campus.figures) == (True, (1, 0, 1))
    campus.run(until=10_000)
    assert (campus.placeholders, campus.user_nodes) == (["user-2"], ["user-1", "user-2"])


def test_nodes_are_warm_in_a_window_and_go_when_it_closes():
    later = CLASS | {"duration": "30m", "nodes": 5}
    campus = Campus(least=0).headroom(nodes=0, requests={"cpu": 3}, schedule=[CLASS, later])
    assert campus.run(until=3599).user_nodes == []
    assert campus.run(until=3600 + BOOT + 2).figures == (2, 2, 0)
    assert (campus.run(until=7300).user_nodes, campus.figures) == ([], (0, 0, 0))


def test_the_size_outlasts_the_last_node_and_a_restart():
    campus = Campus(nodes=[user_node("n1")]).headroom(nodes=0, schedule=[CLASS]).run(until=10)
    size = campus.size
    campus.cluster.remove_node("n1", 10)
    campus.run(until=1000).restart().run(until=3610)
    assert (campus.size, campus.placeholders) == (size, ["waiting"] * 2)
    assert campus.finding("Sized")[0] == "Remembered"


def test_the_size_is_not_remembered_for_other_nodes():
    campus = Campus(nodes=[user_node("n1")]).headroom().run(until=10)
    assert campus.headroom(nodeSelector={"pool": "gpu"}).run(until=20).cluster.placeholders == {}


def test_the_size_stands_while_a_new_nodes_residents_arrive_and_follows_a_lasting_change():
    campus = Campus(nodes=[user_node("n1")]).start_pod("logs-1", node="n1", resident=True).headroom()
    campus.run(until=10).cluster.remove_node("n1", 10)
    campus.run(until=20).cluster.put_node(user_node("n2"))
    assert campus.run(until=80).size["cpu"] == 3
    assert campus.start_pod("logs-2", node="n2", resident=True).run(until=1000).size["cpu"] == 3
    campus.start_pod("agent", node="n2", resident=True).run(until=1020)
    assert (campus.size["cpu"], campus.placeholders) == (2, ["n2"])
    campus.cluster.kill("hub/agent", 1020)
    assert campus.run(until=1400).size["cpu"] == 3


def test_a_selector_that_matches_nothing_is_named():
    campus = Campus(nodes=[user_node("n1")]).headroom(nodeSelector={"pool": "usr"}).run(until=5)
    reason, message = campus.finding("Sized")
    assert message.startswith("The nodeSelector pool=usr matches no node")
    assert (campus.said(reason), campus.figures) == ([f"Headroom spare: {message}"], (1, 0, 0))


def test_with_requests_such_a_selector_is_named_when_no_node_has_come():
    campus = Campus(least=1).headroom(nodeSelector={"pool": "usr"}, requests={"cpu": 1})
    assert campus.run(until=800).finding("Warm")[0] == "Booting"
    assert campus.run(until=910).said("NoNodeCame") == [
        "Headroom spare: No spare node came in 15 minutes. The nodeSelector pool=usr matches no node."
    ]


def test_a_taint_is_named_until_it_is_tolerated():
    campus = Campus(nodes=[user_node("n1", taints=(Taint("dedicated", "user"),))]).headroom().run(until=5)
    assert "its taint dedicated is not among the tolerations" in campus.finding("Warm")[1]
    campus.headroom(tolerations=[{"key": "dedicated", "value": "user"}]).run(until=10)
    assert campus.figures == (1, 1, 0)


def test_requests_that_fit_no_node_are_named():
    campus = Campus(nodes=[user_node("n1"), user_node("n2", 2)]).headroom(requests={"cpu": 8}).run(until=5)
    message = "Its requests (cpu 8) fit no selected node: n1 has room for cpu 4."
    assert campus.finding("Sized") == campus.finding("Warm") == ("RequestsFitNoNode", message)
    assert campus.said("RequestsFitNoNode") == [f"Headroom spare: {message}"]


def test_the_placeholders_of_a_deleted_headroom_go():
    campus = Campus(least=1).headroom().run(until=10).delete_headroom().run(until=11)
    assert (campus.placeholders, campus.cluster.placeholders) == ([], {})


def test_a_restart_leaves_the_placeholders_alone():
    campus = Campus(least=1).headroom().run(until=10)
    pods = dict(campus.cluster.pods)
    assert campus.restart().run(until=1000).cluster.pods == pods


def test_a_cordoned_node_is_not_warm_and_its_placeholder_moves_on():
    campus = Campus(least=1).headroom().run(until=10).change_node("user-1", cordoned=True).run(until=15)
    assert campus.figures == (1, 0, 1)
    assert campus.run(until=1000).placeholders == ["user-2"]
